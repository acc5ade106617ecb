<?php

declare(strict_types=1);

// Touches what a worker has to reset after each request.
header('X-Page: ' . $_GET['page']);
ini_set('precision', '10');
date_default_timezone_set('Asia/Tokyo');
register_shutdown_function(fn (): int => 0);
$stream = fopen('php://memory', 'w+');
ob_start();
usleep(1);
echo json_encode($_SERVER);
