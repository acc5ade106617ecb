//! The host must contain a guest that is not PHP and obeys no rule: `fixtures/hostile/guest.c`.

use crate::support::services::keys_for;
use crate::support::{Server, Tenant, checkout, mocks, wait_until};
use std::fs;
use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

const LIMIT_MIB: u32 = 64;

/// How far the host may grow beyond a tenant's memory limit. `docs/reference/security.md` states this figure.
const MARGIN_MIB: u32 = 24;

static GUEST: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("hostile-guest");
    fs::create_dir_all(&folder).unwrap();
    let source = checkout().join("tests/fixtures/hostile/guest.c");
    php_wasm_build::build_other_guest(&php_wasm_build::Cache::open().unwrap(), &source, &folder).unwrap();
    folder
});

/// Runs `attack`, and then asserts that the host's memory stayed within bounds and that both tenants are still served.
fn assert_contained(attack: impl FnOnce(&Server)) {
    let limits =
        format!("limits = {{ memory = '{LIMIT_MIB}MiB', disk = '8MiB', request_time = '1s', stream_time = '1s' }}");
    let echo = mocks::tcp(mocks::echo);
    let hostile = Tenant::new("hostile", "hostile").with("entry = 'index.php'\nwritable = ['data']").with(&limits);
    let hostile = hostile.with("async_workers = 2");
    let tenants = [hostile.with(&keys_for(echo)), Tenant::new("neighbour", "hostile").with("entry = 'index.php'")];
    let resolver = mocks::Resolver::start(0).address.to_string();
    let collector = format!("http://{}", mocks::silent());
    let variables = [
        ("KRAAL_GUEST", GUEST.to_str().unwrap()),
        ("RESOLVERS", &resolver),
        ("WRITE_TIMEOUT_SECONDS", "3"),
        ("PROFILER_ENABLED", "1"),
        ("PROFILER_AUTH_TOKEN", "token"),
        ("OTEL_ENABLED", "1"),
        ("OTEL_APM_ENABLED", "1"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector),
    ];
    let server = Server::with_variables(&tenants, &variables);
    let is_served = |host| server.request_to(host, "/?hello").send().outcome() == (200, "hello");
    assert!(is_served("neighbour"));
    let before = server.process.reset_peak_rss();

    attack(&server);
    let grown_mib = server.process.status_kib("VmHWM").saturating_sub(before) >> 10;
    println!("the host grew by {grown_mib} MiB");
    assert!(grown_mib <= LIMIT_MIB + MARGIN_MIB);
    assert!(server.log_lines("message", "panicked").is_empty() && is_served("neighbour"));
    wait_until("the tenant to be served again", || is_served("hostile"));
}

/// The response is not parsed, since the guest may send anything or abort.
fn send_ignoring_response(server: &Server, query: &str) {
    let mut connection = server.request(&format!("/?{query}")).header("Connection", "close").form("body").begin();
    let _ = std::io::copy(&mut connection.stream.by_ref().take(1 << 20), &mut std::io::sink());
}

#[test]
fn the_hostile_guest_calls_every_import() {
    let source = fs::read_to_string(checkout().join("tests/fixtures/hostile/guest.c")).unwrap();
    let files = fs::read_dir(checkout().join("wit")).unwrap().map(|entry| entry.unwrap().path());
    let wit: String = files.filter(|path| path.is_file()).map(|path| fs::read_to_string(path).unwrap()).collect();
    let mut imports = 0;
    for interface in wit.split("\ninterface ").skip(1) {
        let lines = interface.lines().take_while(|line| *line != "}");
        let functions = lines.filter_map(|line| line.split_once(": func(").or(line.split_once(": async func(")));
        for (function, _) in functions {
            let name = format!("host_{}_{}(", interface.split(' ').next().unwrap(), function.trim().replace('-', "_"));
            assert!(source.contains(&name), "{name}");
            imports += 1;
        }
    }
    assert!(imports > 100);
}

#[test]
fn each_import_withstands_wrong_handles_and_huge_lengths() {
    assert_contained(|server| {
        let count: u32 = server.get("/?count").text().parse().unwrap();
        for (import, seed) in (0..count).flat_map(|import| (1..=4).map(move |seed| (import, seed))) {
            send_ignoring_response(server, &format!("one={import}&seed={seed}"));
        }
        server.await_line("message", "PHP crashed");
    });
}

#[test]
fn imports_withstand_any_order() {
    assert_contained(|server| {
        for seed in 1..=60 {
            send_ignoring_response(server, &format!("any&seed={seed}"));
        }
    });
}

#[test]
fn each_flood_hits_its_limit() {
    for (flood, field, expected) in [
        ("pages", "limit", "limits.memory"),
        ("log", "limit", "limits.log_rate"),
        ("disk", "limit", "limits.disk"),
        ("open", "limit", "limits.open_files"),
        ("sockets", "limit", "limits.connections"),
        ("duplicates", "message", "did not stop at its time limit"),
        ("children", "message", "refused to start a program"),
        ("cache", "message", "did not stop at its time limit"),
        ("shared-objects", "limit", "limits.memory"),
        ("shared-keys", "limit", "limits.memory"),
        ("shared-values", "limit", "limits.memory"),
        ("shared-chain", "limit", "limits.memory"),
        ("staged", "limit", "limits.memory"),
        ("promises", "limit", "limits.memory"),
        ("spans", "message", "to keep a span"),
        ("profile", "message", "a profile lacks its later calls"),
        ("spin", "message", "did not stop at its time limit"),
        ("erase", "message", "did not stop at its time limit"),
        ("fan-out", "message", "did not stop at its time limit"),
        ("fan-out-by-pointer", "message", "did not stop at its time limit"),
        ("call-tree", "message", "did not stop at its time limit"),
        ("hang", "event", "instance_lost"),
        ("recursion", "limit", "limits.memory"),
        ("unclaimed-threads", "message", "PHP crashed"),
        ("disowned-threads", "message", "PHP crashed"),
        ("claimed-threads", "limit", "limits.fibers"),
        ("deep-threads", "limit", "limits.memory"),
    ] {
        println!("{flood}");
        assert_contained(|server| {
            let _held = [(); 4].map(|()| server.request(&format!("/?{flood}")).begin());
            server.await_line(field, expected);
        });
    }
}

#[test]
fn endless_recursion_ends_with_the_native_stack_when_memory_is_plentiful() {
    let tenant = Tenant::new("hostile", "hostile").with("entry = 'index.php'\nlimits.memory = '1GiB'");
    let server = Server::with_variables(&[tenant], &[("KRAAL_GUEST", GUEST.to_str().unwrap())]);
    let _held = server.request("/?recursion").begin();
    server.await_line("message", "call stack exhausted");
    wait_until("the tenant to be served again", || server.get("/?hello").outcome() == (200, "hello"));
}

#[test]
fn output_that_nobody_reads_is_held_within_the_limit() {
    assert_contained(|server| {
        let _non_readers = [(); 16].map(|()| server.request("/?output").begin());
        server.await_lines(2, "event", "instance_lost");
    });
}

#[test]
fn memory_that_one_tenant_has_used_is_zeroed_for_the_next() {
    assert_contained(|server| {
        for round in 1..=5 {
            assert_eq!(server.get("/?scribble").status, 500);
            server.await_lines(round, "message", "PHP crashed");
            assert!(server.kraal(&["restart", "neighbour"]).0);
            assert_eq!(server.request_to("neighbour", "/?search").send().text(), "blank");
        }
        assert_eq!(server.get("/?look-at-own").text(), "marked");
    });
}
