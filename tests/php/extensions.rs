//! Extensions that need support from the host: shared data, file locks, and state that instances share.

use crate::support::services::Service;
use crate::support::{Server, Tenant, in_parallel, kraal_in, wait_until};
use serde_json::json;

#[test]
fn each_bundled_library_works() {
    let server = Tenant::classic().serve();
    for (code, expected) in [
        ("(new NumberFormatter('de_DE', NumberFormatter::DECIMAL))->format(1234.5)", "1.234,5"),
        ("iconv('UTF-8', 'ASCII//TRANSLIT', 'Müße € 木')", "Musse EUR ?"),
        ("bin2hex(iconv('UTF-8', 'SJIS//IGNORE', \"木\\xff\"))", "96d8"),
        ("mb_ereg_replace('ü+', 'u', 'Müüße')", "Muße"),
        ("(new finfo(FILEINFO_MIME_TYPE))->buffer(gzencode('a'))", "application/gzip"),
        ("(string) simplexml_load_string(\"<?xml version='1.0' encoding='KOI8-R'?><a>\\xc4</a>\")", "д"),
        (
            "password_get_info(password_hash('a', PASSWORD_ARGON2ID, ['memory_cost' => 64, 'threads' => 2]))['algo']",
            "argon2id",
        ),
        (
            "sodium_crypto_box_seal_open(sodium_crypto_box_seal('a', sodium_crypto_box_publickey($k = sodium_crypto_box_keypair())), $k)",
            "a",
        ),
        (
            "imagewebp(imagecreatetruecolor(3, 2), '/tmp/a') ? getimagesize('/tmp/a')[3] : ''",
            "width=\"3\" height=\"2\"",
        ),
        ("jdtojulian(365 * 2 ** 32)", "0/0/0"),
        ("bcround('12.5', -2 ** 32 - 1)", "0"),
        (
            "substr(openssl_x509_parse(openssl_csr_sign(openssl_csr_new(['CN' => 'a'], $key, $o = ['config' => '/app/data/openssl.cnf', 'x' => file_put_contents('/app/data/openssl.cnf', \"[req]\\ndefault_bits=1024\\ndistinguished_name=n\\n[n]\")]), null, $key, 36500, $o))['validTo'], 0, 2)",
            "21",
        ),
        ("posix_getpwuid(posix_geteuid())['name']", "kraal"),
        ("gmdate('Y', (new SQLite3(':memory:'))->querySingle(\"SELECT unixepoch('2100-01-01')\"))", "2100"),
    ] {
        assert_eq!(server.evaluate(&format!("return {code};")), expected, "{code}");
    }
}

#[test]
fn the_data_of_icu_and_fileinfo_is_not_charged_to_a_tenant_that_reads_it() {
    let server = Tenant::classic().with("limits.memory = '32MiB'").serve();
    let code = "foreach (ResourceBundle::getLocales('') as $locale) $all[] = Locale::getDisplayName('de_CH', $locale);
        return [count($all) > 500, mime_content_type('/app/hello.php'), getrusage()['ru_maxrss'] < 12 << 10];";
    assert_eq!(server.evaluate(code), json!([true, "text/x-php", true]));
}

#[test]
fn random_bytes_of_each_library_differ_between_copies_of_the_base_image() {
    let server = Server::of(&[Tenant::classic(), Tenant::classic().named("other")]);
    let code =
        "return [bin2hex(sodium_crypto_sign_keypair()), (new SQLite3(':memory:'))->querySingle('SELECT random()')];";
    let [one, other] = ["classic", "other"].map(|host| server.evaluate_in(host, code));
    assert!(one[0] != other[0] && one[1] != other[1]);
}

#[test]
fn six_instances_write_to_one_sqlite_database_in_each_journal_mode() {
    let server = Tenant::classic().with("workers = 6\nlimits = { cpu = 6, request_time = '55s' }").serve();
    for mode in ["delete", "wal"] {
        let open = format!(
            "$db = new PDO('sqlite:/app/data/{mode}.db', options: [PDO::ATTR_TIMEOUT => 50]); $db->exec('PRAGMA synchronous = OFF');"
        );
        let created = format!(
            "{open} $db->exec('CREATE TABLE t (n UNIQUE, pad)'); return $db->query('PRAGMA journal_mode = {mode}')->fetchColumn();"
        );
        assert_eq!(server.evaluate(&created), mode);
        // Each row is numbered by what its writer has seen, and each reader must see whole transactions.
        let insert = "for ($i = 0; $i < 500; $i++) {
            $db->exec('INSERT INTO t SELECT count(*) + 1, randomblob(900) FROM t');
            if (!$db->query('SELECT count(*) = max(n) FROM t')->fetchColumn()) return false;
            usleep(100);
        } return true;";
        in_parallel(6, |_| assert_eq!(server.evaluate(&format!("{open} {insert}")), true));
        let check = "return [$db->query('SELECT max(n) FROM t')->fetchColumn(), $db->query('PRAGMA integrity_check')->fetchColumn()];";
        assert_eq!(server.evaluate(&format!("{open} {check}")), json!([3000, "ok"]), "{mode}");
    }
}

#[test]
fn a_trap_in_a_sqlite_transaction_frees_its_locks_and_loses_only_that_transaction() {
    let server = Tenant::classic().serve();
    for mode in ["delete", "wal"] {
        let open = format!(
            "$db = new SQLite3('/app/data/{mode}.db'); $db->exec('PRAGMA journal_mode = {mode}; PRAGMA cache_size = 1');"
        );
        let crash = "$db->exec('CREATE TABLE t AS SELECT 1; BEGIN; INSERT INTO t VALUES (zeroblob(999999))'); require '/app/faults/trap.php';";
        assert_eq!(server.request("/evaluate.php").post("text/plain", format!("{open} {crash}")).send().status, 500);
        let count = "$db->busyTimeout(9000); $db->exec('INSERT INTO t VALUES (2)'); return $db->querySingle('SELECT count(*) FROM t');";
        assert_eq!(server.evaluate(&format!("$db = new SQLite3('/app/data/{mode}.db'); {count}")), 2);
    }
}

