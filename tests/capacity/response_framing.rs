//! How a response ends: a truncated one never looks complete, and a declared `Content-Length` is enforced.

use crate::support::client::Connection;
use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant};
use std::io::{ErrorKind, Read};
use std::time::Duration;

/// Starts an export that has sent its first row, and is blocked until `release_scripts`.
fn begin_export(server: &Server, then: &str) -> Connection {
    let mut export = server.request(&format!("/capacity/export.php?then={then}")).begin();
    assert_eq!((export.head().status, export.chunk().unwrap()), (200, b"first\n".to_vec()));
    export
}

#[test]
fn a_streamed_export_gets_the_drain_time() {
    let mut server = Server::with_variables(&[Tenant::classic()], &[("DRAIN_TIMEOUT_SECONDS", "600")]);
    let mut export = begin_export(&server, "end");
    let mut events = server.request("/sapi/endless.php?stream").begin();
    events.head();
    server.process.terminate();
    // The drain ends the event stream early. The export's instance checks twice a second whether to stop too, so after
    // this pause it has had the chance.
    events.await_close();
    std::thread::sleep(Duration::from_secs(1));
    server.release_scripts();
    assert_eq!(export.rest_of_stream().unwrap(), b"last\n");
    assert!(server.process.wait().success());
}

#[test]
fn a_stream_that_outlasts_the_drain_timeout_is_aborted() {
    let mut server = Server::with_variables(&[Tenant::classic()], &[("DRAIN_TIMEOUT_SECONDS", "1")]);
    let mut export = begin_export(&server, "end");
    server.process.terminate();
    assert!(export.rest_of_stream().is_err());
    assert!(server.process.wait().success());
}

#[test]
fn a_stream_whose_script_fails_is_aborted_after_what_it_has_sent() {
    in_every_mode("limits.stream_time = '500ms'", |server| {
        server.release_scripts();
        for then in ["throw", "exhaust", "overrun"] {
            assert!(begin_export(server, then).rest_of_stream().is_err(), "{then}");
        }
    });
}

#[test]
fn in_http_10_an_aborted_stream_ends_with_a_reset() {
    let server = Tenant::classic().serve();
    let begin = |then: &str| {
        let mut connection = Connection::open(server.address);
        let request = format!("GET /capacity/export.php?then={then} HTTP/1.0\r\nHost: classic\r\n\r\n");
        connection.write_bytes(request.as_bytes());
        assert_eq!(connection.head().status, 200);
        connection
    };
    let exports = ["end", "throw"].map(begin);
    server.release_scripts();
    let rest = |mut connection: Connection| {
        let mut body = String::new();
        connection.stream.read_to_string(&mut body).map(|_| body).map_err(|error| error.kind())
    };
    assert_eq!(exports.map(rest), [Ok("first\nlast\n".to_owned()), Err(ErrorKind::ConnectionReset)]);
}

/// The expected results are those of PHP-FPM behind nginx.
#[test]
fn output_past_the_declared_length_is_dropped_and_only_a_large_excess_aborts_the_script() {
    in_every_mode("", |server| {
        let mut connection = Connection::open(server.address);
        for (name, query, aborted) in [
            ("comment", "comment", 0),
            ("flushes", "rounds=5&flush", 0),
            ("little", "rounds=5&more=5", 0),
            ("little-flushed", "rounds=5&more=5&flush", 0),
            ("much", "rounds=5&more=50000", 1),
        ] {
            connection.write(&server.request(&format!("/capacity/length.php?name={name}&length=2&{query}")));
            assert_eq!(connection.response().text(), "{}", "{name}");
            let line = server.await_line("message", &format!("ended {name},"));
            assert_eq!(line["message"], format!("ended {name}, aborted: {aborted}"));
        }
    });
}

#[test]
fn output_short_of_the_declared_length_is_sent_and_the_connection_closed() {
    in_every_mode("", |server| {
        for (name, query) in [("held", ""), ("flushed", "&rounds=1&flush")] {
            let mut connection = server.request(&format!("/capacity/length.php?name={name}&length=9{query}")).begin();
            let head = connection.head();
            assert_eq!((head.status, head.header("content-length")), (200, Some("9")), "{name}");
            assert_eq!(connection.await_close(), b"{}");
            server.await_line("message", &format!("ended {name}, aborted: 0"));
        }
    });
}

#[test]
fn a_script_continues_after_flushing_a_response_that_has_no_body() {
    let server = Tenant::classic().serve();
    let response = server.request("/capacity/length.php?name=head&length=2&rounds=5&flush").method("HEAD").send();
    assert_eq!(response.header("content-length"), Some("2"));
    assert_eq!(server.await_line("message", "ended head")["message"], "ended head, aborted: 0");
}

#[test]
fn a_head_request_for_an_event_stream_aborts_the_script() {
    in_every_mode("", |server| {
        assert_eq!(server.request("/sapi/endless.php?stream").method("HEAD").send().status, 200);
        server.await_line("message", "shutdown function, aborted: 1");
    });
}
