//! Connections that wait for their clients give way to clients that have something to ask.

use crate::support::client::Connection;
use crate::support::{Server, Tenant};
use rustix::net::{self, AddressFamily, SocketType};
use std::io::{BufReader, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};

/// No connection times out while a test runs.
fn server_with_room_for(connections: &str, tenants: &[Tenant]) -> Server {
    let timeouts = [("HEADER_TIMEOUT_SECONDS", "600"), ("BODY_TIMEOUT_SECONDS", "600")];
    Server::with_variables(
        tenants,
        &[&timeouts[..], &[("MAX_CONNECTIONS", connections), ("INTERNAL_ADDR", "0")]].concat(),
    )
}

/// A connection from another address than the usual one, which sends this and nothing more.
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
fn an_address_that_fills_the_server_with_silent_connections_loses_them_to_other_clients() {
    for start in [&b""[..], b"GET / HTTP/1.1\r\nHost: cla"] {
        let server = server_with_room_for("20", &[Tenant::classic()]);
        let mut busy = server.request("/faults/hold.php").begin();
        server.await_line("message", "holding");
        let silent: Vec<_> = (0..40).map(|_| from_other_address(&server, start)).collect();
        for _ in 0..5 {
            assert_eq!(server.get("/hello.php").text(), "hello");
        }
        assert!(is_closed(&silent[0]) && !is_closed(&silent[39]));
        assert_eq!(server.await_line("event", "connection_evicted")["limit"], "max_connections");
        server.give_sign();
        assert_eq!(busy.response().status, 200);
    }
}

#[test]
fn another_address_keeps_its_idle_connection_meanwhile() {
    let server = server_with_room_for("20", &[Tenant::classic()]);
    let mut kept = server.request("/hello.php").begin();
    assert_eq!(kept.response().text(), "hello");
    let _silent: Vec<_> = (0..19).map(|_| from_other_address(&server, b"")).collect();
    // Only a connection that has been silent for a moment is closed.
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(server.get("/hello.php").text(), "hello");
    kept.write(&server.request("/hello.php"));
    assert_eq!(kept.response().text(), "hello");
}

#[test]
fn many_uploads_from_one_address_that_send_nothing_give_way() {
    let server = server_with_room_for("20", &[Tenant::classic()]);
    let head = server.request("/hello.php").method("POST").header("Content-Length", 1000).bytes();
    let _stalled: Vec<_> = (0..16).map(|_| from_other_address(&server, &head)).collect();
    std::thread::sleep(std::time::Duration::from_millis(2500));
    crate::support::eventually("a visitor to be served", || (server.get("/hello.php").status == 200).then_some(()));
}

#[test]
fn idle_connections_give_up_their_part_of_a_tenants_share() {
    let server = server_with_room_for("20", &[Tenant::classic()]);
    let served = |_| {
        let mut connection = server.request("/hello.php").begin();
        assert_eq!(connection.response().outcome(), (200, "hello"));
        connection.stream
    };
    let idle: Vec<BufReader<TcpStream>> = (0..16).map(served).collect();
    std::thread::sleep(std::time::Duration::from_millis(200));
    let _more: Vec<_> = (0..10).map(served).collect();
    crate::support::eventually("the oldest to be closed", || is_closed(idle[0].get_ref()).then_some(()));
}

#[test]
fn silent_connections_do_not_keep_probes_from_the_internal_listener() {
    let server = server_with_room_for("20", &[Tenant::classic()]);
    let _silent: Vec<_> = (0..300).map(|_| Connection::open(server.listener("internal_address"))).collect();
    assert_eq!(server.internal("/healthz").status, 200);
}
