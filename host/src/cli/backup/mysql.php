<?php

// Dumps or loads one database of MySQL or MariaDB. The first line of standard input is the login, as JSON, and the
// argument is `dump`, `prepare` or `load`. A dump is plain SQL, which the servers' own clients can load too.

namespace Kraal\Backup;

use mysqli;
use mysqli_sql_exception;

/** Rows are inserted in batches of about this size, far below any server's `max_allowed_packet`. */
const BATCH_BYTES = 512 << 10;

/** Ends a statement that has semicolons of its own. */
const DELIMITER = ';;;;';

const UNKNOWN_DATABASE = 1049;
const SQL_MODE = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO'";

function identifier(string $name): string
{
    return '`' . str_replace('`', '``', $name) . '`';
}

/** The result has no line break, so that a line is a whole statement. */
function literal(string $text): string
{
    $escapes = ['\\' => '\\\\', "'" => "\\'", "\0" => '\0', "\n" => '\n', "\r" => '\r', "\x1a" => '\Z'];
    return "'" . strtr($text, $escapes) . "'";
}

function emit(string $text): void
{
    if (fwrite(STDOUT, $text) !== strlen($text)) {
        throw new \Exception('The dump cannot be written.');
    }
}

function note(string $text): void
{
    fwrite(STDERR, "note: $text\n");
}

function connect(array $login, bool $creates = false): mysqli
{
    $link = mysqli_init();
    $link->real_connect(
        $login['host'],
        $login['user'],
        base64_decode($login['password']),
        null,
        $login['port'],
        $login['socket'],
        $login['flags'] ?? 0
    );
    $link->set_charset('utf8mb4');
    // A table that the site keeps locked must not hold this up for good.
    $link->query(SQL_MODE . ", time_zone = '+00:00', lock_wait_timeout = 60, wait_timeout = 86400");
    try {
        $link->select_db($login['name']);
    } catch (mysqli_sql_exception $error) {
        if (!$creates || $error->getCode() !== UNKNOWN_DATABASE) {
            throw $error;
        }
        $link->query('CREATE DATABASE ' . identifier($login['name']));
        $link->select_db($login['name']);
    }
    return $link;
}

/** Returns the kind and the name of everything in the database, in an order in which it can be created. */
function objects(mysqli $link): array
{
    $tables = "FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE";
    $queries = [
        "SELECT 'SEQUENCE', TABLE_NAME $tables = 'SEQUENCE'",
        "SELECT 'TABLE', TABLE_NAME $tables IN ('BASE TABLE', 'SYSTEM VERSIONED') ORDER BY 2",
        'SELECT ROUTINE_TYPE, ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()',
        "SELECT 'VIEW', TABLE_NAME $tables = 'VIEW'",
        "SELECT 'TRIGGER', TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE()
            ORDER BY ACTION_ORDER",
        "SELECT 'EVENT', EVENT_NAME FROM information_schema.EVENTS WHERE EVENT_SCHEMA = DATABASE()",
    ];
    $objects = [];
    foreach ($queries as $query) {
        try {
            array_push($objects, ...$link->query($query)->fetch_all());
        } catch (mysqli_sql_exception $error) {
            // A server whose scheduler is disabled has no events, and one with no system tables no routines either.
            if (!in_array($error->getCode(), [1146, 1577], true) || str_contains($query, $tables)) {
                throw $error;
            }
        }
    }
    return $objects;
}

function dumpTable(mysqli $link, string $name): void
{
    $table = identifier($name);
    emit($link->query("SHOW CREATE TABLE $table")->fetch_row()[1] . ";\n");
    $names = $selected = $prefixes = [];
    foreach ($link->query("SHOW COLUMNS FROM $table") as ['Field' => $field, 'Type' => $type, 'Extra' => $extra]) {
        if (preg_match('/VIRTUAL|STORED|PERSISTENT/', $extra)) {
            continue;
        }
        $names[] = $column = identifier($field);
        // As text, a FLOAT has only six digits.
        $selected[] = $column . (str_starts_with($type, 'float') ? ' + 0e0' : (str_starts_with($type, 'bit') ? ' + 0' : ''));
        $prefixes[] = match (1) {
            preg_match('/^bit/', $type) => null,
            preg_match('/^\w*(blob|binary|geom|point|linestring|polygon|vector)/', $type) => '_binary',
            default => '',
        };
    }
    $start = "INSERT INTO $table (" . implode(',', $names) . ') VALUES ';
    $rows = $link->query('SELECT ' . implode(',', $selected) . " FROM $table", MYSQLI_USE_RESULT);
    $batch = '';
    while ($row = $rows->fetch_row()) {
        foreach ($row as $index => $value) {
            $prefix = $prefixes[$index];
            $row[$index] = $value === null ? 'NULL' : ($prefix === null ? $value : $prefix . literal($value));
        }
        $values = '(' . implode(',', $row) . ')';
        if ($batch !== '' && strlen($batch) + strlen($values) > BATCH_BYTES) {
            emit("$start$batch;\n");
            $batch = '';
        }
        $batch .= ($batch === '' ? '' : ',') . $values;
    }
    // A connection that is lost ends the rows just as the last one does.
    if ($link->errno) {
        throw new \Exception("Cannot read $table: $link->error");
    }
    emit($batch === '' ? '' : "$start$batch;\n");
}