#[test]
fn one_worker_overlaps_queries_to_postgresql() {
    let postgres = Service::postgres();
    let server = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'").with(&postgres.keys()).serve();
    let connect = "$dsn = 'user=app dbname=postgres host=' . getenv('HOST') . ' port=' . getenv('PORT');";
    assert_eq!(
        server.evaluate(&format!("{connect} return (bool) pg_query(pg_connect($dsn), 'CREATE TABLE arrivals ()');")),
        true
    );
    // Each query waits until the database has received all ten.
    let query = "$db = new PDO(\"pgsql:$dsn\"); $db->exec('INSERT INTO arrivals DEFAULT VALUES');
        return $db->exec(\"DO 'BEGIN WHILE (SELECT count(*) FROM arrivals) < 10 LOOP PERFORM pg_sleep(0.01); END LOOP; END'\");";
    in_parallel(10, |_| assert_eq!(server.evaluate(&format!("{connect} {query}")), 0));
}

#[test]
fn apcu_is_shared_by_a_tenants_instances_and_by_no_other_tenant() {
    let server = Server::of(&[Tenant::classic().with("workers = 4\nlimits.cpu = 4"), Tenant::worker()]);
    in_parallel(4, |_| server.evaluate("for ($i = 0; $i < 5000; $i++) apcu_inc('count'); return 0;"));
    assert_eq!(server.evaluate("return apcu_fetch('count');"), 20_000);
    assert_eq!(server.evaluate_in("worker", "return apcu_exists('count');"), false);
}

#[test]
fn apcu_has_its_usual_functions() {
    let server = Tenant::classic().serve();
    for (code, expected) in [
        ("[apcu_add('a', [new ArrayObject([1])]), apcu_add('a', 2), apcu_fetch('a')[0][0]]", json!([true, false, 1])),
        (
            "[apcu_fetch('none', $found), $found, apcu_store(['b' => 1, 'c' => null]), apcu_add(['b' => 2])]",
            json!([false, false, [], {"b": -1}]),
        ),
        ("[apcu_fetch(['b', 'c', 'none']), apcu_exists(['c', 'none'])]", json!([{"b": 1, "c": null}, {"c": true}])),
        (
            "[apcu_cas('b', 2, 3), apcu_cas('b', 1, 3), apcu_dec('b', 5), apcu_inc('a')]",
            json!([false, true, -2, false]),
        ),
        (
            "[apcu_entry('d', strtoupper(...)), apcu_entry('d', strrev(...)), apcu_key_info('d')['ttl'], apcu_key_info('cc')]",
            json!(["D", "D", 0, null]),
        ),
        ("array_column(iterator_to_array(new APCUIterator('/^[bd]/')), 'value', 'key')", json!({"b": -2, "d": "D"})),
        (
            "[apcu_delete(new APCUIterator('/a/')), apcu_delete(['b', 'a']), apcu_cache_info()['num_entries']]",
            json!([true, ["a"], 2]),
        ),
        ("[apcu_clear_cache(), apcu_exists('c'), apcu_store('brief', 1, 1)]", json!([true, false, true])),
    ] {
        assert_eq!(server.evaluate(&format!("return {code};")), expected, "{code}");
    }
    wait_until("a value to expire", || server.evaluate("return apcu_exists('brief');") == false);
}

#[test]
fn apcu_stays_within_an_eighth_of_the_tenants_memory() {
    let server = Tenant::classic().with("limits.memory = '64MiB'").serve();
    let fill = "for ($i = 0; $i < 200; $i++) apcu_store(\"k$i\", str_repeat('x', 1 << 20));
        return [apcu_exists('k199'), apcu_cache_info(true)['mem_size'] <= 8 << 20, apcu_store('large', str_repeat('x', 9 << 20))];";
    assert_eq!(server.evaluate(fill), json!([true, true, false]));
}

#[test]
fn a_stream_can_seek_past_4_gib() {
    let server = Tenant::classic().with("limits.disk = '8GiB'").serve();
    let code = "$file = fopen('/app/data/large', 'w+'); fseek($file, 5 << 30); fwrite($file, 'end'); fseek($file, -2, SEEK_END);
        return [ftell($file), fread($file, 9), filesize('/app/data/large'), file_get_contents('/app/data/large', offset: 5 << 30)];";
    assert_eq!(server.evaluate(code), json!([(5u64 << 30) + 1, "nd", (5u64 << 30) + 3, "end"]));
}

#[test]
fn phpredis_passes_its_own_tests() {
    let redis = Service::redis();
    let cache = php_wasm_build::Cache::open().unwrap();
    let tests = php_wasm_build::php_source(&cache).unwrap().join("ext/redis/tests");
    drop(cache);
    let host = format!("--host={}", redis.address.ip());
    let port = format!("--port={}", redis.address.port());
    let rule = redis.address.to_string();
    let (_, report) =
        kraal_in(&tests, &["run", "--allow-outbound", &rule, "TestRedis.php", "--nocolors", &host, &port]);
    // The session tests cannot pass, because they start their scripts in the background through a shell.
    let has_failed = |line: &str| line.ends_with("[FAILED]") && !line.starts_with("testSession_");
    assert!(!report.lines().any(has_failed) && report.matches("[PASSED]").count() > 150, "{report}");
}
