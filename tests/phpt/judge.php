<?php

// Judges a run of run-tests.php: no failure may be new, no known one stale, and enough must pass.

declare(strict_types=1);

const LEAST_PASS_RATE = 0.97;
// A run in which most are skipped proves little.
const MOST_SKIPPED = 0.1;

/** @return list<string> */
function lines(string $file): array
{
    return file($file, FILE_IGNORE_NEW_LINES | FILE_SKIP_EMPTY_LINES) ?: [];
}

/** @var list<string> $argv */
[, $tree, $knownFile] = $argv;
$suites = array_slice($argv, 3);

$passed = $skipped = 0;
$failed = [];
foreach (lines("$tree/results.txt") as $line) {
    [$result, $test] = explode("\t", $line, 2);
    match ($result) {
        // The last two are what PHP itself expects to fail, and what passed on a second try.
        'PASSED', 'XFAILED', 'WARNED' => $passed++,
        'SKIPPED' => $skipped++,
        default => $failed[] = substr($test, strlen("$tree/")),
    };
}

$wasRun = fn (string $test): bool => array_filter($suites, fn (string $suite): bool => str_starts_with($test, $suite)) !== [];
$known = array_filter(lines($knownFile), fn (string $line): bool => $line[0] !== '#' && $wasRun($line));
$problems = [
    ...array_map(fn (string $test): string => "new failure: $tree/$test", array_diff($failed, $known)),
    ...array_map(fn (string $test): string => "listed as failing, but does not: $test", array_diff($known, $failed)),
];
$rate = $passed / max(1, $passed + count($failed));
$ran = $passed + $skipped + count($failed);
$present = (int) shell_exec("cd " . escapeshellarg($tree) . ' && find ' . implode(' ', array_map(escapeshellarg(...), $suites))
    . " -name '*.phpt' | wc -l");
if ($ran < $present || $skipped > MOST_SKIPPED * $ran) {
    $problems[] = "of $present tests, $ran were tried and $skipped of those skipped: see $tree/run-tests.log";
}
if ($rate < LEAST_PASS_RATE) {
    $problems[] = "too few tests pass: see $tree/run-tests.log";
}

printf("PHP's tests: %.2f%% of those not skipped pass (%d pass, %d fail, %d skip)\n", 100 * $rate, $passed, count($failed), $skipped);
foreach ($problems as $problem) {
    echo "$problem\n";
}
exit($problems === [] ? 0 : 1);
