//! What each kind of failure costs its tenant, and that a neighbouring tenant is unaffected.

use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, eventually, in_parallel, wait_until};
use serde_json::json;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Runs `fault` on a classic tenant and on both kinds of worker. Meanwhile a neighbour with one instance gets a stream
/// of requests, and must keep that instance.
fn with_neighbour(keys: &str, fault: impl Fn(&Server)) {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::frankenphp()] {
        let neighbour = Tenant::worker().named("neighbour").with("workers = 1");
        let server = Server::of(&[tenant.with("workers = 1").with(keys), neighbour]);
        let instance = || server.worker_id_in("neighbour");
        let first = instance();
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    assert_eq!(instance(), first);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| fault(&server)));
            is_done.store(true, Relaxed);
            outcome.unwrap();
        });
        assert_eq!((server.get("/hello.php").text(), instance()), ("hello".to_owned(), first));
    }
}

#[test]
fn each_fatal_error_costs_one_500_and_one_log_line() {
    with_neighbour("", |server| {
        for _ in 0..20 {
            assert_eq!(server.get("/faults/fatal.php").status, 500);
        }
        let lines = server.await_lines(20, "message", "Cannot redeclare");
        assert_eq!(lines.len(), 20);
        for line in lines {
            assert_eq!((&line["php_file"], &line["php_line"]), (&json!("/app/faults/redeclare.php"), &json!(3)));
            assert!(
                line["level"] == "ERROR" && line["tenant"].as_str().is_some_and(|name| name != "neighbour"),
                "{line}"
            );
        }
    });
}

#[test]
fn a_tenants_text_stays_inside_its_log_line() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/faults/exception.php?message=%22}%0A{%22level%22:%FF").outcome(), (500, ""));
        server.await_line("message", "Uncaught LogicException: \"}\n{\"level\":\u{fffd}");
    });
}

#[test]
fn a_flood_of_log_lines_is_rate_limited() {
    let server = Tenant::classic().with("limits.log_rate = 10").serve();
    server.get("/faults/log-flood.php").text();
    server.await_line("limit", "limits.log_rate");
    assert!((1..=20).contains(&server.log_lines("message", "flood").len()));
}

#[test]
fn an_endless_loop_or_wait_costs_one_504_whatever_php_asks_for() {
    with_neighbour("limits.request_time = '500ms'", |server| {
        for query in ["", "limit=0", "limit=100&sleep"] {
            assert_eq!(server.get(&format!("/faults/loop.php?{query}")).outcome(), (504, "status 2"), "{query}");
        }
        assert_eq!(server.await_lines(3, "message", "Maximum execution time")[0]["php_file"], "/app/faults/loop.php");
        server.await_lines(3, "limit", "limits.request_time");
        assert!(server.log_lines("event", "instance_lost").is_empty());
    });
}

#[test]
fn php_can_lower_its_time_limit() {
    in_every_mode("limits.request_time = '1h'", |server| {
        assert_eq!(server.get("/faults/loop.php?limit=1").outcome(), (504, "status 2"));
        server.await_line("limit", "max_execution_time");
    });
}

#[test]
fn a_loop_inside_a_built_in_function_costs_a_504_and_the_instance() {
    with_neighbour("limits.request_time = '500ms'", |server| {
        assert_eq!(server.get("/faults/built-in-loop.php").status, 504);
        server.await_line("message", "lost an instance: PHP did not stop at its time limit");
    });
}

#[test]
fn a_trap_costs_a_500_and_the_instance() {
    with_neighbour("", |server| {
        assert_eq!(server.get("/faults/trap.php").status, 500);
        server.await_line("message", "lost an instance: PHP crashed");
    });
}

#[test]
fn a_trap_aborts_a_streamed_response() {
    let server = Tenant::classic().serve();
    let mut connection = server.request("/faults/trap-in-stream.php").begin();
    assert_eq!((connection.head().status, connection.chunk().unwrap()), (200, b"begun".to_vec()));
    server.release_scripts();
    assert!(connection.rest_of_stream().is_err());
}

#[test]
fn exhausted_memory_costs_a_500_and_the_instance_and_is_released() {
    with_neighbour("limits.memory = '96MiB'", |server| {
        for round in 1..=3 {
            assert_eq!(server.get("/faults/allocate.php?megabytes=200").status, 500);
            server.await_lines(round, "limit", "limits.memory");
            server.await_lines(round + 1, "event", "instance_started");
            assert_eq!(server.get("/faults/allocate.php?megabytes=20").text(), "held");
        }
    });
}

#[test]
fn phps_own_memory_limit_is_an_ordinary_fatal_error() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/faults/allocate.php?megabytes=100&limit=16M").status, 500);
        server.await_line("message", "Allowed memory size of 16777216 bytes exhausted");
        assert_eq!(server.get("/faults/allocate.php?megabytes=50&limit=128M").text(), "held");
    });
}

