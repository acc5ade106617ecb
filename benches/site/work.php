<?php

// Computes for 5 ms.

declare(strict_types=1);

for ($end = hrtime(true) + 5_000_000; hrtime(true) < $end;) {
    md5((string) $end);
}
echo 'done';
