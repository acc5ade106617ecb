<?php

// Checks the results of run-tests.php. It fails on a new failure, a crash, a stale entry in the list of known failures,
// or too low a pass rate.

declare(strict_types=1);

const MIN_PASS_RATE = 0.985;
// A run in which most are skipped proves little.
const MAX_SKIPPED = 0.25;

/** @return list<string> */
function lines(string $file): array
{
    return file($file, FILE_IGNORE_NEW_LINES | FILE_SKIP_EMPTY_LINES) ?: [];
}

/** @return array<string, bool> For each test, whether it is left out of the pass rate ("Counted apart"). */
function known_failures(string $file): array
{
    $known = [];
    $isApart = false;
    foreach (lines($file) as $line) {
        if (str_starts_with($line, '## ')) {
            $isApart = $line === '## Counted apart';
        } elseif ($line[0] !== '#') {
            $known[ltrim($line, '?')] = $isApart;
        }
    }
    return $known;
}

/** @param array<string, int> $counts */
function pass_rate(array $counts): float
{
    return $counts['pass'] / max(1, $counts['pass'] + $counts['fail']);
}

/** @var list<string> $argv */
[, $tree, $knownFile] = $argv;
$known = known_failures($knownFile);
$mayPass = array_flip(lines($knownFile));
$none = ['pass' => 0, 'fail' => 0, 'apart' => 0, 'skip' => 0];
$suites = [];
$all = $none;
$problems = [];

foreach (lines("$tree/results.txt") as $line) {
    [$result, $path] = explode("\t", $line, 2);
    // The name of a redirected test starts with that of the test that redirected to it.
    $test = str_replace("$tree/", '', preg_replace('/^# .*: /', '', $path));
    $outcome = match ($result) {
        // The last two are what PHP itself expects to fail, and what passed on a second try.
        'PASSED', 'XFAILED', 'WARNED' => 'pass',
        'SKIPPED' => 'skip',
        default => $known[$test] ?? false ? 'apart' : 'fail',
    };
    $suite = preg_match('~^ext/([^/]+)~', $test, $match) ? $match[1] : 'Core';
    $suites[$suite] ??= $none;
    $suites[$suite][$outcome]++;
    $all[$outcome]++;

    $hasFailed = $outcome === 'fail' || $outcome === 'apart';
    $output = $hasFailed ? (string) @file_get_contents("$tree/" . substr($test, 0, -4) . 'out') : '';
    if (str_contains($output, 'kraal: PHP crashed')) {
        $problems[] = "crashed: $tree/$test";
    } elseif ($hasFailed !== isset($known[$test]) && !isset($mayPass["?$test"])) {
        $problems[] = $hasFailed ? "new failure: $tree/$test" : "listed as failing, but does not: $test";
    }
}

foreach (array_keys($known) as $test) {
    if (!is_file("$tree/$test")) {
        $problems[] = "listed as failing, but there is no such test: $test";
    }
}

$paths = implode(' ', array_map(escapeshellarg(...), array_slice($argv, 3)));
$present = (int) shell_exec('cd ' . escapeshellarg($tree) . " && find $paths -name '*.phpt' | wc -l");
$ran = array_sum($all);
if ($ran < $present || $all['skip'] > MAX_SKIPPED * $ran) {
    $problems[] = "of $present tests, $ran were tried and {$all['skip']} of those skipped: see $tree/run-tests.log";
}
if (pass_rate($all) < MIN_PASS_RATE) {
    $problems[] = "too few tests pass: see $tree/run-tests.log";
}

ksort($suites);
echo "| Tests of | Pass | Fail | Counted apart | Skipped | Rate |\n|---|--:|--:|--:|--:|--:|\n";
foreach ($suites + ['All' => $all] as $suite => $counts) {
    printf("| %s | %s | %.1f%% |\n", $suite, implode(' | ', $counts), 100 * pass_rate($counts));
}
foreach ($problems as $problem) {
    echo "$problem\n";
}
exit($problems === [] ? 0 : 1);
