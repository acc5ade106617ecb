//! A worker's life cycle: what ends only a request, and what recycles the worker.

use crate::support::{Server, Tenant, in_parallel, wait_until};
use serde_json::json;
use std::fs;

fn one_worker(keys: &str) -> Server {
    Tenant::worker().with("workers = 1").with(keys).serve()
}

#[test]
fn the_worker_survives_however_a_request_ends() {
    let server = one_worker("env.BOOT = 'workers/boot-settings.php'");
    let first = server.worker_id();
    for (end, outcome) in [
        ("return", (200, "shutdown")),
        ("exit", (200, "exit shutdown")),
        ("exception", (500, "shutdown")),
        ("fatal", (500, "shutdown")),
        ("timeout", (504, "shutdown")),
    ] {
        assert_eq!(server.get(&format!("/workers/end.php?by={end}")).outcome(), outcome, "{end}");
        assert_eq!(server.worker_id(), first, "{end}");
    }
    assert!(server.log_lines("message", "the exception handler ran").is_empty());
}

#[test]
fn settings_stay_with_their_request_across_a_suspension_and_then_revert_to_the_bootstraps() {
    let server = one_worker("env.BOOT = 'workers/boot-settings.php'");
    let baseline = server.get("/workers/settings.php").json();
    let found = baseline["found"].as_array().unwrap();
    assert_eq!(
        [&found[0], &found[1], &found[11], &found[15], &baseline["env"]],
        [&json!("10"), &json!("20"), &json!("Asia/Tokyo"), &json!(30711), &json!("kept")]
    );

    let mut changing = server.request("/workers/settings.php?change").begin();
    server.await_line("message", "parked");
    assert_eq!(server.get("/workers/settings.php").json(), baseline);
    server.release_scripts();
    let changed = changing.response().json();
    assert_eq!(changed["after"], changed["changed"]);
    for (old, new) in found.iter().zip(changed["changed"].as_array().unwrap()) {
        assert_ne!(old, new);
    }
    assert_eq!(server.get("/workers/settings.php").json(), baseline);
}

#[test]
fn an_error_handler_stays_with_its_request_across_a_suspension() {
    let server = one_worker("env.BOOT = 'workers/boot-settings.php'");
    let mut passing = server.request("/workers/handlers.php?set=passing&park&restore").begin();
    server.await_line("message", "parked");
    assert_eq!(server.get("/workers/handlers.php").text(), "boot handler: warned");
    server.release_scripts();
    assert_eq!(passing.response().text(), "passing handler: warned");
    assert_eq!(server.get("/workers/handlers.php").text(), "boot handler: warned");
}

#[test]
fn the_api_describes_the_worker() {
    let keys = "workers = 1\nworker_max_memory_mib = 64\nruntime_hooks = ['streams', 'SLEEP']";
    let server = Server::of(&[Tenant::worker().with(keys), Tenant::classic().with(keys)]);
    for (host, is_worker) in [("worker", true), ("classic", false)] {
        server.request_to(host, "/hello.php").send().text();
        let expected = json!({
            "worker": [is_worker, is_worker], "ids": [0, 0], "same": true, "count": 2, "sizes": true, "started": true,
            "max": if is_worker { 64 << 20 } else { 0 },
            "exit": [is_worker, is_worker.then_some("scheduled")],
            "info": {"worker_mode": is_worker, "runtime_hooks": if is_worker { json!(["sleep", "streams"]) } else { json!([]) }},
            "reentry": [true, false], "streaming": [false, true],
        });
        assert_eq!(server.request_to(host, "/workers/api.php").send().json(), expected);
    }
}

#[test]
fn superglobals_can_be_turned_off() {
    let server = Tenant::classic().with("superglobals_enabled = false").serve();
    let seen = server.request("/workers/no-superglobals.php?a=1").form("b=2").send().json();
    assert_eq!(seen, json!([false, [], {"b": "2"}, ["REQUEST_TIME_FLOAT", "REQUEST_TIME"]]));
}

#[test]
fn three_fatal_errors_with_no_completed_request_between_them_recycle_the_worker() {
    let server = one_worker("");
    let end = |ends: &[&str]| {
        for end in ends {
            server.get(&format!("/workers/end.php?by={end}"));
        }
    };
    let first = server.worker_id();
    end(&["fatal", "fatal", "exit", "fatal", "fatal"]);
    assert_eq!(server.worker_id(), first);
    end(&["fatal", "exception", "fatal", "fatal"]);
    assert_ne!(server.worker_id(), first);
    assert_eq!(server.await_line("event", "recycled")["reason"], "error");
    assert_eq!(server.await_lines(7, "message", "in a row on this worker")[0]["level"], "WARN");
}

