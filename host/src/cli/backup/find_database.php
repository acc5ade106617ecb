<?php

// Finds a site's database in `backup.database`, in wp-config.php, or in the variables that Laravel and Symfony use.
// Standard input has the question, and the answer is a line of standard output. Both are JSON.

namespace Kraal\Backup;

function answer(?string $kind, array $login = []): void
{
    while (ob_get_level() > 0 && ob_end_clean()) {
        // The site may have left several buffers open.
    }
    // A password need not be UTF-8.
    $login['password'] = base64_encode($login['password'] ?? '');
    $kind = in_array($kind, ['mariadb', 'mysqli', 'mysql2', 'pdo-mysql'], true) ? 'mysql' : $kind;
    fwrite(STDOUT, "\nanswer: " . json_encode(['kind' => $kind] + $login, JSON_INVALID_UTF8_SUBSTITUTE) . "\n");
}

function answerFromUrl(string $url): void
{
    if (str_starts_with($url, 'sqlite')) {
        answer('sqlite');
        return;
    }
    $parts = parse_url($url) ?: throw new \Exception("The database's URL cannot be parsed.");
    parse_str($parts['query'] ?? '', $options);
    answer(strtolower($parts['scheme'] ?? ''), [
        'host' => $parts['host'] ?? 'localhost',
        'port' => $parts['port'] ?? null,
        'socket' => $options['unix_socket'] ?? null,
        'user' => rawurldecode($parts['user'] ?? ''),
        'password' => rawurldecode($parts['pass'] ?? ''),
        'name' => rawurldecode(ltrim($parts['path'] ?? '', '/')),
    ]);
}

function answerFromWordPress(): void
{
    $setting = fn (string $name) => defined($name) ? constant($name) : null;
    if ($setting('DB_ENGINE') === 'sqlite' || defined('SQLITE_DB_DROPIN_VERSION')) {
        answer('sqlite');
    } elseif (defined('DB_NAME')) {
        preg_match('~^(\[.*]|[^:]*)(?::(\d+))?(?::(/.*))?~', $setting('DB_HOST') ?? '', $address);
        answer('mysql', [
            'host' => $address[1] ?: 'localhost',
            'port' => (int) ($address[2] ?? 0) ?: null,
            'socket' => $address[3] ?? null,
            'user' => $setting('DB_USER'),
            'password' => $setting('DB_PASSWORD'),
            'name' => $setting('DB_NAME'),
            'flags' => $setting('MYSQL_CLIENT_FLAGS'),
        ]);
    }
    // WordPress exits when its database is missing, which is usual before a restore. A site's own shutdown functions
    // have no business here either.
    exit(0);
}

/** The environment, and beneath it the files that Laravel and Symfony read. */
function variables(): array
{
    $found = [];
    $read = function (string $file) use (&$found) {
        $text = is_file($file) ? preg_replace('/^\xEF\xBB\xBF/', '', file_get_contents($file)) : '';
        $line = '/^\h*(?:export\h+)?(\w+)\h*=\h*(?|(")((?:[^"\\\\]|\\\\.)*)"|(\')([^\']*)\'|()(\S*))/m';
        preg_match_all($line, $text, $lines, PREG_SET_ORDER);
        foreach ($lines as [, $name, $quote, $value]) {
            $known = getenv() + $found;
            $expand = fn ($part) => isset($part[2]) ? $known[$part[2]] ?? '' : $part[1];
            $found[$name] = $quote === "'" ? $value : preg_replace_callback('/\\\\(["$\\\\])|\$\{(\w+)}/', $expand, $value);
        }
    };
    $read('.env');
    // Only Symfony layers further files on top.
    if (is_file('bin/console')) {
        $read('.env.local');
        $stage = getenv('APP_ENV') ?: $found['APP_ENV'] ?? 'dev';
        $read(".env.$stage");
        $read(".env.$stage.local");
        $found = is_file('.env.local.php') ? require '.env.local.php' : $found;
    }
    return array_filter(getenv() + $found, fn ($value) => $value !== '' && $value !== 'null');
}

$question = json_decode(stream_get_contents(STDIN), true);
$root = rtrim($question['root'], '/');
$settings = array_filter(["$root/wp-config.php", dirname($root) . '/wp-config.php'], 'is_file');

if (isset($question['url'])) {
    answerFromUrl($question['url']);
} elseif ($settings) {
    // The file is code, so only running it tells what it defines. SHORTINIT stops WordPress before any plugin.
    $_SERVER['HTTP_HOST'] = $_SERVER['SERVER_NAME'] = ltrim($question['host'] ?? '', '*.');
    $_SERVER['REQUEST_URI'] = '/';
    define('SHORTINIT', true);
    if (is_file("$root/wp-settings.php")) {
        define('ABSPATH', "$root/");
    }
    register_shutdown_function(answerFromWordPress(...));
    ob_start();
    require reset($settings);
} else {
    $variables = variables();
    $url = $variables['DB_URL'] ?? $variables['DATABASE_URL'] ?? null;
    isset($url) ? answerFromUrl($url) : answer($variables['DB_CONNECTION'] ?? null, [
        'host' => isset($variables['DB_SOCKET']) ? 'localhost' : $variables['DB_HOST'] ?? '127.0.0.1',
        'port' => (int) ($variables['DB_PORT'] ?? 0) ?: null,
        'socket' => $variables['DB_SOCKET'] ?? null,
        'user' => $variables['DB_USERNAME'] ?? 'root',
        'password' => $variables['DB_PASSWORD'] ?? '',
        'name' => $variables['DB_DATABASE'] ?? 'laravel',
    ]);
}
