//! Snapshot mode: each request runs in its own copy of the booted application.

use super::boots;
use crate::support::services::keys_for;
use crate::support::{Server, Tenant, in_parallel, mocks, wait_until};
use serde_json::{Value, json};
use std::collections::HashSet;

/// The PHP that enters each kind of request loop, with the handler in `$handle`.
const LOOPS: [&str; 2] = ["oxphp_worker($handle);", "while (frankenphp_handle_request($handle));"];

/// Starts a tenant whose script runs `boot`. Each request evaluates its body with the script's variables in scope.
fn booted_by(boot: &str, loop_code: &str, keys: &str) -> Server {
    let server =
        Tenant::site("app").with("mode = 'snapshot'\nentry = 'worker.php'").with(keys).with("enabled = false").serve();
    let handle = "function () { extract($GLOBALS); echo json_encode(eval(file_get_contents('php://input'))); }";
    server.write("app/worker.php", &format!("<?php {boot} $handle = {handle}; {loop_code}"));
    server.edit_manifest(|text| text.replace("enabled = false", ""));
    assert!(server.kraal(&["reload"]).0);
    server
}

fn with_each_loop(boot: &str, keys: &str, test: impl Fn(&mut Server)) {
    for loop_code in LOOPS {
        test(&mut booted_by(boot, loop_code, keys));
    }
}

#[test]
fn an_application_boots_once_and_no_request_leaves_a_trace() {
    with_each_loop("error_log('booting'); $seen = new ArrayObject();", "workers = '0:3'", |server| {
        let leak = "static $calls; $seen[] = str_repeat('x', 5 << 20); $was = [getcwd(), getenv('LEFT'), function_exists('left')];
            if (true) { function left() {} } chdir('/tmp'); putenv('LEFT=1'); $GLOBALS['files'][] = fopen('/app/hello.php', 'r');
            return [count($seen), ++$calls, ...$was];";
        // This is more requests than a tenant may have open files, and more than run between two resets that drop all
        // pages.
        in_parallel(3, |_| {
            for _ in 0..300 {
                assert_eq!(server.evaluate(leak), json!([1, 1, "/app", false, false]));
            }
        });
        assert!(boots(server) == 1 && server.log_lines("event", "recycled").is_empty());

        server.restart_process();
        assert!(server.evaluate("return count($seen);") == 0 && boots(server) == 0);
    });
}

#[test]
fn a_request_that_writes_where_none_before_it_has_leaves_no_trace() {
    let server = booted_by("class Big { static $list; } Big::$list = range(0, 99999);", LOOPS[0], "workers = 1");
    // After a few requests that dirty the same pages, the host no longer asks the kernel which they are.
    for index in (0..100_000).step_by(5000) {
        for _ in 0..4 {
            assert_eq!(server.evaluate(&format!("return Big::$list[{index}];")), index);
        }
        assert_eq!(server.evaluate(&format!("return ++Big::$list[{index}];")), index + 1);
        assert_eq!(server.evaluate(&format!("return Big::$list[{index}];")), index);
    }
}

#[test]
fn whatever_ends_a_request_the_next_finds_the_application_as_it_booted() {
    with_each_loop("error_log('booting'); $seen = new ArrayObject();", "limits.request_cpu = '1s'", |server| {
        for (ending, status) in [
            ("exit;", 200),
            ("throw new Error();", 500),
            ("trigger_error('no', E_USER_ERROR);", 500),
            ("for ($a = [];;) $a[] = str_repeat('x', 1 << 20);", 500),
            ("for (;;);", 504),
            ("($GLOBALS['f'] = new Fiber(fn () => Fiber::suspend()))->start();", 200),
        ] {
            let response = server.request("/").post("text/plain", format!("$seen[] = 1; {ending}")).send();
            assert_eq!((response.status, server.evaluate("return count($seen);")), (status, json!(0)), "{ending}");
        }
        assert_eq!(boots(server), 1);
    });
}

#[test]
fn the_script_continues_after_frankenphps_call_in_each_copy() {
    let script = "function run($handle) { for ($turn = 1; frankenphp_handle_request($handle); $turn++) error_log(\"after $turn\"); }
        try { run($handle); } finally { error_log('the end'); }";
    let server = booted_by("", script, "workers = 1");
    for _ in 0..3 {
        assert_eq!(server.evaluate("return 1;"), 1);
    }
    server.await_lines(3, "message", "after 1");
    assert!(server.log_lines("message", "after 2").is_empty() && server.log_lines("message", "the end").is_empty());
}

#[test]
fn every_random_number_generator_differs_in_every_copy() {
    let draw = "function draw() {
        $key = openssl_pkey_new(['private_key_type' => OPENSSL_KEYTYPE_EC, 'curve_name' => 'prime256v1', 'private_key_bits' => 384, 'config' => '/dev/null']);
        return [mt_rand(), @lcg_value(), bin2hex(random_bytes(8)), str_shuffle('abcdefghijklmnopqrstuvwxyz'), session_create_id(),
            bin2hex(openssl_pkey_get_details($key)['ec']['d']), bin2hex(sodium_crypto_box_keypair()),
            (new SQLite3(':memory:'))->querySingle('SELECT random()')];
    } draw();";
    with_each_loop(draw, "workers = 1", |server| {
        let draws: Vec<_> =
            (0..4).flat_map(|_| server.evaluate("return draw();").as_array().unwrap().clone()).collect();
        assert_eq!(draws.iter().map(Value::to_string).collect::<HashSet<_>>().len(), 32, "{draws:?}");
    });
}

