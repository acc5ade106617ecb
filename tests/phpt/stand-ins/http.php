<?php

// In the guest, this replaces ext/standard's http/server.inc. Native PHP runs the original, less its fork.

declare(strict_types=1);

function http_server_skipif(): void
{
}

/** @return array{pid: int, uri: string} */
function http_server_launch(string $code, mixed &$input = null): array
{
    $command = ['php', '-r', 'require "' . __DIR__ . "/http-server.inc\"; $code"];
    $process = (require __DIR__ . '/launch.php')->open($command, [['pipe', 'r'], ['pipe', 'w']], $pipes);
    $GLOBALS['http_servers'][(int) $process] = $process;
    $input = $pipes[0];
    return ['pid' => (int) $process, 'uri' => 'http://' . trim((string) fgets($pipes[1]))];
}

/** @return array{pid: int, uri: string} */
function http_server(iterable|callable $responses, mixed &$output = null): array
{
    $log = tempnam(__DIR__, 'requests');
    $output = fopen($log, 'r+');
    $code = "\$log = fopen('$log', 'a'); http_server(fn () => unserialize(stream_get_contents(STDIN)), \$log);";
    $server = http_server_launch($code, $input);
    $responses = is_callable($responses) ? $responses(substr($server['uri'], strlen('http://'))) : $responses;
    fwrite($input, serialize([...$responses]));
    fclose($input);
    return $server;
}

/** @return array{pid: int, uri: string} */
function http_server_sleep(int $microseconds = 500_000): array
{
    return http_server_launch("http_server_sleep($microseconds);");
}

function http_server_kill(int $id): void
{
    fclose($GLOBALS['http_servers'][$id]);
}