#[test]
fn a_heap_that_has_grown_or_leaked_recycles_the_worker() {
    for (keys, end, reason) in [("worker_max_memory_mib = 8", "grow", "max_memory"), ("", "leak", "scheduled")] {
        let server = one_worker(keys);
        let first = server.worker_id();
        server.get(&format!("/workers/end.php?by={end}"));
        assert_ne!(server.worker_id(), first);
        assert_eq!(server.await_line("event", "recycled")["reason"], reason);
    }
}

#[test]
fn an_edited_bootstrap_takes_effect_after_a_scheduled_exit() {
    let server = one_worker("env.BOOT = 'workers/boot-version.php'");
    assert_eq!(server.worker_id(), "first");
    fs::write(server.path("workers/boot-version.php"), "<?php Kept::$values['instance'] = 'second';").unwrap();
    assert_eq!(server.worker_id(), "first");
    server.get("/workers/end.php?by=schedule").text();
    assert_eq!(server.worker_id(), "second");
    server.await_line("message", "the worker script went on after its loop");
}

#[test]
fn a_recycled_worker_finishes_its_requests_while_the_next_takes_new_ones() {
    let server = one_worker("");
    let first = server.worker_id();
    let mut parked = server.request("/workers/park.php").begin();
    server.await_line("message", "parked");
    server.get("/workers/end.php?by=schedule").text();
    assert_ne!(server.worker_id(), first);
    server.release_scripts();
    assert_eq!(parked.response().text(), format!("{first} collected destructed"));
}

#[test]
fn a_script_that_does_not_reach_its_loop_gives_503_and_is_retried_with_a_backoff() {
    for keys in ["", "env.QUIETLY = 1"] {
        let server = one_worker(&format!("env.BOOT = 'workers/boot-broken.php'\n{keys}"));
        assert_eq!(server.get("/hello.php").status, 503);
        let failures = server.await_lines(3, "message", "the worker script ended before its request loop");
        assert_eq!(
            failures[..3].iter().map(|line| line["retry_in"].as_str().unwrap()).collect::<Vec<_>>(),
            ["100ms", "200ms", "400ms"]
        );
        assert_eq!(server.log_lines("message", "the database is not there").is_empty(), !keys.is_empty());
        fs::create_dir_all(server.path("data")).unwrap();
        server.release_scripts();
        wait_until("the worker to start", || server.get("/hello.php").status == 200);
    }
}

#[test]
fn a_pool_grows_while_all_are_busy_and_shrinks_to_its_minimum() {
    let server = Tenant::worker().with("workers = '1:3'\nworker_max_fibers = 1\nphp_workers_idle_seconds = 1").serve();
    let parked: Vec<_> = (0..5).map(|_| server.request("/workers/park.php").begin()).collect();
    server.await_lines(3, "message", "parked");
    server.release_scripts();
    let instances: std::collections::HashSet<_> =
        parked.into_iter().map(|mut connection| connection.response().text()).collect();
    assert_eq!(instances.len(), 3);
    server.await_lines(2, "message", "the worker script went on after its loop");
    server.get("/hello.php").text();
    assert_eq!(
        (server.log_lines("event", "retired").len(), server.log_lines("event", "instance_started").len()),
        (2, 3)
    );
    assert!(server.log_lines("event", "recycled").is_empty());
}

#[test]
fn a_time_limit_covers_what_runs_after_the_handler() {
    let server = one_worker("limits.request_time = '500ms'\nenv.BOOT = 'workers/boot-teardown.php'");
    let first = server.worker_id();
    for place in ["session", "shutdown"] {
        assert_eq!(server.get(&format!("/workers/between.php?in={place}")).status, 504, "{place}");
        assert_eq!(server.worker_id(), first);
    }
    server.get("/workers/end.php?by=schedule").text();
    let lines = server.await_lines(3, "message", "Maximum execution time");
    assert_eq!(lines[2]["php_file"], "/app/workers/boot-teardown.php");
}

