//! Sockets and DNS: what a tenant may reach, and that no network wait blocks a worker's other requests.

use crate::support::mocks::{self, Resolver};
use crate::support::services::{Service, keys_for};
use crate::support::{Request, Server, Tenant, in_parallel, wait_until};
use serde_json::json;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

const CONCURRENCY: usize = 200;

fn one_worker(keys: &str) -> Tenant {
    Tenant::worker().with("workers = 1\nruntime_hooks = 'all'\nqueue_wait_timeout_ms = 60000").with(keys)
}

fn assert_each_gets_its_own_value(server: &Server, client: &str) {
    in_parallel(CONCURRENCY, |n| {
        assert_eq!(server.get(&format!("/network/clients.php?with={client}&value=v{n}")).text(), format!("v{n}"))
    });
}

/// The gate lets no request finish until the database has seen all of them waiting at the same time.
fn assert_queries_overlap(database: &Service, client: &str) {
    let server = one_worker("limits.connections = 300").with(&database.keys()).serve();
    let mut gate = server.request(&format!("/network/gate.php?with={client}&concurrency={CONCURRENCY}")).begin();
    server.await_line("message", "the gate is shut");
    assert_each_gets_its_own_value(&server, client);
    assert_eq!(gate.response().text(), CONCURRENCY.to_string());
}

#[test]
fn one_worker_overlaps_200_requests_on_mariadb() {
    let database = Service::mariadb();
    assert_queries_overlap(&database, "pdo");
    assert_queries_overlap(&database, "mysqli");
}

#[test]
fn one_worker_overlaps_200_requests_on_redis() {
    assert_queries_overlap(&Service::redis(), "redis");
}

#[test]
fn one_worker_overlaps_200_requests_over_tls() {
    for client in ["curl", "multi", "https"] {
        let proxy = Service::tls_proxy(mocks::http(CONCURRENCY, Duration::from_millis(500)));
        let tenant = one_worker("limits.connections = 300\nlimits.request_time = '60s'").with(&proxy.keys());
        let server = Server::with_variables(&[tenant], &[("SSL_CERT_FILE", proxy.file("own.crt").to_str().unwrap())]);
        assert_each_gets_its_own_value(&server, client);
    }
}

#[test]
fn an_untrusted_certificate_is_refused() {
    let proxy = Service::tls_proxy(mocks::http(1, Duration::ZERO));
    let server = one_worker(&proxy.keys()).serve();
    assert!(server.get("/network/clients.php?with=curl&value=v").text().contains("self-signed certificate"));
    assert_eq!(server.get("/network/clients.php?with=https&value=v").text(), "refused");
}

#[test]
fn tcp_udp_and_unix_sockets_reach_what_is_allowed_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let serve_all = |name: &str| {
        let udp = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let path = folder.path().join(name);
        let unix = UnixListener::bind(&path).unwrap();
        let udp_address = udp.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in unix.incoming() {
                mocks::echo(stream.unwrap());
            }
        });
        std::thread::spawn(move || {
            let mut datagram = [0; 4];
            while let Ok((_, client)) = udp.recv_from(&mut datagram) {
                udp.send_to(&datagram, client).unwrap();
            }
        });
        let tcp = mocks::tcp(mocks::echo);
        let path = path.display();
        [
            (format!("tcp://{tcp}"), tcp.to_string()),
            (format!("udp://{udp_address}"), udp_address.to_string()),
            (format!("unix://{path}"), format!("unix:{path}")),
        ]
    };
    let allowed = serve_all("allowed");
    let forbidden = serve_all("forbidden");
    let server =
        Tenant::classic().with(&format!("allow_outbound = {:?}", allowed.clone().map(|(_, rule)| rule))).serve();
    for (url, _) in allowed {
        assert_eq!(server.get(&format!("/network/echo.php?to={url}")).text(), "ping", "{url}");
    }
    for (url, rule) in forbidden {
        assert_eq!(server.get(&format!("/network/echo.php?to={url}")).text(), "Permission denied", "{url}");
        server.await_line("rule", &rule);
    }
}

#[test]
fn no_rule_reaches_the_internal_listener() {
    let server = Server::with_variables(
        &[Tenant::classic().with("allow_outbound = ['127.0.0.1:*']")],
        &[("INTERNAL_ADDR", ":0")],
    );
    let listening = server.await_line("event", "listening");
    let answer = server.get(&format!("/network/echo.php?to={}", listening["internal_address"].as_str().unwrap()));
    assert_eq!(answer.text(), "Permission denied");
    server.await_line("message", "the internal listener");
}

