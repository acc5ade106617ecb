//! Which requests wait for an instance, for how long, and how connections are shared.

use super::{Pairs, assert_headers, classic_with, put};
use crate::support::client::Connection;
use crate::support::{Server, Tenant, at_once, eventually, h2};
use std::time::{Duration, Instant};

/// A server whose only instance is held until the sign.
fn occupied(keys: &str, variables: Pairs) -> (Server, Connection) {
    let server = classic_with(&format!("workers = 1\n{keys}"), variables);
    let held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    (server, held)
}

/// Sends a request with a body of this length, and leaves it time to join the queue.
fn queue(server: &Server, name: &str, length: usize) -> Connection {
    let request = server.request(&format!("/files/call.php?f=error_log&a[]=ran+{name}"));
    let connection = if length == 0 { request } else { request.post("text/plain", vec![0; length]) }.begin();
    std::thread::sleep(Duration::from_millis(200));
    connection
}

#[test]
fn with_no_wait_budget_a_full_queue_refuses_and_the_queued_have_no_deadline() {
    let (server, _held) = occupied("queue_capacity = 1\nqueue_wait_timeout_ms = 0", &[]);
    let mut queued = queue(&server, "first", 0);
    let refusal = server.get("/hello.php");
    assert_eq!(refusal.outcome(), (529, "529 Site is overloaded"));
    assert_headers(&refusal, &[("retry-after", "3")]);
    server.await_line("limit", "queue_capacity");
    server.give_sign();
    assert_eq!(queued.response().status, 200);
}

#[test]
fn the_waiting_set_is_limited_and_served_in_order() {
    let (server, _held) = occupied("queue_capacity = 1\nqueue_max_waiting = 2", &[]);
    let _waiting = ["a", "b", "c"].map(|name| queue(&server, name, 0));
    assert_eq!(server.get("/hello.php").status, 529);
    server.await_line("limit", "queue_max_waiting");
    server.give_sign();
    let order: Vec<_> = server.await_lines(3, "message", "ran ").iter().map(|line| line["message"].clone()).collect();
    assert_eq!(order, ["ran a", "ran b", "ran c"]);
}

#[test]
fn the_bodies_of_the_waiting_are_limited_and_a_request_with_none_is_not() {
    let (server, _held) = occupied("queue_capacity = 1\nqueue_max_waiting_bytes = 100", &[]);
    let [queued, parked, mut refused, bodiless] = [500, 100, 1, 0].map(|length| queue(&server, "", length));
    assert_eq!(refused.response().status, 529);
    server.await_line("limit", "queue_max_waiting_bytes");
    server.give_sign();
    assert_eq!([queued, parked, bodiless].map(|mut connection| connection.response().status), [200; 3]);
}

#[test]
fn one_deadline_covers_both_waits_and_not_the_run_and_an_expired_request_never_runs() {
    let (server, mut held) = occupied("queue_capacity = 1\nqueue_wait_timeout_ms = 1500", &[]);
    let start = Instant::now();
    let waiting = ["queued", "parked"].map(|name| queue(&server, name, 0));
    assert_eq!(waiting.map(|mut connection| connection.response().status), [529; 2]);
    assert!(start.elapsed() >= Duration::from_millis(1500));
    server.give_sign();
    assert_eq!([held.response().status, server.get("/hello.php").status], [200; 2]);
    assert!(server.lines("message", "ran ").is_empty());
}

#[test]
fn a_client_that_closes_frees_its_place_is_not_run_and_is_logged_as_499() {
    let (server, _held) = occupied("queue_capacity = 1\nqueue_max_waiting = 1", &[("ACCESS_LOG", "error")]);
    drop(["gone", "gone"].map(|name| queue(&server, name, 0)));
    assert!(server.await_lines(2, "path", "/files/call.php").iter().all(|line| line["status"] == 499));
    let mut next = queue(&server, "next", 0);
    server.give_sign();
    assert_eq!(next.response().status, 200);
    server.await_line("message", "ran next");
    assert!(server.lines("message", "ran gone").is_empty());
}

#[test]
fn overload_touches_neither_files_nor_readiness_nor_another_tenant() {
    let full = Tenant::classic().with("workers = 1\nqueue_capacity = 1\nqueue_wait_timeout_ms = 0");
    let server = Server::with_variables(&[full, Tenant::worker()], &[("INTERNAL_ADDR", "0")]);
    let _held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    let _queued = queue(&server, "", 0);
    put(&server, "a.txt", "a");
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
    let (server, _held) = occupied("queue_wait_timeout_ms = 20000", &[]);
    // It keeps the queue from being empty.
    let mut patient = queue(&server, "patient", 0);
    for _ in 0..16 {
        at_once(8, |_| drop(queue(&server, "gone", 0)));
    }
    let start = Instant::now();
    assert_eq!(server.get("/hello.php").status, 529);
    assert!(start.elapsed() < Duration::from_secs(10));
    server.give_sign();
    assert_eq!(patient.response().status, 200);

    eventually("a wait of two seconds to be allowed again", || {
        let _slow = server.request("/files/call.php?f=sleep&a[]=2").begin();
        std::thread::sleep(Duration::from_millis(100));
        let status = server.get("/hello.php").status;
        std::thread::sleep(Duration::from_millis(if status == 200 { 0 } else { 2500 }));
        (status == 200).then_some(())
    });
}

#[test]
fn with_max_connections_busy_accepting_stalls_but_for_the_internal_listener() {
    let hold = "<?php error_log('holding'); sleep(600);";
    let server = super::alone(&[("hold.php", hold)], &[("MAX_CONNECTIONS", "2"), ("INTERNAL_ADDR", "0")]);
    let open = [(); 2].map(|()| server.request("/hold.php").begin());
    server.await_lines(2, "message", "holding");
    let mut late = server.request("/style.css").begin();
    assert_eq!(server.await_line("event", "accept_stalled")["level"], "WARN");
    assert_eq!(server.internal("/health").json()["total_requests"], 2);
    drop(open);
    assert_eq!(late.response().status, 200);
    assert!(server.await_line("event", "accept_resumed")["duration_ms"].is_number());
    assert_eq!(server.lines("event", "accept_stalled").len(), 1);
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
    eventually("its share to come back", || (server.get("/hello.php").status == 200).then_some(()));
}

#[test]
fn an_http2_connection_that_no_tenant_has_taken_cannot_stay() {
    let server = classic_with("", &[("HEADER_TIMEOUT_SECONDS", "1"), ("WRITE_TIMEOUT_SECONDS", "600")]);
    let mut session = h2::Session::open(server.address);
    let no_window = h2::Frame::new(h2::SETTINGS, 0, 0, [0, 4, 0, 0, 0, 0]);
    let start = Instant::now();
    session.send(&[no_window, h2::Frame::get(1, "nobody", "/", &[])]).unwrap();
    session.0.await_close();
    assert!(start.elapsed() < Duration::from_secs(15));
}
