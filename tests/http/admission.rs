//! Admission control: which requests are queued for an instance, for how long, and how tenants share connections.

use super::{Pairs, assert_headers, classic_with, write_file};
use crate::support::client::Connection;
use crate::support::{Server, Tenant, h2, in_parallel, metrics, wait_until};
use std::time::{Duration, Instant};

/// Starts a server whose only instance is blocked until `release_scripts`.
fn busy_server(keys: &str, variables: Pairs) -> (Server, Connection) {
    let server = classic_with(&format!("workers = 1\n{keys}"), &[variables, &[("INTERNAL_ADDR", "0")]].concat());
    let held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    (server, held)
}

/// Sends a request with a body of this length.
fn send(server: &Server, name: &str, length: usize) -> Connection {
    let request = server.request(&format!("/files/call.php?f=error_log&a[]=ran+{name}"));
    if length == 0 { request } else { request.post("text/plain", vec![0; length]) }.begin()
}

/// Like `send`, and returns once the request waits for an instance.
fn queue(server: &Server, name: &str, length: usize) -> Connection {
    let pending = || metrics::current(server, "oxphp_pending_requests tenant=\"classic\"");
    let before = pending();
    let connection = send(server, name, length);
    wait_until("the request to be queued", || pending() > before);
    connection
}

#[test]
fn with_no_wait_budget_a_full_queue_refuses_and_the_queued_have_no_deadline() {
    let (server, _held) = busy_server("queue_capacity = 1\nqueue_wait_timeout_ms = 0", &[]);
    let mut queued = queue(&server, "first", 0);
    let refusal = server.get("/hello.php");
    assert_eq!(refusal.outcome(), (529, "529 Site is overloaded"));
    assert_headers(&refusal, &[("retry-after", "3")]);
    server.await_line("limit", "queue_capacity");
    server.release_scripts();
    assert_eq!(queued.response().status, 200);
}

#[test]
fn the_waiting_set_is_limited_and_served_in_order() {
    let (server, _held) = busy_server("queue_capacity = 1\nqueue_max_waiting = 2", &[]);
    let _waiting = ["a", "b", "c"].map(|name| queue(&server, name, 0));
    assert_eq!(server.get("/hello.php").status, 529);
    server.await_line("limit", "queue_max_waiting");
    server.release_scripts();
    let order: Vec<_> = server.await_lines(3, "message", "ran ").iter().map(|line| line["message"].clone()).collect();
    assert_eq!(order, ["ran a", "ran b", "ran c"]);
}

#[test]
fn waiting_bodies_are_limited_in_size_and_a_request_without_one_is_not() {
    let (server, _held) = busy_server("queue_capacity = 1\nqueue_max_waiting_bytes = 100", &[]);
    let [queued, parked] = [500, 100].map(|length| queue(&server, "", length));
    assert_eq!(send(&server, "", 1).response().status, 529);
    let bodiless = queue(&server, "", 0);
    server.await_line("limit", "queue_max_waiting_bytes");
    server.release_scripts();
    assert_eq!([queued, parked, bodiless].map(|mut connection| connection.response().status), [200; 3]);
}

#[test]
fn one_deadline_covers_both_queues_but_not_execution_and_an_expired_request_never_runs() {
    let (server, mut held) = busy_server("queue_capacity = 1\nqueue_wait_timeout_ms = 1500", &[]);
    let start = Instant::now();
    let waiting = ["queued", "parked"].map(|name| send(&server, name, 0));
    assert_eq!(waiting.map(|mut connection| connection.response().status), [529; 2]);
    assert!(start.elapsed() >= Duration::from_millis(1500));
    server.release_scripts();
    assert_eq!([held.response().status, server.get("/hello.php").status], [200; 2]);
    assert!(server.log_lines("message", "ran ").is_empty());
}

#[test]
fn a_client_that_disconnects_frees_its_slot_is_not_run_and_is_logged_as_499() {
    let (server, _held) = busy_server("queue_capacity = 1\nqueue_max_waiting = 1", &[("ACCESS_LOG", "error")]);
    drop(["gone", "gone"].map(|name| queue(&server, name, 0)));
    assert!(server.await_lines(2, "path", "/files/call.php").iter().all(|line| line["status"] == 499));
    wait_until("their slots to be free", || metrics::current(&server, "oxphp_pending_requests") == Some(1.0));
    let mut next = queue(&server, "next", 0);
    server.release_scripts();
    assert_eq!(next.response().status, 200);
    server.await_line("message", "ran next");
    assert!(server.log_lines("message", "ran gone").is_empty());
}

