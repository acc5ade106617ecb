<?php

// Takes the arguments of `php -S`, and becomes a `kraal serve` with one instance.

declare(strict_types=1);

$options = getopt('t:nc:d:S:', rest_index: $rest);
[, $port] = explode(':', $options['S']);
// No other test's server has this port, since the process IDs start afresh in each run.
$port = $port ?: 10_000 + getmypid() % 20_000;

$ini = dirname(__DIR__) . "/server-$port.ini";
$directives = preg_grep('/^extension=/', (array) ($options['d'] ?? []), PREG_GREP_INVERT);
// The tests pass -n, and expect PHP's built-in default for this one.
file_put_contents($ini, implode("\n", ['display_errors=1', ...$directives]));
$variables = ['LISTEN_ADDR' => "127.0.0.1:$port", 'PHP_WORKERS' => '1', 'PHPRC' => $ini, 'RUST_LOG' => 'off'];
$variables += isset($argv[$rest]) ? ['ENTRY_FILE' => $argv[$rest]] : [];

// This is the line from which a test learns the port.
echo "PHP Kraal Development Server (http://localhost:$port) started\n";
pcntl_exec(getenv('KRAAL'), ['serve', '--user', '0', $options['t']], $variables);
