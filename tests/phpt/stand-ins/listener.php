<?php

// In the guest, this replaces a listening socket in a test that plays both ends of a connection. relay.php listens, and
// the accepted end is a second connection to it. So both ends are real client sockets of the guest's.

declare(strict_types=1);

return new class () {
    /** @return resource */
    public function server(string $address, ?int &$errorCode = null, ?string &$errorMessage = null)
    {
        $command = ['php', __DIR__ . '/relay.php', $address];
        $relay = (require __DIR__ . '/launch.php')->open($command, [1 => ['pipe', 'w']], $pipes);
        stream_context_set_option($relay, 'relay', 'addresses', explode(' ', trim((string) fgets($pipes[1]))));
        return $relay;
    }

    /** @param resource $relay */
    public function name($relay): string
    {
        return stream_context_get_options($relay)['relay']['addresses'][0];
    }

    /**
     * @param resource $relay
     * @return resource
     */
    public function accept($relay)
    {
        return stream_socket_client('tcp://' . stream_context_get_options($relay)['relay']['addresses'][1]);
    }
};
