//! Sockets that outlive a request.

use super::{instance, on_each, workers};
use crate::support::services::{Service, keys_for};
use crate::support::{Server, Tenant, mocks};
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// A tenant's keys for a server that answers each line with that line.
///
/// The answer to `late` waits for the connection's next line, as does the second line of the answer to `half`. `long`
/// gets both its lines at once, `log` gets none, `which` gets the number of the connection, and `count` gets the number
/// of lines before it.
fn backend() -> String {
    let connections = Arc::new(AtomicUsize::new(0));
    let address = mocks::tcp(move |stream| {
        let number = connections.fetch_add(1, SeqCst);
        let mut owed = "";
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
            let _ = (&stream).write_all(format!("{owed}{now}").as_bytes());
            owed = later;
        }
    });
    format!("{}\nenv.BOOT = 'leftovers/boot-sockets.php'", keys_for(address))
}

fn ask(server: &Server, on: &str, query: &str) -> String {
    server.get(&format!("/leftovers/ask.php?on={on}&{query}")).outcome().1.to_owned()
}

fn each_interruption_leaves_the_next_request_its_own_reply(server: &Server, on: &str, mode: &str) {
    for query in [
        "say=late&overrun",
        "say=late&impatient",
        "say=late&lines=0&by=exit",
        "say=late&lines=0&by=exception",
        "say=late&lines=0&by=fatal",
        "say=half&by=fatal",
        "say=long&by=exit",
        "say=long",
    ] {
        ask(server, on, query);
        assert_eq!(ask(server, on, "say=mine"), "mine\n", "{mode}, {on}, after {query}");
    }
    let mut leaving = server.request(&format!("/leftovers/ask.php?on={on}&say=late&lines=0&by=disconnect")).begin();
    leaving.head();
    drop(leaving);
    // A worker would let this one run beside the other, were its sleep one that overlaps.
    assert_eq!(ask(server, on, "say=mine"), "mine\n", "{mode}, {on}, after a client has gone");
}

#[test]
fn a_persistent_socket_that_is_cut_off_gives_the_next_request_its_own_reply() {
    let tenants = [Tenant::classic(), Tenant::worker(), Tenant::frankenphp(), Tenant::snapshot()];
    on_each(&tenants, &backend(), |server, mode| {
        each_interruption_leaves_the_next_request_its_own_reply(server, "pfsockopen", mode);
    });
}

#[test]
fn a_socket_from_boot_that_is_cut_off_gives_the_next_request_its_own_reply() {
    for on in ["stream", "socket"] {
        on_each(&workers(), &backend(), |server, mode| {
            each_interruption_leaves_the_next_request_its_own_reply(server, on, mode);
        });
    }
}

#[test]
fn a_persistent_tls_stream_that_is_cut_off_keeps_nothing_of_its_reply() {
    let proxy = Service::tls_proxy(mocks::http(1, Duration::ZERO));
    on_each(&[Tenant::classic(), Tenant::worker()], &proxy.keys(), |server, mode| {
        assert_eq!(server.get("/leftovers/ask-tls.php?say=your&by=fatal").status, 500);
        assert_eq!(server.get("/leftovers/ask-tls.php?say=mine").text(), "/mine", "{mode}");
    });
}

#[test]
fn a_curl_handle_that_is_cut_off_gives_the_next_request_its_own_reply() {
    let backend = mocks::tcp(|stream| {
        let mut owed = String::new();
        for line in BufReader::new(&stream).lines().map_while(Result::ok) {
            let Some(path) = line.strip_prefix("GET /") else { continue };
            owed += &format!("HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n{}", &path[..4]);
            if !path.starts_with("late") {
                let _ = (&stream).write_all(std::mem::take(&mut owed).as_bytes());
            }
        }
    });
    on_each(&workers(), &keys_for(backend), |server, mode| {
        assert_eq!(server.get("/leftovers/ask-curl.php?say=late&overrun").status, 504);
        assert_eq!(server.get("/leftovers/ask-curl.php?say=mine").text(), "mine", "{mode}");
    });
}

