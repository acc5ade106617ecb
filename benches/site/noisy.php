<?php

// Uses up what the query names, for five seconds or until it is stopped, and prints the CPU seconds that this took.

declare(strict_types=1);

ini_set('memory_limit', '-1');
$seconds = fn (array $usage): float => $usage['ru_utime.tv_sec'] + $usage['ru_utime.tv_usec'] / 1e6;
$before = $seconds(getrusage());
$blocks = [];
$file = tmpfile();
for ($end = microtime(true) + 5; microtime(true) < $end;) {
    match ($_SERVER['QUERY_STRING']) {
        'cpu' => md5('busy'),
        'memory' => $blocks[] = str_repeat('x', 1 << 20),
        'disk' => @fwrite($file, str_repeat('x', 1 << 20)) ? fsync($file) : ftruncate($file, 0) && rewind($file),
        'logs' => error_log(str_repeat('x', 10_000)),
    };
}
echo $seconds(getrusage()) - $before;
