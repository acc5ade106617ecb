//! At `max_connections`, idle connections are evicted to make room for clients that have a request.

use crate::support::client::Connection;
use crate::support::{Server, Tenant, wait_until};
use rustix::net::{self, AddressFamily, SocketType};
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};

/// The server evicts only a connection that has been idle for 100 ms, and reports nothing when that time has passed.
fn await_min_idle_time() {
    std::thread::sleep(std::time::Duration::from_millis(200));
}

/// Waits until a counter of `/health` has this value.
fn await_health(server: &Server, counter: &str, value: u32) {
    wait_until(counter, || server.internal("/health").json()[counter] == value);
}

/// The timeouts are so long that only eviction closes a connection during a test.
fn server_with_max_connections(connections: &str, tenants: &[Tenant]) -> Server {
    let timeouts = [("HEADER_TIMEOUT_SECONDS", "600"), ("BODY_TIMEOUT_SECONDS", "600")];
    Server::with_variables(
        tenants,
        &[&timeouts[..], &[("MAX_CONNECTIONS", connections), ("INTERNAL_ADDR", "0")]].concat(),
    )
}

/// Connects from 127.0.0.2, sends `bytes`, and then stays silent.
fn from_other_address(server: &Server, bytes: &[u8]) -> TcpStream {
    let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 2), 0)).unwrap();
    net::connect(&socket, &server.address).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.write_all(bytes).unwrap();
    stream
}

fn is_closed(stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    stream.peek(&mut [0]).map_or_else(|error| error.kind() != std::io::ErrorKind::WouldBlock, |count| count == 0)
}

#[test]
fn silent_connections_from_one_address_are_evicted_for_other_clients() {
    for start in [&b""[..], b"GET / HTTP/1.1\r\nHost: cla"] {
        let server = server_with_max_connections("20", &[Tenant::classic()]);
        let mut busy = server.request("/faults/hold.php").begin();
        server.await_line("message", "holding");
        let silent: Vec<_> = (0..40).map(|_| from_other_address(&server, start)).collect();
        for _ in 0..5 {
            assert_eq!(server.get("/hello.php").text(), "hello");
        }
        assert!(is_closed(&silent[0]) && !is_closed(&silent[39]));
        assert_eq!(server.await_line("event", "connection_evicted")["limit"], "max_connections");
        server.release_scripts();
        assert_eq!(busy.response().status, 200);
    }
}

#[test]
fn eviction_spares_the_idle_connection_of_another_address() {
    let server = server_with_max_connections("20", &[Tenant::classic()]);
    let mut kept = server.request("/hello.php").begin();
    assert_eq!(kept.response().text(), "hello");
    let _silent: Vec<_> = (0..19).map(|_| from_other_address(&server, b"")).collect();
    await_health(&server, "active_connections", 20);
    await_min_idle_time();
    assert_eq!(server.get("/hello.php").text(), "hello");
    kept.write(&server.request("/hello.php"));
    assert_eq!(kept.response().text(), "hello");
}

#[test]
fn stalled_uploads_from_one_address_are_evicted() {
    let server = server_with_max_connections("20", &[Tenant::classic()]);
    let head = server.request("/hello.php").method("POST").header("Content-Length", 1000).bytes();
    let _stalled: Vec<_> = (0..16).map(|_| from_other_address(&server, &head)).collect();
    await_health(&server, "total_requests", 16);
    wait_until("a visitor to be served", || server.get("/hello.php").status == 200);
}

#[test]
fn idle_connections_are_evicted_at_their_tenants_share_of_connections() {
    let server = server_with_max_connections("20", &[Tenant::classic()]);
    let served = |_| {
        let mut connection = server.request("/hello.php").begin();
        assert_eq!(connection.response().outcome(), (200, "hello"));
        connection.stream
    };
    let idle: Vec<BufReader<TcpStream>> = (0..16).map(served).collect();
    await_min_idle_time();
    let _more: Vec<_> = (0..10).map(served).collect();
    wait_until("the oldest to be closed", || is_closed(idle[0].get_ref()));
}

#[test]
fn silent_connections_do_not_keep_probes_from_the_internal_listener() {
    let server = server_with_max_connections("20", &[Tenant::classic()]);
    let _silent: Vec<_> = (0..300).map(|_| Connection::open(server.listener("internal_address"))).collect();
    assert_eq!(server.internal("/healthz").status, 200);
}
