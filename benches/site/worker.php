<?php

declare(strict_types=1);

oxphp_worker(function (): void {
    require __DIR__ . strtok($_SERVER['REQUEST_URI'], '?');
});
