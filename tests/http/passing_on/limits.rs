//! A request that is passed on is held to the tenant's limits, and gives back what it has taken.

use super::{await_close, await_usage, mirror, passing_to, send, upstream};
use crate::support::{Tenant, mocks};
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

/// Never answers `/api/hold`, begins an endless event stream for `/api/events`, and answers anything else.
fn holding() -> std::net::SocketAddr {
    upstream(|path, stream| {
        match path {
            "/api/hold" => {}
            "/api/events" => send(stream, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n"),
            _ => return send(stream, "HTTP/1.1 204 No Content\r\n\r\n"),
        }
        await_close(stream);
    })
}

#[test]
fn a_body_over_the_limit_is_refused_whether_or_not_its_length_is_declared() {
    let server = passing_to(mocks::tcp(mirror), "limits.body = 1000");
    let post = |length| server.request("/api").post("text/plain", "a".repeat(length)).send().status;
    assert_eq!([post(1000), post(1001)], [200, 413]);
    let mut client = server.request("/api").method("POST").header("Transfer-Encoding", "chunked").begin();
    client.write_bytes(format!("3e9\r\n{}\r\n0\r\n\r\n", "a".repeat(1001)).as_bytes());
    assert_eq!(client.response().status, 413);
    server.await_lines(2, "limit", "limits.body");
}

#[test]
fn requests_share_concurrent_requests_with_php_but_event_streams_do_not() {
    let server = passing_to(holding(), "limits.concurrent_requests = 1");
    let mut events = server.request("/api/events").begin();
    assert_eq!((events.head().status, events.chunk().unwrap()), (200, b"data: 1\n\n".to_vec()));
    await_usage(&server, "websockets", 1);
    let held = server.request("/api/hold").begin();
    await_usage(&server, "concurrent_requests", 1);
    assert_eq!([server.get("/api").status, server.get("/hello.php").status], [529, 529]);
    drop((held, events));
    for limit in ["concurrent_requests", "connections", "websockets"] {
        await_usage(&server, limit, 0);
    }
    assert_eq!(server.get("/api").status, 204);
}

#[test]
fn requests_take_half_of_the_connections_and_the_rest_wait_their_turn() {
    let server = passing_to(holding(), "limits.connections = 4\nqueue_wait_timeout_ms = 60000");
    let mut held = Vec::from([(); 2].map(|()| server.request("/api/hold").begin()));
    await_usage(&server, "connections", 2);
    let mut waiting = server.request("/api").begin();
    await_usage(&server, "concurrent_requests", 3);
    assert_eq!(server.evaluate("return count(stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0));"), 2);
    held.pop();
    assert_eq!(waiting.response().status, 204);

    let server = passing_to(holding(), "limits.connections = 2\nqueue_wait_timeout_ms = 50");
    let _held = server.request("/api/hold").begin();
    await_usage(&server, "connections", 1);
    assert_eq!(server.get("/api").status, 529);
    server.await_line("limit", "limits.connections");
}

#[test]
fn an_upstream_that_stalls_runs_out_of_time_but_a_slow_upload_does_not() {
    let server = passing_to(holding(), "limits = { request_time = '1s', stream_time = '1s' }");
    let patient = passing_to(mocks::tcp(mirror), "limits.request_time = '1s'");
    let mut upload = patient.request("/api").method("POST").header("Content-Length", 4).begin();
    let mut events = server.request("/api/events").begin();
    assert_eq!(events.head().status, 200);
    assert!(events.rest_of_stream().is_err());
    assert_eq!(server.get("/api/hold").status, 504);
    server.await_line("limit", "limits.request_time");
    server.await_line("limit", "limits.stream_time");
    upload.write_bytes(b"late");
    assert!(upload.response().text().ends_with("late"));
}

#[test]
fn a_client_that_stalls_holds_back_its_upstream_and_an_upstream_its_client() {
    /// Writes until the other side has taken nothing for a second, and returns whether that has happened.
    fn is_held_back(stream: &mut std::net::TcpStream) -> bool {
        stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        let error = (0..1024).find_map(|_| stream.write_all(&[b'a'; 64 << 10]).err());
        error.is_some_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    }
    let (report, reports) = mpsc::channel();
    let stalling = upstream(move |path, stream| {
        if path == "/api/download" {
            send(stream, "HTTP/1.1 200 OK\r\n\r\n");
            report.send(is_held_back(stream.get_mut())).unwrap();
        }
        std::thread::sleep(Duration::from_secs(60));
    });
    let server = passing_to(stalling, "");
    let _download = server.request("/api/download").begin();
    let mut upload = server.request("/api/upload").method("PUT").header("Content-Length", 64 << 20).begin();
    assert!(is_held_back(upload.stream.get_mut()));
    assert!(reports.recv().unwrap());
}

#[test]
fn a_daemon_that_stalls_and_never_accepts_leaves_php_its_connections() {
    let keys = r#"daemons = [{ run = ['-r', '$s = stream_socket_server("tcp://[::1]:80"); echo "serving\n"; sleep(600);'] }]
        proxy = [{ paths = ['/api'], daemon = 80 }]
        limits = { connections = 4, websockets = 0, request_time = '1s' }"#;
    let server = Tenant::classic().with(keys).serve();
    server.await_line("message", "serving");
    let statuses = || crate::support::in_parallel(2, |_| server.get("/api").status);
    assert_eq!([statuses(), statuses(), statuses()], [[504, 504], [504, 504], [529, 529]]);
    server.await_line("message", "has not accepted or not closed");
    assert_eq!(server.evaluate("return count(stream_socket_pair(STREAM_PF_UNIX, STREAM_SOCK_STREAM, 0));"), 2);
}