#[test]
fn clocks_advance_in_a_copy_also_after_a_restart() {
    let mut server = booted_by("usleep(300_000); $then = [hrtime(true) / 1e9, microtime(true)];", LOOPS[0], "");
    let ages = "return [hrtime(true) / 1e9 - $then[0], microtime(true) - $then[1], $_SERVER['REQUEST_TIME_FLOAT'] - $then[1]];";
    server.evaluate(ages);
    server.restart_process();
    let ages: Vec<f64> = serde_json::from_value(server.evaluate(ages)).unwrap();
    assert!(ages.iter().all(|age| *age > 0.0 && (age - ages[1]).abs() < 0.25), "{ages:?}");
}

#[test]
fn a_file_from_the_boot_is_reopened_and_a_connection_or_a_lock_reads_as_closed() {
    let echo = mocks::tcp(mocks::echo);
    let boot = "$log = fopen('/app/data/log', 'a'); stream_set_read_buffer($text = fopen('/app/worker.php', 'r'), 0);
        fread($text, 2); flock($locked = fopen('/app/data/lock', 'c'), LOCK_EX); $temporary = tmpfile(); $socket = fsockopen(getenv('HOST'), getenv('PORT'));";
    let server = booted_by(boot, LOOPS[0], &keys_for(echo));
    let code = "return [fwrite($log, 'a'), fread($text, 3), @fwrite($locked, 'a'), @fwrite($temporary, 'a'), @fwrite($socket, 'a'), fread($socket, 1), feof($socket)];";
    for _ in 0..2 {
        assert_eq!(server.evaluate(code), json!([1, "php", false, false, false, "", true]));
    }
    assert_eq!(std::fs::read_to_string(server.path("data/log")).unwrap(), "aa");
    server.await_line("message", &format!("the connection to {echo} reads as closed"));
    server.await_line("message", "the locked file /app/data/lock reads as closed");
}

#[test]
fn a_snapshot_that_cannot_be_taken_gives_503_and_the_reason() {
    for (script, reason) in [
        ("array_map('frankenphp_handle_request', [$handle]);", "a built-in function's callback"),
        ("foreach ((fn () => yield frankenphp_handle_request($handle))() as $_);", "a generator"),
        ("(new Fiber('oxphp_worker'))->start($handle);", "inside a Fiber"),
        ("($fiber = new Fiber('Fiber::suspend'))->start(); oxphp_worker($handle);", "a Fiber is suspended"),
        ("", "ended before its request loop"),
    ] {
        let server = booted_by("", script, "");
        assert_eq!(server.get("/").status, 503, "{script}");
        server.await_line("message", reason);
    }
}

#[test]
fn a_change_to_what_the_boot_has_read_or_looked_for_boots_it_again() {
    let boot = "error_log('booting'); $setting = @file_get_contents('/app/setting');";
    let server = booted_by(boot, LOOPS[1], "workers = 1");
    server.await_line("event", "image_made");
    for setting in ["new", "two"] {
        server.write("app/setting", setting);
        wait_until("the change to show", || server.evaluate("return $setting ?? 0;") == setting);
    }
    let before = boots(&server);
    server.write("app/data/count", "1");
    server.evaluate("opcache_invalidate(__FILE__);");
    assert!(server.evaluate("return $setting;") == "two" && boots(&server) == before);
}

#[test]
fn a_warm_up_makes_its_requests_in_order_until_one_fails() {
    let script = "$handle = function () {
        for ($i = 0; $i < ($_GET['flushes'] ?? 0); $i++) { echo ' '; flush(); usleep(30000); }
        error_log('asked ' . ($_SERVER['HTTPS'] ?? 'off') . \" $_SERVER[HTTP_HOST]$_SERVER[REQUEST_URI]\");
        echo isset($_GET['fail']) ? throw new Error() : 'fine';
    };";
    for (warmup, asked) in [
        ("['/a?flushes=3', 'https://shop.example/']", ["asked off app/a?flushes=3", "asked on shop.example/"]),
        ("['/a', '/?fail', '/b']", ["asked off app/a", "asked off app/?fail"]),
    ] {
        for loop_code in LOOPS {
            let server = booted_by("", &format!("{script} {loop_code}"), &format!("warmup = {warmup}"));
            assert_eq!(server.get("/last").text(), "fine");
            server.await_line("message", "asked off app/last");
            let lines = server.log_lines("message", "asked ");
            assert_eq!(
                Vec::from_iter(lines.iter().map(|line| &line["message"])),
                [asked[0], asked[1], "asked off app/last"]
            );
            assert_eq!(server.log_lines("event", "warmup_failed").len(), usize::from(warmup.contains("fail")));
        }
    }
}

#[test]
fn what_the_boot_has_put_in_apcu_is_there_after_a_restart() {
    let mut server = booted_by("apcu_store('routes', 'kept');", LOOPS[0], "");
    for _ in 0..2 {
        assert_eq!(server.evaluate("return apcu_fetch('routes');"), "kept");
        server.restart_process();
    }
}

#[test]
fn a_copys_final_garbage_collection_runs_only_if_a_destructor_needs_it() {
    let collecting =
        "while (frankenphp_handle_request($handle)) error_log('collected ' . min(1, gc_collect_cycles()));";
    let server =
        booted_by("class Noisy { public $self; function __destruct() { error_log('destructed'); } }", collecting, "");
    server.evaluate("$cycle = new stdClass(); $cycle->self = $cycle;");
    server.await_line("message", "collected 0");
    server.evaluate("$cycle = new Noisy(); $cycle->self = $cycle;");
    server.await_line("message", "destructed");
}
