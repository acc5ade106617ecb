//! HTTP/1.1 and HTTP/2 without TLS, and the headers that every response has.

use super::{assert_headers, classic, classic_with};
use crate::support::client::Connection;
use crate::support::h2::{self, Frame, Session};
use crate::support::process::output_of;
use crate::support::tls::curl;
use std::collections::HashMap;
use std::time::{Duration, Instant, UNIX_EPOCH};

#[test]
fn http2_shares_the_port_by_prior_knowledge_and_not_by_upgrade() {
    let server = classic("");
    for (option, version) in [("--http2-prior-knowledge", "HTTP/2"), ("--http2", "HTTP/1.1"), ("--http1.0", "HTTP/1.0")]
    {
        let seen = output_of(curl(server.address, "http://classic/sapi/describe.php").args([option, "--data", "a=1"]));
        let seen: serde_json::Value = serde_json::from_str(&seen).unwrap();
        assert_eq!(
            [&seen["server"]["SERVER_PROTOCOL"], &seen["server"]["HTTP_HOST"], &seen["post"]["a"]],
            [version, "classic", "1"]
        );
    }
}

#[test]
fn http2_announces_its_windows_and_limits() {
    let server = classic_with("", &[("H2_MAX_CONCURRENT_STREAMS", "7"), ("H2_MAX_HEADER_LIST_BYTES", "5000")]);
    let mut session = Session::open(server.address);
    let frame = session.await_frame(h2::SETTINGS);
    let settings: HashMap<_, _> =
        (0..frame.payload.len()).step_by(6).map(|at| (frame.payload[at + 1], frame.number_at(at + 2))).collect();
    assert_eq!([3, 4, 6].map(|key| settings[&key]), [7, 4 << 20, 5000]);
    assert_eq!(session.await_frame(h2::WINDOW_UPDATE).number_at(0) + 65535, 8 << 20);
}

#[test]
fn a_stream_over_the_limit_is_refused() {
    const REFUSED_STREAM: u32 = 7;
    let server = classic_with("", &[("H2_MAX_CONCURRENT_STREAMS", "1")]);
    let mut session = Session::open(server.address);
    session.send(&[1, 3].map(|stream| Frame::get(stream, "classic", "/faults/hold.php", &[]))).unwrap();
    let reset = session.await_frame(h2::RESET);
    assert_eq!((reset.stream, reset.number_at(0)), (3, REFUSED_STREAM));
    server.release_scripts();
    assert_eq!(session.await_frame(h2::DATA).payload, b"0");
}

#[test]
fn an_http2_client_that_ignores_pings_is_dropped() {
    let server = classic_with("", &[("H2_KEEPALIVE_INTERVAL_SECS", "1"), ("H2_KEEPALIVE_TIMEOUT_SECS", "1")]);
    let mut session = Session::open(server.address);
    let start = Instant::now();
    session.send(&[Frame::get(1, "classic", "/faults/hold.php", &[])]).unwrap();
    session.await_frame(h2::PING);
    session.0.await_close();
    assert!(start.elapsed() < Duration::from_secs(10));
}

#[test]
fn a_host_that_contradicts_the_authority_is_refused() {
    let server = classic("");
    let mut session = Session::open(server.address);
    session.send(&[Frame::get(1, "classic", "/hello.php", &[("host", "other")])]).unwrap();
    assert_eq!(session.await_frame(h2::DATA).payload, b"400 Bad Request");
}

#[test]
fn connect_and_malformed_targets_are_refused() {
    let server = classic("");
    assert_eq!(server.request("classic:80").method("CONNECT").send().status, 501);
    assert_eq!(server.get("/a b").status, 400);
    assert_eq!(server.get(&"/a".repeat(5000)).status, 414);
}

#[test]
fn each_method_with_a_body_has_it_read() {
    let server = classic("");
    for method in ["POST", "PUT", "PATCH", "DELETE", "QUERY"] {
        assert_eq!(
            server.request("/sapi/echo-body.php").post("text/plain", "sent").method(method).send().text(),
            "sent"
        );
    }
}

#[test]
fn a_query_needs_a_type_and_has_a_limit_of_its_own() {
    let server = classic_with("", &[("MAX_QUERY_BODY", "10")]);
    let status =
        |length, method| server.request("/hello.php").post("text/plain", vec![0; length]).method(method).send().status;
    assert_eq!([status(10, "QUERY"), status(11, "QUERY"), status(11, "POST")], [200, 413, 200]);
    assert_eq!(server.request("/hello.php").method("QUERY").send().status, 400);
}

#[test]
fn responses_name_the_server_and_the_date_and_errors_are_plain_text() {
    let server = classic("");
    for response in [server.get("/hello.php"), server.get("/.env"), server.request_to("nobody", "/").send()] {
        assert_headers(&response, &[("server", "kraal")]);
        assert!(response.header("date").unwrap().ends_with(" GMT") && response.header("x-request-id").is_some());
    }
    assert_headers(&server.get("/.env"), &[("content-type", "text/plain; charset=utf-8")]);
}

#[test]
fn a_valid_request_id_is_kept_and_an_invalid_one_is_replaced() {
    let server = classic("");
    let id = |given: &str| {
        server.request("/hello.php").header("X-Request-ID", given).send().header("x-request-id").unwrap().to_owned()
    };
    for given in ["a", "Az09._-", &"x".repeat(64)] {
        assert_eq!(id(given), given);
    }
    for generated in ["", "a b", "é", &"x".repeat(65)].map(id) {
        assert!(
            generated.len() == 20 && generated.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')),
            "{generated}"
        );
        assert!(
            u64::from_str_radix(&generated[..8], 16).unwrap().abs_diff(UNIX_EPOCH.elapsed().unwrap().as_secs()) < 60
        );
    }
    assert_ne!(id(""), id(""));
}

#[test]
fn the_header_timeout_restarts_for_each_request_and_spares_a_running_one() {
    let server = classic_with("", &[("HEADER_TIMEOUT_SECONDS", "2"), ("IDLE_TIMEOUT_SECONDS", "2")]);
    let mut held = server.request("/faults/hold.php").begin();
    let mut connection = Connection::open(server.address);
    for _ in 0..5 {
        std::thread::sleep(Duration::from_millis(500));
        connection.write(&server.request("/hello.php"));
        assert_eq!(connection.response().text(), "hello");
    }
    connection.await_close();
    server.release_scripts();
    assert_eq!(held.response().status, 200);
}

#[test]
fn php_cannot_break_a_header_line_or_stream_more_than_it_declared() {
    let server = classic("");
    let mut connection = server.request("/sapi/headers.php?h[]=X-A:1%0D%0AX-Forged:1&h[]=X-B:1%0AX-Forged:2").begin();
    assert_headers(&connection.response(), &[("x-forged", "")]);
    connection.write(&server.request("/sapi/headers.php?h[]=Content-Length:2&flush"));
    assert_eq!(connection.response().text(), "bo");
    connection.write(&server.request("/sapi/headers.php?h[]=Content-Length:9&flush"));
    assert!(!connection.await_close().starts_with(b"dy"));
}
