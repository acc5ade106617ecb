//! A restarted tenant shares its limits with its earlier generations, for as long as their requests still run.

use crate::support::client::Connection;
use crate::support::{Server, Tenant, wait_until};

/// Leaves a request running in the current generation, and restarts the tenant.
fn hold_and_restart(server: &Server, query: &str) -> Connection {
    let before = server.log_lines("message", "holding").len();
    let held = server.request(&format!("/faults/hold.php?{query}")).begin();
    server.await_lines(before + 1, "message", "holding");
    assert!(server.kraal(&["restart", "classic"]).0);
    held
}

#[test]
fn generations_share_the_limit_on_requests() {
    let server = Tenant::classic().with("limits.concurrent_requests = 3").serve();
    let held = [(); 3].map(|()| hold_and_restart(&server, ""));
    assert_eq!(server.get("/hello.php").status, 529);
    server.release_scripts();
    assert_eq!(held.map(|mut connection| connection.response().status), [200; 3]);
    wait_until("room for a request", || server.get("/hello.php").status == 200);
}

#[test]
fn generations_share_the_memory() {
    let server = Tenant::classic().with("limits.memory = '128MiB'").serve();
    let held = [(); 2].map(|()| hold_and_restart(&server, "megabytes=40"));
    assert_eq!(server.get("/faults/allocate.php?megabytes=60").status, 500);
    server.await_line("limit", "limits.memory");
    server.release_scripts();
    assert_eq!(held.map(|mut connection| connection.response().status), [200; 2]);
    wait_until("the memory to be released", || server.get("/faults/allocate.php?megabytes=60").status == 200);
}

#[test]
fn generations_share_sockets_and_fibers() {
    let server = Tenant::classic().with("limits = { connections = 10, fibers = 7 }").serve();
    let held = [(); 2].map(|()| hold_and_restart(&server, "sockets&fibers"));
    server.release_scripts();
    assert_eq!(held.map(|mut connection| connection.response().text()), ["17", "0"]);
}
