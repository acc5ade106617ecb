//! Sockets that outlive a request.

use super::{on_each, workers};
use crate::support::services::{Service, keys_for};
use crate::support::{Server, TEST_TIMEOUT, Tenant, mocks};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Starts a server that echoes each line, and returns the manifest keys for a tenant that connects to it.
///
/// Some lines are special. The reply to `late`, and the second line of the reply to `half`, are withheld until the
/// connection's next line arrives. `long` gets two lines at once, and `log` gets no reply. `which` gets the number of
/// the connection, and `count` the number of lines before it.
fn backend() -> String {
    let connections = Arc::new(AtomicUsize::new(0));
    let address = mocks::tcp(move |stream| {
        let number = connections.fetch_add(1, SeqCst);
        let mut withheld = "";
        for (count, line) in BufReader::new(&stream).lines().map_while(Result::ok).enumerate() {
            let (now, later) = match &*line {
                "late" => (String::new(), "the secret\n"),
                "half" => ("first\n".to_owned(), "the secret\n"),
                "long" => ("first\nthe secret\n".to_owned(), ""),
                "log" => (String::new(), ""),
                "which" => (format!("{number}\n"), ""),
                "count" => (format!("{count}\n"), ""),
                _ => (format!("{line}\n"), ""),
            };
            let _ = (&stream).write_all(format!("{withheld}{now}").as_bytes());
            withheld = later;
        }
    });
    format!("{}\nenv.BOOT = 'cleanup/boot-sockets.php'", keys_for(address))
}

fn exchange(server: &Server, on: &str, query: &str) -> String {
    server.get(&format!("/cleanup/ask.php?on={on}&{query}")).outcome().1.to_owned()
}

fn assert_no_stale_reply_after_any_interruption(server: &Server, on: &str, mode: &str) {
    for query in [
        "say=late&overrun",
        "say=late&read-timeout",
        "say=late&lines=0&by=exit",
        "say=late&lines=0&by=exception",
        "say=late&lines=0&by=fatal",
        "say=half&by=fatal",
        "say=long&by=exit",
        "say=long",
    ] {
        exchange(server, on, query);
        assert_eq!(exchange(server, on, "say=mine"), "mine\n", "{mode}, {on}, after {query}");
    }
    let mut leaving = server.request(&format!("/cleanup/ask.php?on={on}&say=late&lines=0&by=disconnect")).begin();
    leaving.head();
    drop(leaving);
    // The other request's sleep does not yield, so even on a worker this request runs only after that one has ended.
    assert_eq!(exchange(server, on, "say=mine"), "mine\n", "{mode}, {on}, after a client has gone");
}

#[test]
fn an_interrupted_persistent_socket_gives_the_next_request_its_own_reply() {
    let tenants = [Tenant::classic(), Tenant::worker(), Tenant::frankenphp(), Tenant::snapshot()];
    on_each(&tenants, &backend(), |server, mode| {
        assert_no_stale_reply_after_any_interruption(server, "pfsockopen", mode);
    });
}

#[test]
fn an_interrupted_socket_from_boot_gives_the_next_request_its_own_reply() {
    for on in ["stream", "socket"] {
        on_each(&workers(), &backend(), |server, mode| {
            assert_no_stale_reply_after_any_interruption(server, on, mode);
        });
    }
}

#[test]
fn an_interrupted_persistent_tls_stream_keeps_nothing_of_its_reply() {
    let proxy = Service::tls_proxy(mocks::http(1, Duration::ZERO));
    on_each(&[Tenant::classic(), Tenant::worker()], &proxy.keys(), |server, mode| {
        assert_eq!(server.get("/cleanup/ask-tls.php?say=your&by=fatal").status, 500);
        assert_eq!(server.get("/cleanup/ask-tls.php?say=mine").text(), "/mine", "{mode}");
    });
}

#[test]
fn an_interrupted_curl_handle_gives_the_next_request_its_own_reply() {
    let backend = mocks::tcp(|stream| {
        let mut withheld = String::new();
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            let Some(path) = line.strip_prefix("GET /") else { continue };
            withheld += &format!("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n{}", &path[..4]);
            if !path.starts_with("late") {
                let _ = (&stream).write_all(std::mem::take(&mut withheld).as_bytes());
            }
        }
    });
    on_each(&workers(), &keys_for(backend), |server, mode| {
        assert_eq!(server.get("/cleanup/ask-curl.php?say=late&overrun").status, 504);
        assert_eq!(server.get("/cleanup/ask-curl.php?say=mine").text(), "mine", "{mode}");
    });
}

