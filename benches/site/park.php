<?php

declare(strict_types=1);

error_log('parked');
sleep(200);
