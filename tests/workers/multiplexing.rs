//! Many concurrent requests on one worker.

use crate::support::services::keys_for;
use crate::support::{Server, Tenant, in_parallel, mocks, raise_descriptor_limit, wait_until};
use std::time::Duration;

fn one_worker(keys: &str) -> Server {
    Tenant::worker().with("workers = 1\nlimits.log_rate = 100000").with(keys).serve()
}

#[test]
fn runtime_hooks_decide_which_waits_let_another_request_run() {
    let silent = mocks::tcp(|_connection| std::thread::sleep(Duration::from_secs(5)));
    let waits = ["oxphp", "sleep", "fiber", "read", "select", "pair", "write", "curl"];
    for (hooks, overlapping) in [
        ("[]", &["oxphp"][..]),
        ("['sleep']", &["oxphp", "sleep", "fiber"]),
        ("['streams']", &["oxphp", "read", "select"]),
        ("'all'", &waits),
    ] {
        let server = one_worker(&format!("runtime_hooks = {hooks}\n{}", keys_for(silent)));
        let overlaps = |wait| {
            let mut waiting = server.request(&format!("/workers/overlap.php?in={wait}")).begin();
            std::thread::scope(|scope| {
                let answer = scope.spawn(move || waiting.response().text());
                while !answer.is_finished() {
                    server.get("/workers/visit.php").text();
                    std::thread::sleep(Duration::from_millis(5));
                }
                answer.join().unwrap() == "overlapped"
            })
        };
        for wait in waits {
            if overlapping.contains(&wait) {
                // On a busy machine, every visit can miss the wait.
                wait_until(&format!("a visit during {wait} with {hooks}"), || overlaps(wait));
            } else {
                assert!(!overlaps(wait), "{wait} with {hooks}");
            }
        }
    }
}

#[test]
fn a_worker_takes_as_many_requests_as_its_setting_says() {
    for (keys, concurrency, requests) in [("", 1024, 1100), ("worker_max_fibers = 3", 3, 10)] {
        let server = one_worker(&format!(
            "limits.concurrent_requests = 2000\nqueue_capacity = 2000\nqueue_wait_timeout_ms = 0\n{keys}"
        ));
        raise_descriptor_limit();
        let connections: Vec<_> =
            (0..requests).map(|_| server.request(&format!("/workers/barrier.php?of={concurrency}")).begin()).collect();
        for mut connection in connections {
            assert_eq!(connection.response().text(), concurrency.to_string());
        }
    }
}

#[test]
fn requests_for_one_session_take_turns_and_lose_no_update() {
    let server = one_worker("");
    let mut counts = in_parallel(20, |_| server.get("/workers/session-count.php").text().parse::<usize>().unwrap());
    counts.sort_unstable();
    assert_eq!(counts, (1..=20).collect::<Vec<_>>());
}

#[test]
fn after_a_fatal_error_the_others_destructors_and_cycle_collection_still_run() {
    let server = one_worker("");
    let instance = server.worker_id();
    let mut parked = server.request("/workers/park.php").begin();
    server.await_line("message", "parked");
    for failing in
        ["workers/end.php?by=fatal", "workers/end.php?by=timeout", "faults/allocate.php?megabytes=100&limit=16M"]
    {
        assert!(server.get(&format!("/{failing}")).status >= 500);
    }
    server.release_scripts();
    assert_eq!(parked.response().text(), format!("{instance} collected destructed"));
}

#[test]
fn a_trap_answers_the_workers_other_requests_with_503() {
    let server = one_worker("");
    let mut parked = server.request("/workers/park.php").begin();
    server.await_line("message", "parked");
    assert_eq!((server.get("/faults/trap.php").status, parked.response().status), (500, 503));
}

#[test]
fn no_request_ever_sees_anothers_state() {
    const CLIENTS: usize = 40;
    const EACH: usize = 25;
    const ENDS: [(&str, u16); 8] = [
        ("return", 200),
        ("exit", 200),
        ("exception", 500),
        ("fatal", 500),
        ("fiber-fatal", 500),
        ("timeout", 504),
        ("spin", 504),
        ("disconnect", 0),
    ];
    let server = one_worker("runtime_hooks = 'all'");
    in_parallel(CLIENTS, |client| {
        let mut random = fastrand::Rng::with_seed(client as u64);
        for n in (0..EACH).map(|index| client * EACH + index) {
            let (end, status) = ENDS[if random.bool() { 0 } else { random.usize(..ENDS.len()) }];
            let pauses: String =
                (0..random.usize(1..6)).map(|_| random.choice(['s', 'f', 'm', 'd']).unwrap()).collect();
            let request = server.request(&format!("/workers/stress.php?n={n}&end={end}&pauses={pauses}"));
            let mut connection =
                request.header("Cookie", format!("n={n}")).header("X-N", n).form(&format!("n={n}")).begin();
            if end == "disconnect" {
                assert_eq!(connection.head().header_values("x-number"), [n.to_string()]);
                continue;
            }
            let response = connection.response();
            assert_eq!(response.outcome(), (status, &*format!("output {n}")), "{end}");
            assert_eq!(response.header_values("x-number"), [n.to_string()]);
        }
    });
    server.await_lines(CLIENTS * EACH, "message", "checked");
    assert_eq!(server.log_lines("message", "crossed"), [(); 0].map(|()| serde_json::Value::Null));
    assert!(server.log_lines("event", "instance_lost").is_empty());
}

#[test]
fn revolts_event_loop_runs_inside_requests() {
    let revolt = std::env::var("REVOLT").expect("tests/run fetches Revolt, and names its folder in REVOLT");
    let server = one_worker(&format!("runtime_hooks = 'all'\nmounts = [{{ host = '{revolt}', guest = '/revolt' }}]"));
    in_parallel(10, |n| assert_eq!(server.get(&format!("/workers/revolt.php?n=n{n}")).text(), format!("n{n} ran")));
    for n in 0..3 {
        assert_eq!(server.get(&format!("/workers/revolt.php?global&n=n{n}")).text(), format!("n{n} ran"));
    }
}

#[test]
fn requests_that_wait_inside_the_compiler_or_a_regular_expression_keep_their_own_results() {
    let server = one_worker("");
    in_parallel(9, |n| {
        assert_eq!(server.get(&format!("/workers/compile.php?n={n}")).text(), n.to_string());
        assert_eq!(server.get(&format!("/workers/replace.php?n={n}")).text(), format!("2 {} 4", n + 1));
    });
}

#[test]
fn a_stream_ends_when_its_client_disconnects_even_if_other_requests_run_in_between() {
    let server = one_worker("limits.request_time = '1h'");
    let mut parked = server.request("/workers/park.php").begin();
    let mut events = server.request("/workers/events.php").begin();
    events.head();
    drop(events);
    server.await_line("message", "the events ended");
    server.release_scripts();
    parked.response().text();
}

#[test]
fn closing_a_file_ends_the_request_that_waits_to_lock_it() {
    let server = one_worker("runtime_hooks = 'all'");
    server.get("/workers/shared-lock.php?do=hold").text();
    let mut waiting = server.request("/workers/shared-lock.php?do=wait").begin();
    server.await_line("message", "parked");
    server.get("/workers/shared-lock.php?do=close").text();
    assert_eq!(waiting.response().outcome(), (500, ""));
}