#[test]
fn only_allowed_names_are_resolved_and_a_wildcard_never_reaches_a_private_address() {
    let resolver = Resolver::start(1);
    let echo = mocks::tcp(mocks::echo).port();
    let tenant = Tenant::classic()
        .with(&format!("allow_outbound = ['known.shop.test:{echo}', 'gone.shop.test:1', '*.wild.test:{echo}']"));
    let server = Server::with_variables(&[tenant], &[("RESOLVERS", &resolver.address.to_string())]);
    let resolve = |name: &str| server.get(&format!("/network/resolve.php?name={name}")).text();
    assert_eq!(resolve("known.shop.test"), "127.0.0.1");
    assert_eq!(server.get(&format!("/network/echo.php?to=known.shop.test:{echo}")).text(), "ping");
    // `gethostbyname()` returns a name that it cannot resolve unchanged.
    for name in ["gone.shop.test", "known.wild.test", "known.other.test"] {
        assert_eq!(resolve(name), name);
    }
    server.await_line("rule", "known.other.test");
    assert_eq!(*resolver.queries.lock().unwrap(), ["known.shop.test", "gone.shop.test", "known.wild.test"]);
}

#[test]
fn dns_lookups_run_concurrently() {
    let resolver = Resolver::start(10);
    let rules: Vec<_> = (0..10).map(|n| format!("known{n}.test:1")).collect();
    let server = Server::with_variables(
        &[one_worker(&format!("allow_outbound = {rules:?}"))],
        &[("RESOLVERS", &resolver.address.to_string())],
    );
    in_parallel(10, |n| {
        assert_eq!(server.get(&format!("/network/resolve.php?name=known{n}.test")).text(), "127.0.0.1")
    });
}

#[test]
fn a_deadline_ends_a_wait_for_a_silent_server_and_frees_the_socket() {
    let open = Arc::new(AtomicUsize::new(0));
    let counted = open.clone();
    let silent = mocks::tcp(move |mut connection| {
        counted.fetch_add(1, SeqCst);
        let _ = connection.read_to_end(&mut Vec::new());
        counted.fetch_sub(1, SeqCst);
    });
    for tenant in [Tenant::classic().with("workers = 1"), one_worker("")] {
        let server =
            tenant.with("limits = { request_time = '500ms', connections = 1 }").with(&keys_for(silent)).serve();
        for client in ["stream", "tls", "curl", "pdo", "redis"] {
            assert_eq!(server.get(&format!("/network/silent.php?with={client}")).outcome(), (504, ""), "{client}");
            wait_until("the socket to close", || open.load(SeqCst) == 0);
        }
        assert!(
            server.log_lines("event", "instance_lost").is_empty()
                && server.log_lines("limit", "limits.connections").is_empty()
        );
    }
}

#[test]
fn sockets_open_up_to_the_tenants_limit_and_select_takes_them_all() {
    let server = one_worker("limits.connections = 3000").serve();
    for _ in 0..2 {
        assert_eq!(server.get("/network/many.php").text(), "3000 1 1499");
    }
    server.await_line("limit", "limits.connections");
}

#[test]
fn a_connection_from_boot_that_the_server_has_closed_reads_as_closed() {
    let is_first = Arc::new(AtomicBool::new(true));
    let hanging_up = mocks::tcp(move |connection| {
        if !is_first.swap(false, SeqCst) {
            mocks::echo(connection);
        }
    });
    let server = one_worker("env.BOOT = 'network/boot-connect.php'").with(&keys_for(hanging_up)).serve();
    assert_eq!(server.get("/network/reconnect.php").json(), json!(["", true, "ping"]));
}

#[test]
fn a_socket_that_a_request_waits_on_is_closed_to_the_others_and_closing_it_ends_that_request() {
    let server = one_worker("env.BOOT = 'network/boot-connect.php'").with(&keys_for(mocks::tcp(mocks::echo))).serve();
    let mut waiting = server.request("/network/shared-socket.php?do=wait").begin();
    server.await_line("message", "parked");
    assert_eq!(server.get("/network/shared-socket.php?do=read").json(), json!([false, true]));
    assert_eq!(server.get("/network/shared-socket.php?do=close").text(), "closed");
    assert_eq!(waiting.response().status, 500);
    server.await_line("message", "Another request closed the file or connection");
    assert!(server.log_lines("event", "instance_lost").is_empty());
}

#[test]
fn a_refused_read_does_not_fail_the_request_that_was_waiting() {
    let (release, released) = std::sync::mpsc::channel();
    let released = Arc::new(std::sync::Mutex::new(released));
    let late = mocks::tcp(move |mut connection| {
        released.lock().unwrap().recv().unwrap();
        connection.write_all(b"late").unwrap();
    });
    let server = one_worker("env.BOOT = 'network/boot-connect.php'").with(&keys_for(late)).serve();
    let mut waiting = server.request("/network/shared-socket.php?do=wait").begin();
    server.await_line("message", "parked");
    server.get("/network/shared-socket.php?do=read").text();
    release.send(()).unwrap();
    assert_eq!(waiting.response().text(), "late");
}

#[test]
fn a_curl_handle_that_is_in_use_refuses_another_request() {
    let backend = mocks::http(2, Duration::ZERO);
    let server = one_worker(&keys_for(backend)).serve();
    let mut first = server.request("/network/shared-curl.php").begin();
    server.await_line("message", "parked");
    assert!(server.get("/network/shared-curl.php").text().starts_with("Another request is using this connection"));
    Request::new(backend, "backend", "/release").send();
    assert_eq!([first.response().text(), server.get("/network/shared-curl.php").text()], ["/answer"; 2]);
}
