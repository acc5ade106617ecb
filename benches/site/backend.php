<?php

declare(strict_types=1);

echo file_get_contents('http://' . getenv('HOST') . ':' . getenv('PORT') . '/answer');
