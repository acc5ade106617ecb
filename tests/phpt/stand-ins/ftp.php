<?php

// In the guest, this replaces the fork in ext/ftp's server.inc, and returns the server's port. Native PHP runs the same
// test, which configures the server by setting variables, and never returns from server.inc.

declare(strict_types=1);

$command = ['php', $_SERVER['SCRIPT_FILENAME']];
$GLOBALS['ftp_server'] = (require __DIR__ . '/launch.php')->open($command, [1 => ['pipe', 'w']], $GLOBALS['ftp_pipes']);
do {
    $line = fgets($GLOBALS['ftp_pipes'][1]) ?: throw new RuntimeException('The FTP server has not started');
} while (!preg_match('/^port (\d+)$/', $line, $found));
return (int) $found[1];
