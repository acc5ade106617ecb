//! Clients that send a request and disconnect without waiting for the response.

use crate::support::client::Connection;
use crate::support::h2::{self, Frame, Session};
use crate::support::{Server, Tenant};

/// Starts a server whose only instance is blocked until `release_scripts`.
fn busy_server() -> (Server, Connection) {
    let server = Tenant::classic().with("workers = 1\nqueue_wait_timeout_ms = 60000").serve();
    let held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    (server, held)
}

/// Waits until the server has noticed `count` disconnects.
fn await_disconnects(server: &Server, count: usize) {
    server.await_lines(count, "message", "a connection ended");
}

#[test]
fn a_complete_post_runs_even_if_its_client_disconnects_at_once() {
    let (server, _held) = busy_server();
    let lengths = [0, 0, 1, 100, 70_000, 600_000];
    for length in lengths {
        drop(server.request("/capacity/note.php").post("text/plain", vec![b'x'; length]).begin());
    }
    let mut partial = server.request("/capacity/note.php").method("POST").header("Content-Length", 9).begin();
    partial.write_bytes(b"part");
    drop(partial);
    await_disconnects(&server, lengths.len());
    server.release_scripts();
    server.await_lines(lengths.len(), "message", "noted ");
    assert_eq!(server.get("/hello.php").text(), "hello");
    let length_in = |line: &serde_json::Value| line["message"].as_str().unwrap()[6..].parse::<usize>().unwrap();
    let mut noted: Vec<_> = server.log_lines("message", "noted ").iter().map(length_in).collect();
    noted.sort_unstable();
    assert_eq!(noted, lengths);
}

#[test]
fn a_complete_post_runs_even_if_its_http2_stream_is_cancelled() {
    let (server, _held) = busy_server();
    let mut session = Session::open(server.address);
    let fields = [(":method", "POST"), (":scheme", "http"), (":authority", "classic"), (":path", "/capacity/note.php")];
    let post = Frame { payload: h2::fields(&fields), ..Frame::get(1, "classic", "/", &[]) };
    // The response to each later request shows that the server has processed the frames before it.
    session.send(&[post, Frame::get(3, "classic", "/.env", &[])]).unwrap();
    session.await_frame(h2::DATA);
    session.send(&[Frame::cancel(1), Frame::get(5, "classic", "/.env", &[])]).unwrap();
    session.await_frame(h2::DATA);
    server.release_scripts();
    server.await_line("message", "noted 0");
}

#[test]
fn a_draining_server_runs_the_posts_whose_clients_have_disconnected() {
    let (mut server, held) = busy_server();
    drop(server.request("/capacity/note.php").post("text/plain", "job").begin());
    drop(held);
    await_disconnects(&server, 2);
    server.process.terminate();
    server.await_line("message", "Draining in-flight connections");
    server.release_scripts();
    assert!(server.process.wait().success());
    server.await_line("message", "Server stopped");
    assert_eq!(server.log_lines("message", "noted 3").len(), 1);
}
