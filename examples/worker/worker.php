<?php

declare(strict_types=1);

// This part runs once. Its variables persist across requests.
$booted = date(DATE_ATOM);
$served = $waiting = 0;

oxphp_worker(function () use ($booted, &$served, &$waiting): void {
    // An ordinary sleep. Meanwhile this same instance serves other requests.
    $waiting++;
    usleep((int) (1e6 * min(max((float) ($_GET['sleep'] ?? 0), 0), 5)));
    $waiting--;

    header('Content-Type: application/json');
    echo json_encode(['booted' => $booted, 'served' => ++$served, 'others waiting' => $waiting]), "\n";
});