#[test]
fn a_socket_whose_exchanges_are_finished_is_kept() {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::frankenphp()], &backend(), |server, mode| {
        ask(server, "pfsockopen", "say=log&lines=0");
        assert_eq!(ask(server, "pfsockopen", "say=count"), "1\n", "{mode}");
        assert_eq!(ask(server, "pfsockopen", "say=count"), "2\n", "{mode}");
    });
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = ask(server, "stream", "say=which&by=exit");
        assert_eq!(ask(server, "stream", "say=which"), first);
    });
}

#[test]
fn a_socket_that_takes_no_replies_costs_no_worker_and_never_gives_one_of_anothers() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = instance(server);
        ask(server, "stream", "say=log&lines=0");
        ask(server, "stream", "say=late&lines=0&by=exception");
        assert_eq!(instance(server), first);
        assert_eq!(ask(server, "stream", "say=mine"), "");
        assert_eq!(ask(server, "stream", "say=mine"), "mine\n");
    });
}

#[test]
fn requests_that_write_to_a_log_and_exit_cost_no_worker() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let first = instance(server);
        for on in ["stream", "socket"] {
            for ending in ["exit", "exit", "exception"] {
                ask(server, on, &format!("say=log&lines=0&by={ending}"));
                assert_eq!(instance(server), first, "{on}, {ending}");
            }
        }
        // The write may have been a question after all.
        ask(server, "stream", "say=late&lines=0&by=exit");
        assert_eq!(ask(server, "stream", "say=mine"), "");
    });
}

#[test]
fn a_reply_that_a_completed_request_never_read_from_a_persistent_socket_reaches_no_other() {
    on_each(&[Tenant::classic(), Tenant::worker(), Tenant::frankenphp()], &backend(), |server, mode| {
        ask(server, "pfsockopen", "say=first");
        ask(server, "pfsockopen", "say=late&lines=0");
        assert_eq!(ask(server, "pfsockopen", "say=mine"), "mine\n", "{mode}");
    });
}

#[test]
fn watching_a_socket_that_has_replied_while_waiting_for_another_costs_no_worker() {
    on_each(&workers(), &backend(), |server, mode| {
        let first = instance(server);
        assert_eq!(server.get("/leftovers/select.php?say=one&lines=1").text(), "one\nother\n", "{mode}");
        assert_eq!(instance(server), first, "{mode}");
        assert_eq!(server.get("/leftovers/select.php?say=late&lines=0").text(), "other\n", "{mode}");
        assert_eq!(ask(server, "stream", "say=mine"), "mine\n", "{mode}");
    });
}

#[test]
fn requests_that_interleave_on_a_socket_do_not_get_each_others_replies() {
    on_each(&[Tenant::worker()], &backend(), |server, _| {
        let mut parked = server.request("/leftovers/ask.php?on=stream&say=late&park").begin();
        server.await_line("message", "parked");
        assert_eq!(ask(server, "stream", "say=mine"), "");
        server.give_sign();
        assert_eq!(parked.response().text(), "");
        assert_eq!(ask(server, "stream", "say=mine"), "mine\n");
    });
}

#[test]
fn read_on_a_udp_socket_drops_what_a_sender_that_is_not_allowed_has_sent() {
    let bind = || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let (allowed, stranger) = (bind(), bind());
    let server = Tenant::classic().with(&keys_for(allowed.local_addr().unwrap())).serve();
    let mut request = server.request("/leftovers/datagram.php").begin();
    allowed.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
    let (_, tenant) = allowed.recv_from(&mut [0; 4]).unwrap();
    stranger.send_to(b"from a stranger, ", tenant).unwrap();
    allowed.send_to(b"from the peer", tenant).unwrap();
    // An empty datagram reads as the end of the program's input.
    for _ in 0..3 {
        allowed.send_to(b"", tenant).unwrap();
    }
    assert_eq!(request.response().text(), "from the peer");
}
