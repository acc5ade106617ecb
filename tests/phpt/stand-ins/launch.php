<?php

// In the guest, this replaces proc_open() and its related functions where a test starts its server. See launcher.php.

declare(strict_types=1);

return new class () {
    /**
     * @param list<string|int>|string $command
     * @param list<mixed> $streams
     * @param ?array<int, resource> $pipes
     * @return resource
     */
    public function open(array|string $command, array $streams, ?array &$pipes, ?string $folder = null)
    {
        // Descriptor 3 carries no data. It closes when the process exits, which is what close() waits for.
        $piped = [...array_keys(array_filter($streams, is_array(...))), 3];
        $uris = array_map(fn ($stream) => stream_get_meta_data($stream)['uri'], array_filter($streams, is_resource(...)));
        $files = (object) preg_grep('~^/~', $uris);
        // These tests are about what the server does, so there the server is Kraal.
        $isAboutServer = preg_match('~/ext/(opcache|phar|posix|sockets)/|/tests/basic/~', $_SERVER['SCRIPT_FILENAME']);
        if ($isAboutServer && in_array('-S', (array) $command, true)) {
            array_splice($command, 1, 0, __DIR__ . '/serve.php');
        }
        $launcher = stream_socket_client('unix://' . dirname(__DIR__) . '/launcher.sock', context: stream_context_create());
        fwrite($launcher, json_encode([$command, $folder ?? getcwd(), $piped, $files, (int) getenv('KRAAL_PID')]) . "\n");
        $address = trim((string) fgets($launcher));
        foreach ($piped as $number) {
            $pipes[$number] = stream_socket_client("tcp://$address");
        }
        stream_context_set_option($launcher, 'launch', 'life', $pipes[3]);
        return $launcher;
    }

    /** @param resource $process */
    public function close($process): void
    {
        stream_get_contents(stream_context_get_options($process)['launch']['life']);
        fclose($process);
    }

    /** @param resource $process */
    public function terminate($process): void
    {
        is_resource($process) && fclose($process);
    }

    /**
     * @param resource $process
     * @return array{running: bool, exitcode: int} The process counts as running until it is closed or terminated.
     */
    public function status($process): array
    {
        return ['running' => is_resource($process), 'exitcode' => -1];
    }
};
