<?php

// Renders the Twig page 2,000 times, and prints how many seconds that took.

declare(strict_types=1);

ob_start();
require __DIR__ . '/twig.php';
$start = hrtime(true);
for ($turn = 0; $turn < 2000; $turn++) {
    ob_clean();
    require __DIR__ . '/twig.php';
}
ob_end_clean();
echo (hrtime(true) - $start) / 1e9, "\n";