function dumpSequence(mysqli $link, string $name): void
{
    $sequence = identifier($name);
    $next = $link->query("SELECT next_not_cached_value FROM $sequence")->fetch_column();
    emit($link->query("SHOW CREATE SEQUENCE $sequence")->fetch_row()[1] . ";\nDO SETVAL($sequence, $next, 0);\n");
}

/** Returns the statements that create a view, routine, trigger or event, or nothing if it cannot be restored. */
function definition(mysqli $link, string $kind, string $name): string
{
    $object = identifier($name);
    try {
        $row = $link->query("SHOW CREATE $kind $object")->fetch_assoc();
        $sql = $row['SQL Original Statement'] ?? $row['Create ' . ucwords(strtolower($kind))]
            ?? throw new mysqli_sql_exception('the account may not read it');
        if ($kind === 'VIEW') {
            // A view of a table that is gone cannot be created again.
            $link->query("SELECT 1 FROM $object LIMIT 0");
        }
    } catch (mysqli_sql_exception $error) {
        note('The ' . strtolower($kind) . " $object is left out: {$error->getMessage()}.");
        return '';
    }
    // Only an administrator may name another definer, and the account may have another name on the next server.
    $sql = preg_replace('/^(CREATE(?: ALGORITHM=\w+)?) DEFINER=(`(?:[^`]|``)*`)(?:@(?2))?/', '$1', $sql);
    $mode = literal($row['sql_mode'] ?? '');
    $zone = literal($row['time_zone'] ?? '+00:00');
    return "SET sql_mode = $mode, time_zone = $zone;\nDELIMITER " . DELIMITER . "\n$sql\n" . DELIMITER . "\nDELIMITER ;\n";
}

/** Emits a view after the views that it mentions. */
function emitView(string $name, array &$pending): void
{
    $sql = $pending[$name] ?? '';
    unset($pending[$name]);
    foreach (array_keys($pending) as $other) {
        if (preg_match('/(from|join) \(*(`[^`]*`\.)?' . preg_quote(identifier($other), '/') . '/i', $sql)) {
            emitView($other, $pending);
        }
    }
    emit($sql);
}

function dump(array $login): void
{
    $link = connect($login);
    // Engines such as MyISAM have no snapshots. A second connection locks their tables from before the snapshot until
    // they have been read.
    $locked = array_column($link->query(
        "SELECT TABLE_NAME FROM information_schema.TABLES
            WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE = 'BASE TABLE' AND ENGINE <> 'InnoDB'"
    )->fetch_all(), 0);
    if ($locked) {
        $locker = connect($login);
        $locker->query('LOCK TABLES ' . implode(', ', array_map(fn ($name) => identifier($name) . ' READ', $locked)));
    }
    $link->query('SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ');
    $link->query('START TRANSACTION WITH CONSISTENT SNAPSHOT');

    $collation = $link->query('SELECT @@collation_database')->fetch_column();
    emit("SET NAMES utf8mb4;\n" . SQL_MODE . ", time_zone = '+00:00', foreign_key_checks = 0;\n");
    emit("ALTER DATABASE COLLATE $collation;\n");
    $objects = objects($link);
    $views = [];
    foreach ($objects as [$kind, $name]) {
        $kind === 'SEQUENCE' && dumpSequence($link, $name);
    }
    foreach ($locked as $name) {
        dumpTable($locker, $name);
    }
    $locked && $locker->close();
    foreach ($objects as [$kind, $name]) {
        match ($kind) {
            'SEQUENCE' => null,
            'TABLE' => in_array($name, $locked, true) || dumpTable($link, $name),
            'VIEW' => $views[$name] = definition($link, $kind, $name),
            default => emit(definition($link, $kind, $name)),
        };
    }
    while ($views) {
        emitView(array_key_first($views), $views);
    }
}

function load(array $login): void
{
    $link = connect($login);
    $link->query('SET foreign_key_checks = 0');
    foreach (array_reverse(objects($link)) as [$kind, $name]) {
        $link->query("DROP $kind IF EXISTS " . identifier($name));
    }
    $delimiter = ';';
    $statement = '';
    while (($line = fgets(STDIN)) !== false) {
        if ($statement === '' && str_starts_with($line, 'DELIMITER ')) {
            $delimiter = trim(substr($line, strlen('DELIMITER ')));
        } elseif (str_ends_with($line, "$delimiter\n")) {
            $link->query($statement . substr($line, 0, -strlen("$delimiter\n")));
            $statement = '';
        } else {
            $statement .= $line;
        }
    }
    if (trim($statement) !== '') {
        throw new \Exception('The dump ends in the middle of a statement.');
    }
    $link->commit();
}

mysqli_report(MYSQLI_REPORT_ERROR | MYSQLI_REPORT_STRICT);
try {
    $login = json_decode(fgets(STDIN), true);
    match ($argv[1]) {
        'dump' => dump($login),
        'prepare' => emit(objects(connect($login, creates: true)) ? "answer: used\n" : "answer: empty\n"),
        'load' => load($login),
    };
} catch (\Throwable $error) {
    fwrite(STDERR, $error->getMessage() . "\n");
    exit(1);
}
