<?php

// Usage: php check-results.php FOLDER..., in the tree where run-tests.php has run those tests. `run` has the variables.
// Prints a table of the results. It fails on a new failure, a crash, a stale or unexplained entry in the list of known
// failures, or too low a pass rate.

declare(strict_types=1);

// These two apply to a full run.
const MIN_PASS_RATE = 0.993;
const MAX_SKIPPED = 2579;
// A run in which most are skipped proves little.
const MAX_SKIPPED_SHARE = 0.5;

const MANUAL = __DIR__ . '/../../docs/reference/compatibility.md';
const HEADINGS = "| Suite | Pass | Fail | Excluded | Skipped | Rate |\n";
const UNEXPLAINED = '# Unexplained: move each of these under its cause.';

/** @return list<string> */
function lines(string $file): array
{
    return file($file, FILE_IGNORE_NEW_LINES | FILE_SKIP_EMPTY_LINES) ?: [];
}

/** @return array<string, array{isExcluded: bool, mayPass: bool}> */
function known_failures(string $file): array
{
    $known = [];
    $isExcluded = false;
    foreach (lines($file) as $line) {
        if (str_starts_with($line, '## ')) {
            $isExcluded = $line === '## Excluded from the rate';
        } elseif ($line[0] !== '#') {
            $known[ltrim($line, '?')] = ['isExcluded' => $isExcluded, 'mayPass' => $line[0] === '?'];
        }
    }
    return $known;
}

/**
 * Removes entries, and any cause that is left with none. New entries go first, where they count as failures.
 *
 * @param list<string> $stale
 * @param list<string> $new
 */
function correct(string $file, array $stale, array $new): void
{
    $kept = array_filter(file($file), fn (string $line) => !in_array(trim($line, "?\n"), $stale, true));
    [$introduction, $causes] = explode("\n\n", implode($kept) . "\n", 2) + [1 => ''];
    $causes = preg_replace('/^(# .*\n)+\n/m', '', $causes);
    sort($new);
    $unexplained = $new === [] ? '' : implode("\n", [UNEXPLAINED, ...$new]) . "\n\n";
    file_put_contents($file, rtrim("$introduction\n\n$unexplained$causes") . "\n");
}

/** @return Generator<string, string> The result of each test. A test that other suites redirect to has several. */
function results(): Generator
{
    foreach (lines('results.txt') as $line) {
        [$result, $path] = explode("\t", str_replace(getcwd() . '/', '', $line), 2);
        yield preg_replace('/^# (.*): .*?(ext\/pdo\/tests\/)/', '$1: $2', $path) => $result;
    }
}

/** @param array<string, int> $counts */
function pass_rate(array $counts): float
{
    return $counts['pass'] / max(1, $counts['pass'] + $counts['fail']);
}

/** @param array<string, array<string, int>> $suites */
function table(array $suites): string
{
    $table = HEADINGS . "|---|--:|--:|--:|--:|--:|\n";
    foreach ($suites as $suite => $counts) {
        $table .= sprintf("| %s | %s | %.1f%% |\n", $suite, implode(' | ', $counts), floor(1000 * pass_rate($counts)) / 10);
    }
    return $table;
}

function file_of(string $test): string
{
    return getcwd() . '/' . preg_replace('/^.*: /', '', $test);
}

$list = __DIR__ . (getenv('OPCACHE') ? '/known-failures-opcache.txt' : '/known-failures.txt');
$known = known_failures($list) + known_failures(__DIR__ . '/known-failures.txt');
$all = $none = ['pass' => 0, 'fail' => 0, 'excluded' => 0, 'skip' => 0];
$suites = $problems = $new = [];
$stale = array_filter(array_keys(known_failures($list)), fn (string $test) => !is_file(file_of($test)));

foreach (results() as $test => $result) {
    $outcome = match ($result) {
        // The last two are what PHP itself expects to fail, and what passed on a second try.
        'PASSED', 'XFAILED', 'WARNED' => 'pass',
        'SKIPPED' => 'skip',
        default => $known[$test]['isExcluded'] ?? false ? 'excluded' : 'fail',
    };
    $suite = preg_match('~^ext/([^/]+)~', $test, $match) ? $match[1] : 'Core';
    $suites[$suite] ??= $none;
    $suites[$suite][$outcome]++;
    $all[$outcome]++;

    $hasFailed = $outcome === 'fail' || $outcome === 'excluded';
    $output = $hasFailed ? (string) @file_get_contents(substr(file_of($test), 0, -4) . 'out') : '';
    if (str_contains($output, 'kraal: PHP crashed')) {
        $problems[] = 'crashed: ' . file_of($test);
    } elseif ($hasFailed && !isset($known[$test])) {
        $new[] = $test;
    } elseif (!$hasFailed && isset($known[$test]) && !$known[$test]['mayPass']) {
        $stale[] = $test;
    }
}
// With opcache on, a test that fails without it may pass or be skipped.
$stale = array_values(array_intersect($stale, array_keys(known_failures($list))));

/** @var list<string> $argv */
$paths = implode(' ', array_map(escapeshellarg(...), array_slice($argv, 1)));
$present = (int) shell_exec("find $paths -name '*.phpt' ! -name common.phpt | wc -l");
$isFullRun = (bool) getenv('IS_FULL_RUN');
$tried = array_sum($all);
$log = getcwd() . '/run-tests.log';
if ($tried < $present || $all['skip'] > ($isFullRun && !getenv('OPCACHE') ? MAX_SKIPPED : MAX_SKIPPED_SHARE * $tried)) {
    $problems[] = "of $present tests, $tried were tried and {$all['skip']} of those skipped: see $log";
}
if ($isFullRun && pass_rate($all) < MIN_PASS_RATE) {
    $problems[] = "too few tests pass: see $log";
}

ksort($suites);
$table = table($suites + ['All' => $all]);
if (getenv('BLESS')) {
    correct($list, $stale, $new);
    $new = $stale = [];
    if ($isFullRun && !getenv('OPCACHE')) {
        $old = '/' . preg_quote(HEADINGS) . '(\|.*\n)+/';
        file_put_contents(MANUAL, preg_replace($old, $table, file_get_contents(MANUAL)));
    }
}
if (in_array(UNEXPLAINED, lines($list), true)) {
    $problems[] = "$list has failures with no cause";
}
array_push(
    $problems,
    ...array_map(fn (string $test) => "new failure: $test", $new),
    ...array_map(fn (string $test) => "listed as failing, but does not: $test", $stale),
);
echo $table, implode("\n", $problems), $problems === [] ? '' : "\nEach failed test has a .diff in " . getcwd() . "\n";
exit($problems === [] ? 0 : 1);
