<?php

// Usage: php launcher.php SOCKET NATIVE_PHP
// Some of PHP's tests of a client start a second PHP as the server. The guest cannot listen on a socket, so launch.php
// asks this script to start a native PHP for it. Each one runs until the connection that requested it is closed.

declare(strict_types=1);

/**
 * @param resource $client
 * @return resource The process.
 */
function launch($client, string $php)
{
    [$command, $folder, $piped, $files, $test] = json_decode((string) fgets($client), true, flags: JSON_THROW_ON_ERROR);
    $listener = stream_socket_server('tcp://127.0.0.1:0');
    fwrite($client, stream_socket_get_name($listener, false) . "\n");
    $streams = [['null'], ['null'], ['null']];
    foreach ($files as $number => $path) {
        $streams[$number] = ['file', $path, 'a'];
    }
    foreach ($piped as $number) {
        $streams[$number] = stream_socket_accept($listener);
    }
    $arguments = is_array($command) ? ' ' . implode(' ', array_map(escapeshellarg(...), array_slice($command, 1)))
        : strstr($command, ' ');
    // The guest's folder of extensions is not the native PHP's.
    $arguments = str_replace('extension_dir=', 'guest_extension_dir=', $arguments);
    // The server's standard error is part of the test's expected output.
    $errors = in_array(2, $piped, true) || isset($files[2]) ? '' : " 2>>/proc/$test/fd/2";
    return proc_open('exec ' . escapeshellarg($php) . $arguments . $errors, $streams, $pipes, $folder);
}

/** @var list<string> $argv */
[, $socket, $php] = $argv;
$listener = stream_socket_server("unix://$socket");
$clients = [];
$processes = [];
$none = null;
while (($ready = [$listener, ...$clients]) && stream_select($ready, $none, $none, null)) {
    foreach ($ready as $stream) {
        if ($stream === $listener) {
            $client = stream_socket_accept($listener);
            $clients[(int) $client] = $client;
            $processes[(int) $client] = launch($client, $php);
        } else {
            proc_terminate($processes[(int) $stream], 9);
            proc_close($processes[(int) $stream]);
            unset($clients[(int) $stream], $processes[(int) $stream]);
        }
    }
}