#[test]
fn a_fiber_over_the_limit_is_an_error_and_all_are_released() {
    in_every_mode("limits.fibers = 20", |server| {
        assert_eq!(server.get("/faults/fibers.php").text(), "20");
        server.await_line("limit", "limits.fibers");
        assert_eq!(server.get("/faults/fibers.php?fatal").status, 500);
        wait_until("the fibers to be released", || server.get("/faults/fibers.php").text() == "20");
    });
}

#[test]
fn a_request_over_the_limit_is_refused_at_once() {
    let server = Tenant::worker().with("workers = 1\nlimits.concurrent_requests = 3").serve();
    let mut parked: Vec<_> = (0..3).map(|_| server.request("/workers/park.php").begin()).collect();
    server.await_lines(3, "message", "parked");
    let refused = server.get("/hello.php");
    assert_eq!((refused.status, refused.header("retry-after")), (529, Some("3")));
    server.await_line("limit", "limits.concurrent_requests");
    server.release_scripts();
    for connection in &mut parked {
        connection.response().text();
    }
    wait_until("room for a request", || server.get("/hello.php").status == 200);
}

#[test]
fn endless_recursion_is_an_error_and_finite_recursion_can_go_deep() {
    // The depth that the fixture reaches on Debian's PHP 8.4 for x86-64, with the usual 8 MiB of stack.
    for (way, native_depth) in [("map", 11567), ("sort", 8131), ("regex", 6428), ("magic", 10845)] {
        // Each level of a pattern's callback holds 20 KiB of the heap, which would run out before the whole stack.
        let keys = if way == "regex" { "ini.'zend.max_allowed_stack_size' = '2M'" } else { "" };
        in_every_mode(keys, |server| {
            for place in ["", "&fiber"] {
                let answer = server.get(&format!("/faults/recurse.php?way={way}{place}")).text();
                let (depth, error) = answer.split_once(' ').unwrap();
                assert!(
                    depth.parse::<u32>().unwrap() >= native_depth / 4 && error.starts_with("Maximum call stack size"),
                    "{way}: {answer}"
                );
            }
        });
    }
    in_every_mode("", |server| {
        for place in ["", "&fiber"] {
            assert_eq!(server.get(&format!("/faults/recurse.php?way=php{place}")).status, 500);
        }
        server.await_lines(2, "message", "Allowed memory size");
        assert!(server.log_lines("event", "instance_lost").is_empty());
    });
}

#[test]
fn recursion_that_php_does_not_check_traps_before_it_writes_on_the_heap() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/faults/overrun.php").status, 500);
        server.await_line("message", "PHP crashed: wasm trap: wasm `unreachable` instruction executed");
    });
}

#[test]
fn shutdown_lets_running_requests_finish() {
    let mut server = Tenant::worker().with("workers = 1").serve();
    let mut parked = in_parallel(5, |_| server.request("/workers/park.php").begin());
    server.await_lines(5, "message", "parked");
    server.process.terminate();
    server.await_line("message", "draining");
    server.release_scripts();
    for connection in &mut parked {
        connection.response().text();
    }
    assert!(server.process.wait().success());
    server.await_line("message", "the worker script went on after its loop");
}

#[test]
fn a_flood_of_warnings_hides_no_fatal_error() {
    let server = Tenant::classic().serve();
    assert_eq!(server.get("/faults/warn-then-die.php").status, 500);
    server.await_line("event", "php_fatal_error");
}

#[test]
fn one_large_fill_cannot_carry_a_tenant_far_past_its_memory() {
    let server = Tenant::classic().with("limits.memory = '64MiB'").serve();
    let before = server.process.reset_peak_rss();
    assert_eq!(server.get("/faults/one-large-fill.php?megabytes=900").status, 500);
    server.await_line("limit", "limits.memory");
    assert!(server.process.status_kib("VmHWM") - before < 250 << 10);
}

#[test]
fn clients_that_read_nothing_leave_room_for_instances_and_are_dropped() {
    let server = Tenant::classic()
        .with("workers = 2\nlimits = { memory = '64MiB', request_time = '1s', stream_time = '1s' }")
        .serve();
    let mut non_readers: Vec<_> = (0..25).map(|_| server.request("/sapi/large-page.php").begin()).collect();
    wait_until("an answer", || server.get("/hello.php").status == 200);
    assert!(server.log_lines("limit", "limits.memory").is_empty());
    // A failed write shows that the server has closed the connection, without the client reading from it.
    eventually("a client to be dropped", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        std::io::Write::write(non_readers[0].stream.get_mut(), b"\r\n").err()
    });
}
