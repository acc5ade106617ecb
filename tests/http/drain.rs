//! Graceful shutdown: what happens to connections and requests while the server drains.

use super::{assert_headers, classic, classic_with};
use crate::support::client::Connection;
use crate::support::h2::{self, Frame, Session};
use crate::support::{Server, Tenant};

#[test]
fn while_draining_readiness_fails_idle_connections_close_new_ones_wait_and_running_requests_finish() {
    let mut server = classic_with("", &[("INTERNAL_ADDR", "0"), ("HEADER_TIMEOUT_SECONDS", "600")]);
    let mut held = server.request("/faults/hold.php").begin();
    let mut idle = server.request("/hello.php").begin();
    let mut session = Session::open(server.address);
    session.send(&[Frame::get(1, "classic", "/faults/hold.php", &[])]).unwrap();
    idle.response();
    server.await_lines(2, "message", "holding");

    server.process.signal(rustix::process::Signal::INT);
    server.await_line("message", "Draining in-flight connections");
    assert_eq!([server.internal("/readyz").status, server.internal("/healthz").status], [503, 200]);
    let mut late = server.request("/hello.php").begin();
    idle.await_close();
    session.await_frame(h2::GO_AWAY);
    let ping = session.await_frame(h2::PING);
    session.send(&[Frame { flags: 1, ..ping }]).unwrap();
    server.release_scripts();
    assert_headers(&held.response(), &[("content-length", "1"), ("connection", "close")]);
    assert_eq!(session.await_frame(h2::DATA).payload, b"0");
    assert!(server.process.wait().success() && late.await_close().is_empty());
}

#[test]
fn a_connection_that_has_sent_nothing_does_not_delay_shutdown() {
    let mut server = classic_with("", &[("HEADER_TIMEOUT_SECONDS", "600"), ("DRAIN_TIMEOUT_SECONDS", "600")]);
    let _silent = Connection::open(server.address);
    server.process.terminate();
    assert!(server.process.wait().success());
}

#[test]
fn an_event_stream_is_aborted_and_runs_its_shutdown_functions_but_not_finally() {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::frankenphp()] {
        let mut server = Server::with_variables(&[tenant], &[("DRAIN_TIMEOUT_SECONDS", "600")]);
        let mut stream = server.request("/sapi/endless.php?stream").begin();
        stream.head();
        server.process.terminate();
        assert!(stream.rest_of_stream().is_err());
        assert!(server.process.wait().success());
        server.await_line("message", "Server stopped");
        assert_eq!(["shutdown function", "finally"].map(|text| server.log_lines("message", text).len()), [1, 0]);
    }
}

#[test]
fn work_after_an_early_response_gets_the_drain_window() {
    let mut server = classic("");
    assert_eq!(server.get("/sapi/finish.php").text(), "early");
    server.process.terminate();
    server.await_line("message", "All connections drained");
    std::thread::sleep(std::time::Duration::from_secs(1));
    server.release_scripts();
    server.await_line("message", "after the response");
    assert!(server.process.wait().success());
}

#[test]
fn at_the_deadline_running_requests_are_cancelled_and_queued_ones_refused() {
    for tenant in [Tenant::classic(), Tenant::worker()] {
        let mut server = Server::with_variables(&[tenant.with("workers = 2")], &[("DRAIN_TIMEOUT_SECONDS", "1")]);
        let running = ["", "?retry=9"].map(|query| server.request(&format!("/sapi/endless.php{query}")).begin());
        server.await_lines(2, "message", "waiting");
        let waiting = server.request("/hello.php").begin();
        server.process.terminate();
        for (mut connection, retry) in running.into_iter().chain([waiting]).zip(["5", "9", "5"]) {
            let response = connection.response();
            assert_eq!((response.status, response.header("retry-after")), (503, Some(retry)));
        }
        assert!(server.process.wait().success());
        server.await_lines(2, "message", "Request cancelled (shutdown)");
        server.await_lines(2, "message", "shutdown function");
    }
}
