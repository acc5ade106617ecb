//! Abusive clients: slow, oversized or malformed requests, and floods. Other clients must not notice them.

use super::{classic_with, write_file};
use crate::support::client::Connection;
use crate::support::h2::{self, Frame, Session};
use crate::support::{Server, eventually, in_parallel, wait_until};
use std::io::Write;
use std::time::Duration;

/// Runs `abuse`, and asserts that another client is served throughout and that the process grows by less than 64 MiB.
fn with_concurrent_client(keys: &str, abuse: impl Fn(&Server) + Sync) {
    let timeouts = ["HEADER_TIMEOUT_SECONDS", "BODY_TIMEOUT_SECONDS", "WRITE_TIMEOUT_SECONDS"].map(|name| (name, "2"));
    let server = classic_with(keys, &[&timeouts[..], &[("INTERNAL_ADDR", "0")]].concat());
    assert_eq!(server.get("/hello.php").text(), "hello");
    let before = server.process.reset_peak_rss();
    std::thread::scope(|scope| {
        let abuser = scope.spawn(|| abuse(&server));
        while !abuser.is_finished() {
            assert_eq!(server.get("/hello.php").text(), "hello");
            std::thread::sleep(Duration::from_millis(20));
        }
    });
    assert!(server.process.status_kib("VmHWM").saturating_sub(before) < 64 << 10);
}

fn trickle_until_closed(mut connection: Connection) {
    eventually("the server to close the connection", || {
        std::thread::sleep(Duration::from_millis(100));
        connection.stream.get_mut().write_all(b"a").err()
    });
}

#[test]
fn slow_headers_are_timed_out_also_after_a_request() {
    with_concurrent_client("", |server| {
        in_parallel(100, |number| {
            let mut connection = Connection::open(server.address);
            if number % 2 == 0 {
                connection.write(&server.request("/.env"));
                connection.response();
            }
            connection.write_bytes(b"GET / HTTP/1.1\r\nX-Slow: ");
            trickle_until_closed(connection);
        });
        server.await_line("limit", "header_timeout_seconds");
    });
}

#[test]
fn slow_bodies_are_timed_out() {
    with_concurrent_client("workers = 1", |server| {
        let request = server.request("/sapi/store-body.php").method("PUT").header("Content-Length", 100_000);
        in_parallel(100, |_| trickle_until_closed(request.begin()));
        assert_eq!(request.send().status, 408);
        assert!(!server.path("data/stored").exists());
        server.await_line("limit", "body_timeout_seconds");
    });
}

#[test]
fn unread_responses_are_timed_out_in_both_protocols() {
    with_concurrent_client("workers = 2", |server| {
        write_file(server, "large.bin", vec![0; 30 << 20]);
        let paths = ["/large.bin"; 20].into_iter().chain(["/sapi/headers.php?length=6000000"; 2]);
        let _open: Vec<_> = paths
            .map(|path| {
                let mut session = Session::open(server.address);
                let streams = if path.ends_with(".bin") { 5 } else { 1 };
                session
                    .send(&(0..streams).map(|n| Frame::get(2 * n + 1, "classic", path, &[])).collect::<Vec<_>>())
                    .unwrap();
                (server.request(path).begin(), session)
            })
            .collect();
        server.await_line("limit", "write_timeout_seconds");
        wait_until("all to be dropped", || server.internal("/health").json()["active_connections"] == 0);
    });
}

#[test]
fn oversized_headers_are_refused_in_both_protocols() {
    with_concurrent_client("", |server| {
        let many = (0..200).fold(server.request("/hello.php"), |request, _| request.header("X-Many", 1));
        for request in [many, server.request("/hello.php").header("X-Large", "a".repeat(70_000))] {
            assert_eq!(request.send().status, 431);
        }
        let mut session = Session::open(server.address);
        session.send(&[Frame { flags: h2::END_STREAM, ..Frame::get(1, "classic", "/hello.php", &[]) }]).unwrap();
        let more = [Frame::new(h2::CONTINUATION, 0, 1, h2::fields(&[("x-large", &"a".repeat(16_000))]))];
        assert!((0..10_000).any(|_| session.send(&more).is_err()));
    });
}

#[test]
fn conflicting_lengths_are_refused_and_smuggle_no_request() {
    with_concurrent_client("", |server| {
        let smuggled = "GET /sapi/store-body.php HTTP/1.1\r\nHost: classic\r\n\r\n";
        for framing in [
            "Content-Length: 5\r\nContent-Length: 6",
            "Content-Length: +5",
            "Content-Length: 5, 6",
            "Transfer-Encoding: chunked, identity",
            "Transfer-Encoding : chunked",
            "Content-Length: 60\r\nTransfer-Encoding: chunked",
            "Transfer-Encoding: chunked\r\nContent-Length: 60",
        ] {
            let mut connection = Connection::open(server.address);
            connection.write_bytes(
                format!("POST /hello.php HTTP/1.1\r\nHost: classic\r\n{framing}\r\n\r\n0\r\n\r\n{smuggled}").as_bytes(),
            );
            // With both headers, the chunked encoding wins, and the connection is closed after the response.
            let has_both = framing.contains("60");
            assert_eq!(connection.response().status, if has_both { 200 } else { 400 }, "{framing}");
            assert!(connection.await_close().is_empty(), "{framing}");
        }
        assert!(!server.path("data/stored").exists());
    });
}

#[test]
fn a_flood_of_http2_resets_ends_its_connection() {
    with_concurrent_client("", |server| {
        in_parallel(4, |_| {
            let mut session = Session::open(server.address);
            let burst = |first: u32| {
                (first..first + 100)
                    .step_by(2)
                    .flat_map(|id| [Frame::get(id, "classic", "/hello.php", &[]), Frame::cancel(id)])
            };
            assert!((1..10_000_000).step_by(100).any(|first| session.send(&burst(first).collect::<Vec<_>>()).is_err()));
        });
    });
}
