<?php

// Computes for 5 ms.

for ($end = hrtime(true) + 5_000_000; hrtime(true) < $end;) {
    md5((string) $end);
}
echo 'done';