#[test]
fn a_session_lock_is_freed_when_its_holder_runs_out_of_time() {
    for tenant in [Tenant::worker().with("workers = 1"), Tenant::classic().with("workers = 3")] {
        let server = tenant.serve();
        let mut overrunning = server.request("/workers/locked-session.php?overrun").begin();
        server.await_line("message", "parked");
        let mut counts = in_parallel(2, |_| server.get("/workers/locked-session.php").text().parse::<u32>().unwrap());
        counts.sort_unstable();
        assert_eq!((overrunning.response().status, counts[1] - counts[0]), (504, 1));
    }
}

#[test]
fn a_fatal_error_frees_the_locks_of_its_request() {
    let server = one_worker("");
    let first = server.worker_id();
    assert_eq!(server.get("/workers/lock.php?fatal").status, 500);
    assert_eq!((server.get("/workers/lock.php").text(), server.worker_id()), ("locked".to_owned(), first));
}

#[test]
fn a_request_that_has_sent_nothing_for_a_minute_is_reported_and_left_alone() {
    let server = one_worker("limits.request_time = '5min'");
    let mut parked = server.request("/workers/park.php").header("X-Request-ID", "slow").begin();
    std::thread::sleep(std::time::Duration::from_secs(55));
    assert!(server.log_lines("event", "request_stuck").is_empty());
    assert_eq!(server.await_line("event", "request_stuck")["request_id"], "slow");
    server.release_scripts();
    parked.response().text();
}

#[test]
fn a_request_that_dies_inside_a_callback_leaves_the_application_intact() {
    let places =
        "getter serializer autoloader once generator destructor output-handler error-handler shutdown argument session";
    let places: Vec<_> = places.split(' ').collect();
    for (by, status) in [("fatal", 500), ("timeout", 504)] {
        in_parallel(places.len(), |index| {
            let server = one_worker("");
            let place = places[index];
            let failure = server.get(&format!("/workers/die-inside.php?in={place}&by={by}"));
            assert_eq!(failure.outcome(), (status, ""), "{by} in {place}");
            let next = server.get("/workers/die-inside.php");
            assert_eq!(next.outcome(), (200, r#"["whole","whole",true,"whole",0,true]"#), "{by} in {place}");
            assert!(server.log_lines("event", "instance_lost").is_empty(), "{by} in {place}");
        });
    }
}

#[test]
fn a_disconnect_does_not_stop_a_request_that_has_not_flushed() {
    let server = one_worker("");
    let connection = server.request("/workers/disconnected.php").begin();
    server.await_line("message", "parked");
    drop(connection);
    server.worker_id();
    server.release_scripts();
    server.await_line("message", "ran to its end");
}

#[test]
fn restoring_the_time_limit_restarts_it() {
    let server = one_worker("limits.request_time = '1h'\nini.max_execution_time = 1");
    assert_eq!(server.get("/workers/restore-limit.php").status, 504);
}

#[test]
fn the_memory_limit_is_enforced_again_after_it_was_exceeded() {
    let server = one_worker("ini.memory_limit = '16M'");
    let first = server.worker_id();
    assert_eq!(
        [100, 5, 100, 5].map(|size| server.get(&format!("/faults/allocate.php?limit=16M&megabytes={size}")).status),
        [500, 200, 500, 200]
    );
    assert_eq!(server.worker_id(), first);
}

#[test]
fn a_decorated_call_in_a_fiber_outlives_its_request() {
    let server = Tenant::worker().with("workers = 1").serve();
    let declarations = r"#[Attribute] class Slow implements OxPHP\Decorator\AttributeInterface {
            public $notes = '';
            function before($call): void { $this->notes .= Fiber::suspend(); }
            function after($call): void { $this->notes .= Fiber::suspend() . $call->getResult(); Kept::$values['notes'] = $this->notes; }
        }
        oxphp_register_decorator('Slow');
        (Kept::$values['fiber'] = new Fiber(#[Slow] fn () => Fiber::suspend()))->start();";
    server.run(declarations);
    for letter in ["a", "b"] {
        server.run(&format!("Kept::$values['fiber']->resume('{letter}');"));
    }
    assert_eq!(server.run("Kept::$values['fiber']->resume('c'); return Kept::$values['notes'];"), "acb");
}

#[test]
fn a_fatal_error_stays_a_500_when_a_shutdown_function_then_times_out() {
    for tenant in [Tenant::classic(), Tenant::worker()] {
        let server = tenant.with("limits.request_time = '500ms'").serve();
        let code = "register_shutdown_function(fn () => sleep(60)); fail();";
        assert_eq!(server.request("/evaluate.php").post("text/plain", code).send().status, 500);
        server.await_line("message", "Maximum execution time");
    }
}
