<?php

/**
 * Usage: php pack.php ARCHIVE FOLDER...
 *
 * Packs folders of glibc's compiled locales into the archive that patches/glibc/port/archive.c reads. It is a
 * thirtieth of their size: an item that several locales have is stored once, tables that PHP cannot reach are left
 * out, and those of collation and transliteration are compressed.
 */

declare(strict_types=1);

/** Each category's file, under the category's number. */
const FILES = [
    'LC_CTYPE', 'LC_NUMERIC', 'LC_TIME', 'LC_COLLATE', 'LC_MONETARY', 'LC_MESSAGES/SYS_LC_MESSAGES', 7 => 'LC_PAPER',
    'LC_NAME', 'LC_ADDRESS', 'LC_TELEPHONE', 'LC_MEASUREMENT', 'LC_IDENTIFICATION',
];
const NAME_BYTES = 32;
const ENTRY_BYTES = NAME_BYTES + 13 * 4;
const HEADER_BYTES = 3 * 4;

const UNFILTERED = 0;
const DIFFERENCES_OF_WORDS = 1;
const DIFFERENCES_OF_WEIGHTS = 2;

/** Items are numbered as in glibc's langinfo.h. These are the widths of characters, and the order of wide strings. */
const LEFT_OUT = ['LC_CTYPE' => [12], 'LC_COLLATE' => [9, 10, 11, 12, 14, 15, 16, 17]];
const PACKED = [
    'LC_CTYPE' => [62 => DIFFERENCES_OF_WORDS, UNFILTERED, DIFFERENCES_OF_WORDS, UNFILTERED],
    'LC_COLLATE' => [3 => DIFFERENCES_OF_WEIGHTS, UNFILTERED, DIFFERENCES_OF_WORDS],
];

/** LC_CTYPE has its classes of characters from this item on. A bitmap of the class's bytes lies just before each. */
const FIRST_CLASS = 72;
const BITMAP_BYTES = 32;

/** PHP starts in this locale. Left unpacked, its tables are shared by all tenants. */
const DEFAULT_LOCALE = 'C.utf8';

/** A part of the archive, which holds each distinct string once. */
final class Section
{
    public string $bytes = '';
    private array $offsets = [];

    /** Returns the offset of what `$make` returns, and calls it only for a new key. */
    public function add(string $key, Closure $make): int
    {
        $key = hash('xxh128', $key);
        if (!isset($this->offsets[$key])) {
            $this->offsets[$key] = strlen($this->bytes);
            $this->bytes .= $make();
            // An empty item reads as an empty string, and the next one is aligned.
            $this->bytes .= str_repeat("\0", 4 - strlen($this->bytes) % 4);
        }
        return $this->offsets[$key];
    }
}

/** Splits a file, which has a magic number, a count, an offset for each item, and the items. */
function items_of(string $file): array
{
    $offsets = [...unpack('V' . unpack('V', $file, 4)[1], $file, 8), strlen($file)];
    $item = fn (int $index): string => substr($file, $offsets[$index], $offsets[$index + 1] - $offsets[$index]);
    return array_map($item, range(0, count($offsets) - 2));
}

function differences_of_words(string $item): string
{
    $differences = [];
    $previous = 0;
    foreach (unpack('V*', $item) as $word) {
        $differences[] = $word - $previous;
        $previous = $word;
    }
    return pack('V*', ...$differences);
}

function differences_of_weights(string $item, int $levels): string
{
    $previous = array_fill(0, $levels, array_fill(0, 255, 0));
    for ($at = 0, $level = 0, $size = strlen($item); $at < $size; $level = ($level + 1) % $levels) {
        for ($length = ord($item[$at++]), $i = 0; $i < $length && $at < $size; $i++, $at++) {
            $byte = ord($item[$at]);
            $item[$at] = chr(($byte - $previous[$level][$i]) & 0xff);
            $previous[$level][$i] = $byte;
        }
    }
    return $item;
}

function packed(array $items, int $index, int $filter): string
{
    $bytes = gzcompress(match ($filter) {
        UNFILTERED => $items[$index],
        DIFFERENCES_OF_WORDS => differences_of_words($items[$index]),
        DIFFERENCES_OF_WEIGHTS => differences_of_weights($items[$index], unpack('V', $items[0])[1]),
    });
    return pack('V3', strlen($items[$index]), strlen($bytes), $filter) . $bytes;
}

/** Stores a file's items, and returns its first two words and the section and offset of each item. */
function store(string $name, string $file, array $filters, Section $plain, Section $packed): array
{
    $items = array_replace(items_of($file), array_fill_keys(LEFT_OUT[$name] ?? [], ''));
    $places = [];
    foreach ($items as $index => $item) {
        if ($name === 'LC_CTYPE' && $index >= FIRST_CLASS) {
            $class = substr($items[$index - 1], -BITMAP_BYTES) . $item;
            $places[] = [$plain, $plain->add($class, fn () => $class) + min(BITMAP_BYTES, strlen($items[$index - 1]))];
            continue;
        }
        $places[] = isset($filters[$index]) && $item !== ''
            ? [$packed, $packed->add($index . $item, fn () => packed($items, $index, $filters[$index]))]
            : [$plain, $plain->add($item, fn () => $item)];
    }
    return [substr($file, 0, 8), $places];
}

$folders = [];
foreach (array_slice($argv, 2) as $parent) {
    foreach (glob("$parent/*") as $folder) {
        $folders[basename($folder)] = $folder;
    }
}
ksort($folders, SORT_STRING);

// The archive is a header, an entry for each locale, the files' indexes, the plain items and the packed ones.
[$plain, $packed] = [new Section(), new Section()];
$end = HEADER_BYTES + count($folders) * ENTRY_BYTES;
$entries = '';
$files = $starts = [];
foreach ($folders as $name => $folder) {
    $entry = array_fill(0, 13, 0);
    foreach (FILES as $category => $file) {
        $path = realpath("$folder/$file");
        if (!isset($starts[$path])) {
            $filters = $name === DEFAULT_LOCALE ? [] : PACKED[$file] ?? [];
            $files[$end] = store($file, file_get_contents($path), $filters, $plain, $packed);
            $starts[$path] = $end;
            $end += 8 + 4 * count($files[$end][1]);
        }
        $entry[$category] = $starts[$path];
    }
    $entries .= pack('Z' . NAME_BYTES . 'V*', $name, ...$entry);
}

$packed_start = $end + strlen($plain->bytes);
$archive = pack('V3', count($folders), $packed_start, $packed_start + strlen($packed->bytes)) . $entries;
foreach ($files as $start => [$head, $places]) {
    $offset = fn (array $place): int => ($place[0] === $plain ? $end : $packed_start) + $place[1] - $start;
    $archive .= $head . pack('V*', ...array_map($offset, $places));
}
file_put_contents($argv[1], $archive . $plain->bytes . $packed->bytes);