#[test]
fn overload_affects_neither_static_files_nor_readiness_nor_another_tenant() {
    let full = Tenant::classic().with("workers = 1\nqueue_capacity = 1\nqueue_wait_timeout_ms = 0");
    let server = Server::with_variables(&[full, Tenant::worker()], &[("INTERNAL_ADDR", "0")]);
    let _held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    let _queued = queue(&server, "", 0);
    write_file(&server, "a.txt", "a");
    let answers = [
        server.get("/hello.php"),
        server.get("/a.txt"),
        server.internal("/readyz"),
        server.request_to("worker", "/hello.php").send(),
    ];
    assert_eq!(answers.map(|response| response.status), [529, 200, 200, 200]);
}

#[test]
fn the_wait_budget_shrinks_while_clients_give_up_and_grows_back() {
    let (server, _held) = busy_server("queue_wait_timeout_ms = 20000", &[]);
    // This request keeps the queue from ever being empty.
    let mut patient = queue(&server, "patient", 0);
    for _ in 0..16 {
        let _impatient = in_parallel(8, |_| send(&server, "gone", 0));
        std::thread::sleep(Duration::from_millis(200));
    }
    let start = Instant::now();
    assert_eq!(server.get("/hello.php").status, 529);
    assert!(start.elapsed() < Duration::from_secs(10));
    server.release_scripts();
    assert_eq!(patient.response().status, 200);

    wait_until("a wait of two seconds to be allowed again", || {
        let _slow = server.request("/files/call.php?f=sleep&a[]=2").begin();
        std::thread::sleep(Duration::from_millis(100));
        let status = server.get("/hello.php").status;
        std::thread::sleep(Duration::from_millis(if status == 200 { 0 } else { 2500 }));
        status == 200
    });
}

#[test]
fn at_max_connections_accepting_pauses_except_on_the_internal_listener() {
    let hold = "<?php error_log('holding'); sleep(600);";
    let server = super::without_manifest(&[("hold.php", hold)], &[("MAX_CONNECTIONS", "2"), ("INTERNAL_ADDR", "0")]);
    let open = [(); 2].map(|()| server.request("/hold.php").begin());
    server.await_lines(2, "message", "holding");
    let mut late = server.request("/style.css").begin();
    assert_eq!(server.await_line("event", "accept_stalled")["level"], "WARN");
    assert_eq!(server.internal("/health").json()["total_requests"], 2);
    drop(open);
    assert_eq!(late.response().status, 200);
    assert!(server.await_line("event", "accept_resumed")["duration_ms"].is_number());
    assert_eq!(server.log_lines("event", "accept_stalled").len(), 1);
}

#[test]
fn no_tenant_can_use_up_the_connections_of_the_others() {
    let tenants = [Tenant::worker().with("workers = 1"), Tenant::classic()];
    let server = Server::with_variables(&tenants, &[("MAX_CONNECTIONS", "20")]);
    let open: Vec<_> = (0..16).map(|_| server.request("/workers/park.php").begin()).collect();
    server.await_lines(16, "message", "parked");
    assert_eq!(server.get("/hello.php").status, 529);
    server.await_line("limit", "max_connections");
    assert_eq!(server.request_to("classic", "/hello.php").send().text(), "hello");
    drop(open);
    wait_until("its connections to be released", || server.get("/hello.php").status == 200);
}

#[test]
fn an_http2_connection_that_reaches_no_tenant_is_timed_out() {
    let server = classic_with("", &[("HEADER_TIMEOUT_SECONDS", "1"), ("WRITE_TIMEOUT_SECONDS", "600")]);
    let mut session = h2::Session::open(server.address);
    let no_window = h2::Frame::new(h2::SETTINGS, 0, 0, [0, 4, 0, 0, 0, 0]);
    let start = Instant::now();
    session.send(&[no_window, h2::Frame::get(1, "nobody", "/", &[])]).unwrap();
    session.0.await_close();
    assert!(start.elapsed() < Duration::from_secs(15));
}
