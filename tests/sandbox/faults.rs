//! What each kind of failure costs, and that a neighbour pays none of it.

use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, at_once};
use serde_json::json;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Runs `trouble` on a tenant of each kind, while a neighbour with one instance is asked without a pause.
fn beside_a_neighbour(keys: &str, trouble: impl Fn(&Server)) {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::frankenphp()] {
        let neighbour = Tenant::worker().named("neighbour").with("workers = 1");
        let server = Server::of(&[tenant.with("workers = 1").with(keys), neighbour]);
        let instance = || server.request_to("neighbour", "/workers/instance.php").send().text();
        let (first, is_over) = (instance(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    assert_eq!(instance(), first);
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| trouble(&server)));
            is_over.store(true, Relaxed);
            outcome.unwrap();
        });
        assert_eq!((server.get("/hello.php").text(), instance()), ("hello".to_owned(), first));
    }
}

#[test]
fn each_fatal_error_costs_one_500_and_one_log_line() {
    beside_a_neighbour("", |server| {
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
fn a_flood_of_log_lines_is_cut_off() {
    let server = Tenant::classic().with("limits.log_rate = 10").serve();
    server.get("/faults/log-flood.php").text();
    server.await_line("limit", "limits.log_rate");
    assert!((1..=20).contains(&server.lines("message", "flood").len()));
}

#[test]
fn an_endless_loop_or_wait_costs_one_504_whatever_php_asks_for() {
    beside_a_neighbour("limits.request_time = '500ms'", |server| {
        for query in ["", "limit=0", "limit=100&sleep"] {
            assert_eq!(server.get(&format!("/faults/loop.php?{query}")).outcome(), (504, "status 2"), "{query}");
        }
        assert_eq!(server.await_lines(3, "message", "Maximum execution time")[0]["php_file"], "/app/faults/loop.php");
        server.await_lines(3, "limit", "limits.request_time");
        assert!(server.lines("event", "instance_lost").is_empty());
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
    beside_a_neighbour("limits.request_time = '500ms'", |server| {
        assert_eq!(server.get("/faults/built-in-loop.php").status, 504);
        server.await_line("message", "lost an instance: PHP did not stop at its time limit");
    });
}

#[test]
fn a_trap_costs_a_500_and_the_instance() {
    beside_a_neighbour("", |server| {
        assert_eq!(server.get("/faults/trap.php").status, 500);
        server.await_line("message", "lost an instance: PHP crashed");
    });
}

#[test]
fn a_trap_in_a_stream_breaks_it_off() {
    let server = Tenant::classic().serve();
    let mut connection = server.request("/faults/trap-in-stream.php").begin();
    assert_eq!((connection.head().status, connection.chunk().unwrap()), (200, b"begun".to_vec()));
    server.give_sign();
    assert!(connection.rest_of_stream().is_err());
}

#[test]
fn exhausted_memory_costs_a_500_and_the_instance_and_is_given_back() {
    beside_a_neighbour("limits.memory = '96MiB'", |server| {
        for round in 1..=3 {
            assert_eq!(server.get("/faults/hoard.php?megabytes=200").status, 500);
            server.await_lines(round, "limit", "limits.memory");
            server.await_lines(round + 1, "event", "instance_started");
            assert_eq!(server.get("/faults/hoard.php?megabytes=20").text(), "held");
        }
    });
}

#[test]
fn phps_own_memory_limit_is_an_ordinary_fatal_error() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/faults/hoard.php?megabytes=100&limit=16M").status, 500);
        server.await_line("message", "Allowed memory size of 16777216 bytes exhausted");
        assert_eq!(server.get("/faults/hoard.php?megabytes=50&limit=128M").text(), "held");
    });
}

#[test]
fn one_fiber_too_many_is_an_error_and_all_are_given_back() {
    in_every_mode("limits.fibers = 20", |server| {
        assert_eq!(server.get("/faults/fibers.php").text(), "20");
        server.await_line("limit", "limits.fibers");
        assert_eq!(server.get("/faults/fibers.php?fatal").status, 500);
        crate::support::eventually("the fibers to come back", || {
            (server.get("/faults/fibers.php").text() == "20").then_some(())
        });
    });
}

#[test]
fn a_request_too_many_is_refused_at_once() {
    let server = Tenant::worker().with("workers = 1\nlimits.concurrent_requests = 3").serve();
    let mut parked: Vec<_> = (0..3).map(|_| server.request("/workers/park.php").begin()).collect();
    server.await_lines(3, "message", "parked");
    let refused = server.get("/hello.php");
    assert_eq!((refused.status, refused.header("retry-after")), (529, Some("3")));
    server.await_line("limit", "limits.concurrent_requests");
    server.give_sign();
    parked.iter_mut().for_each(|connection| drop(connection.response().text()));
    crate::support::eventually("room for a request", || (server.get("/hello.php").status == 200).then_some(()));
}

#[test]
fn endless_recursion_is_an_error_and_honest_recursion_goes_deep() {
    // How deep the fixture gets on Debian's PHP 8.4 for x86-64, with the usual 8 MiB of stack.
    for (way, native_depth) in [("map", 11567), ("sort", 8131), ("regex", 6428), ("magic", 10845)] {
        in_every_mode("", |server| {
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
        assert!(server.lines("event", "instance_lost").is_empty());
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
fn stopping_finishes_the_requests_under_way() {
    let mut server = Tenant::worker().with("workers = 1").serve();
    let mut parked = at_once(5, |_| server.request("/workers/park.php").begin());
    server.await_lines(5, "message", "parked");
    server.process.ask_to_stop();
    server.await_line("message", "draining");
    server.give_sign();
    parked.iter_mut().for_each(|connection| drop(connection.response().text()));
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
    let before = server.process.forget_peak();
    assert_eq!(server.get("/faults/one-large-fill.php?megabytes=900").status, 500);
    server.await_line("limit", "limits.memory");
    assert!(server.process.kibibytes("VmHWM") - before < 250 << 10);
}

#[test]
fn clients_that_read_nothing_leave_room_for_instances_and_are_dropped() {
    let server = Tenant::classic()
        .with("workers = 2\nlimits = { memory = '64MiB', request_time = '1s', stream_time = '1s' }")
        .serve();
    let mut deaf: Vec<_> = (0..25).map(|_| server.request("/sapi/large-page.php").begin()).collect();
    crate::support::eventually("an answer", || (server.get("/hello.php").status == 200).then_some(()));
    assert!(server.lines("limit", "limits.memory").is_empty());
    // Writing tells a client that its connection has gone, without reading from it.
    crate::support::eventually("a client to be dropped", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        std::io::Write::write(deaf[0].stream.get_mut(), b"\r\n").err()
    });
}