#[test]
fn a_socket_whose_exchanges_are_finished_is_kept() {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::frankenphp()], &backend(), |server, mode| {
        exchange(server, "pfsockopen", "say=log&lines=0");
        assert_eq!(exchange(server, "pfsockopen", "say=count"), "1\n", "{mode}");
        assert_eq!(exchange(server, "pfsockopen", "say=count"), "2\n", "{mode}");
    });
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = exchange(server, "stream", "say=which&by=exit");
        assert_eq!(exchange(server, "stream", "say=which"), first);
    });
}

#[test]
fn a_write_only_socket_recycles_no_worker_and_never_returns_anothers_reply() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = server.worker_id();
        exchange(server, "stream", "say=log&lines=0");
        exchange(server, "stream", "say=late&lines=0&by=exception");
        assert_eq!(server.worker_id(), first);
        assert_eq!(exchange(server, "stream", "say=mine"), "");
        assert_eq!(exchange(server, "stream", "say=mine"), "mine\n");
    });
}

#[test]
fn requests_that_write_to_a_log_and_exit_recycle_no_worker() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = server.worker_id();
        for on in ["stream", "socket"] {
            for ending in ["exit", "exit", "exception"] {
                exchange(server, on, &format!("say=log&lines=0&by={ending}"));
                assert_eq!(server.worker_id(), first, "{on}, {ending}");
            }
        }
        // The server cannot know that a write expects no reply, so a later read must not get one.
        exchange(server, "stream", "say=late&lines=0&by=exit");
        assert_eq!(exchange(server, "stream", "say=mine"), "");
    });
}

#[test]
fn a_reply_that_a_completed_request_never_read_from_a_persistent_socket_reaches_no_other() {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::frankenphp()], &backend(), |server, mode| {
        exchange(server, "pfsockopen", "say=first");
        exchange(server, "pfsockopen", "say=late&lines=0");
        assert_eq!(exchange(server, "pfsockopen", "say=mine"), "mine\n", "{mode}");
    });
}

#[test]
fn selecting_on_a_socket_that_has_replied_while_waiting_for_another_recycles_no_worker() {
    on_each(&workers(), &backend(), |server, mode| {
        let first = server.worker_id();
        assert_eq!(server.get("/cleanup/select.php?say=one&lines=1").text(), "one\nother\n", "{mode}");
        assert_eq!(server.worker_id(), first, "{mode}");
        assert_eq!(server.get("/cleanup/select.php?say=late&lines=0").text(), "other\n", "{mode}");
        assert_eq!(exchange(server, "stream", "say=mine"), "mine\n", "{mode}");
    });
}

#[test]
fn requests_that_interleave_on_a_socket_do_not_get_each_others_replies() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let mut parked = server.request("/cleanup/ask.php?on=stream&say=late&park").begin();
        server.await_line("message", "parked");
        assert_eq!(exchange(server, "stream", "say=mine"), "");
        server.release_scripts();
        assert_eq!(parked.response().text(), "");
        assert_eq!(exchange(server, "stream", "say=mine"), "mine\n");
    });
}

#[test]
fn read_on_a_udp_socket_drops_datagrams_from_a_sender_that_is_not_allowed() {
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let allowed = bind();
    let stranger = bind();
    let server = Tenant::classic().with(&keys_for(allowed.local_addr().unwrap())).serve();
    let mut request = server.request("/cleanup/datagram.php").begin();
    allowed.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let (_, tenant) = allowed.recv_from(&mut [0; 4]).unwrap();
    stranger.send_to(b"from a stranger, ", tenant).unwrap();
    allowed.send_to(b"from the peer", tenant).unwrap();
    // An empty datagram reads as the end of the program's input.
    for _ in 0..3 {
        allowed.send_to(b"", tenant).unwrap();
    }
    assert_eq!(request.response().text(), "from the peer");
}
