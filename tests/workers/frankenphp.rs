//! Where `frankenphp_handle_request()` differs from `oxphp_worker()`.

use crate::support::{Server, Tenant};
use serde_json::json;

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

const FATAL: &str = "register_shutdown_function(fn () => print(', then own')); @trigger_error('fatal', E_USER_ERROR);";

#[test]
fn the_boots_shutdown_function_sees_a_fatal_error_and_answers_the_client() {
    for tenant in [Tenant::frankenphp(), Tenant::frankenphp_snapshot()] {
        let server = tenant.with("workers = 1\nenv.BOOT = 'frankenphp/reporter.php'").serve();
        for (code, expected) in
            [("return null;", (200, "null")), (FATAL, (500, "fatal, then own")), ("exit;", (200, "no error"))]
        {
            assert_eq!(server.request("/evaluate.php").post("text/plain", code).send().outcome(), expected);
        }
    }
}

#[test]
fn so_does_that_of_a_framework_that_boots_in_the_first_request() {
    let server = one_worker("");
    let run = |code| server.request("/evaluate.php").post("text/plain", code).send();
    let boot = "require 'frankenphp/reporter.php'; register_shutdown_function(fn () => print(', first'));";
    assert_eq!(run(boot).text(), "null, first");
    assert_eq!(run(FATAL).outcome(), (500, "fatal, then own"));
}

#[test]
fn the_script_keeps_a_requests_superglobals_until_the_next_request() {
    for tenant in [Tenant::frankenphp(), Tenant::frankenphp_snapshot()] {
        let server = tenant.with("workers = 1").serve();
        let code = "$GLOBALS['afterwards'] = fn () => error_log(json_encode([$_SERVER['QUERY_STRING'], $_GET, isset($_SESSION)]));
            session_start(); return $_GET;";
        for name in ["a", "b"] {
            let answer = server.request(&format!("/evaluate.php?{name}=1")).post("text/plain", code).send();
            assert_eq!(answer.json(), json!({ name: "1" }));
            server.await_line("message", &json!([format!("{name}=1"), { name: "1" }, false]).to_string());
        }
    }
}

#[test]
fn frankenphps_header_and_log_functions_work() {
    for server in [one_worker(""), Tenant::classic().serve()] {
        let code = "header('Link:  </a.css>'); headers_send(103); $was_sent = headers_sent(); headers_send(201);
            frankenphp_log('plain'); frankenphp_log('low', FRANKENPHP_LOG_LEVEL_WARN + 1, ['disk' => '/a']);
            return [$was_sent, headers_sent(), frankenphp_response_headers()['Link'], frankenphp_request_headers()['X-A'],
                apache_response_headers() === frankenphp_response_headers()];";
        let response = server.request("/evaluate.php").header("x-a", 1).post("text/plain", code).send();
        assert_eq!(response.outcome(), (201, r#"[false,true,"<\/a.css>","1",true]"#));
        assert_eq!(response.header("link"), Some("</a.css>"));
        assert_eq!(server.await_line("message", "plain")["level"], "INFO");
        assert_eq!(server.await_line("message", r#"low {"disk":"/a"}"#)["level"], "WARN");
    }
}
