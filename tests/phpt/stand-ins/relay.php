<?php

// Usage: php relay.php ADDRESS
// Listens on ADDRESS and on a second port, and prints both. It joins each connection to the second port with the next
// one to ADDRESS. See listener.php.

declare(strict_types=1);

$listeners = [stream_socket_server($argv[1]), stream_socket_server('tcp://127.0.0.1:0')];
echo implode(' ', array_map(fn ($listener) => stream_socket_get_name($listener, false), $listeners)), "\n";
$readable = $peers = [];
$none = null;
while (($ready = [$listeners[1], ...$readable]) && stream_select($ready, $none, $none, null)) {
    foreach ($ready as $stream) {
        if ($stream === $listeners[1]) {
            [$one, $other] = array_map(fn ($listener) => stream_socket_accept($listener, -1), $listeners);
            $readable += [(int) $one => $one, (int) $other => $other];
            $peers += [(int) $one => $other, (int) $other => $one];
        } elseif (($data = (string) @stream_socket_recvfrom($stream, 65536)) !== '') {
            @fwrite($peers[(int) $stream], $data);
        } else {
            stream_socket_shutdown($peers[(int) $stream], STREAM_SHUT_WR);
            unset($readable[(int) $stream]);
        }
    }
}
