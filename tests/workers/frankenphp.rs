//! Where `frankenphp_handle_request()` differs from `oxphp_worker()`.

use crate::support::{Server, Tenant};

fn one_worker(keys: &str) -> Server {
    Tenant::frankenphp().with("workers = 1").with(keys).serve()
}

#[test]
fn exit_restarts_the_script() {
    let server = one_worker("");
    assert_eq!(
        ["?exit", "?exit", "", ""].map(|query| server.get(&format!("/frankenphp/count.php{query}")).text()),
        ["1", "1", "1", "2"]
    );
}

#[test]
fn settings_persist_between_requests() {
    let server = one_worker("");
    server.get("/frankenphp/save-path.php?configure").text();
    let answer = server.get("/frankenphp/save-path.php").text();
    let (session, zone) = answer.split_once(' ').unwrap();
    assert!(server.path(&format!("data/sess_{session}")).exists() && zone == "Asia/Tokyo", "{answer}");
}

#[test]
fn the_response_is_sent_when_the_call_returns_and_the_next_request_waits() {
    let server = one_worker("runtime_hooks = 'all'");
    assert_eq!(server.get("/frankenphp/afterwards.php").text(), "answered");
    let mut next = server.request("/faults/exception.php").begin();
    std::thread::sleep(std::time::Duration::from_millis(200));
    assert!(server.log_lines("event", "php_fatal_error").is_empty());
    server.release_scripts();
    assert_eq!(next.response().status, 500);
    server.await_line("message", "the script went on");
}

#[test]
fn work_after_the_call_is_held_to_the_requests_time_limit() {
    let server = one_worker("limits.request_time = '500ms'");
    assert_eq!(server.get("/workers/between.php?in=script").text(), "handled");
    server.await_line("message", "Maximum execution time");
    assert_eq!(server.get("/hello.php").text(), "hello");
}

#[test]
fn a_script_that_leaves_its_loop_is_started_again() {
    let server = Tenant::new("site", "site").with("mode = 'worker'\nentry = 'limited.php'\nworkers = 1").serve();
    assert_eq!([(); 5].map(|()| server.get("/frankenphp/count.php").text()), ["1", "2", "1", "2", "1"]);
}
