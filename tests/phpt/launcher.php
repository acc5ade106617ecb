<?php

// Usage: php launcher.php SOCKET NATIVE_PHP
// Some of PHP's tests of a client start a second PHP as its server. The guest cannot listen, so this starts a native one
// for it, when launch.php asks. Each lasts until the connection that asked for it is closed.

declare(strict_types=1);

/**
 * @param resource $asker
 * @return resource The process.
 */
function launch($asker, string $php)
{
    [$command, $folder, $piped, $test] = json_decode((string) fgets($asker), flags: JSON_THROW_ON_ERROR);
    $listener = stream_socket_server('tcp://127.0.0.1:0');
    fwrite($asker, stream_socket_get_name($listener, false) . "\n");
    $streams = [['null'], ['null'], ['null']];
    foreach ($piped as $number) {
        $streams[$number] = stream_socket_accept($listener);
    }
    $arguments = is_array($command) ? ' ' . implode(' ', array_map(escapeshellarg(...), array_slice($command, 1)))
        : strstr($command, ' ');
    // What it says there is part of the test's output.
    $errors = in_array(2, $piped, true) ? '' : " 2>>/proc/$test/fd/2";
    return proc_open('exec ' . escapeshellarg($php) . $arguments . $errors, $streams, $pipes, $folder);
}

/** @var list<string> $argv */
[, $socket, $php] = $argv;
[$listener, $askers, $processes, $none] = [stream_socket_server("unix://$socket"), [], [], null];
while (($ready = [$listener, ...$askers]) && stream_select($ready, $none, $none, null)) {
    foreach ($ready as $stream) {
        if ($stream === $listener) {
            $asker = stream_socket_accept($listener);
            [$askers[(int) $asker], $processes[(int) $asker]] = [$asker, launch($asker, $php)];
        } else {
            proc_terminate($processes[(int) $stream], 9);
            proc_close($processes[(int) $stream]);
            unset($askers[(int) $stream], $processes[(int) $stream]);
        }
    }
}
