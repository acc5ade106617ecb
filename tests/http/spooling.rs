//! Request and response bodies that are too large or too slow for PHP to wait for, and so are spooled to disk.

use super::classic;
use crate::support::server::in_every_mode;
use crate::support::{Server, eventually, wait_until};
use std::fs;
use std::time::Duration;

/// Waits until `sapi/flood.php` has stopped making progress, and returns how many megabytes it has written.
fn stalled_flood(server: &Server) -> u64 {
    let sent = || fs::metadata(server.path("data/sent")).map_or(0, |file| file.len());
    eventually("the flood to stall", || {
        let before = sent();
        std::thread::sleep(Duration::from_millis(300));
        (before > 0 && sent() == before).then_some(before)
    })
}

#[test]
fn with_no_spool_output_waits_for_a_slow_client() {
    in_every_mode("spool_max_bytes = 0", |server| {
        let mut connection = server.request("/sapi/flood.php").begin();
        assert!(stalled_flood(server) < 50);
        assert_eq!(connection.response().body.len(), 200 << 20);
    });
}

#[test]
fn a_stream_ends_when_its_client_disconnects() {
    in_every_mode("spool_max_bytes = 0", |server| {
        let connection = server.request("/sapi/flood.php").begin();
        stalled_flood(server);
        drop(connection);
        server.await_line("message", "flood ended, aborted: 1");
        assert!(stalled_flood(server) < 50);
        assert_eq!(server.get("/hello.php").text(), "hello");
    });
}

#[test]
fn ignore_user_abort_lets_a_stream_run_to_its_end() {
    in_every_mode("", |server| {
        server.request("/sapi/endless.php?stream&persist=50").begin().head();
        server.await_line("message", "finally");
        server.await_line("message", "shutdown function, aborted: 1");
    });
}

#[test]
fn a_slow_reader_holds_neither_an_instance_nor_memory_and_its_spool_is_released() {
    let server = classic("workers = 1");
    let free = || server.call("disk_free_space", &["/tmp"]).as_f64().unwrap();
    let before = free();
    let memory = server.process.reset_peak_rss();
    let mut connection = server.request("/sapi/flood.php").begin();
    server.await_line("message", "flood ended, aborted: 0");
    assert!(before - free() > 150e6 && server.process.status_kib("VmHWM").saturating_sub(memory) < 64 << 10);
    assert_eq!(connection.response().body.len(), 200 << 20);
    wait_until("the disk space to be released", || before - free() < 1e5);
}

#[test]
fn with_a_full_disk_output_is_sent_at_the_clients_pace_and_none_is_lost() {
    let server = classic("limits.disk = '8MiB'");
    let mut connection = server.request("/sapi/headers.php?length=40000000").begin();
    server.await_line("limit", "limits.disk");
    assert!(connection.response().body == vec![b'x'; 40_000_000]);
}

#[test]
fn a_slow_upload_holds_no_instance_and_none_of_the_scripts_time() {
    in_every_mode("limits.request_time = '1s'", |server| {
        let mut connection =
            server.request("/sapi/store-body.php").method("PUT").header("Content-Length", 2 << 20).begin();
        connection.write_bytes(&[1; 1 << 20]);
        assert_eq!(server.get("/hello.php").text(), "hello");
        std::thread::sleep(Duration::from_millis(1200));
        connection.write_bytes(&[1; 1 << 20]);
        assert_eq!(connection.response().status, 200);
        assert_eq!(fs::metadata(server.path("data/stored")).unwrap().len(), 2 << 20);
    });
}

#[test]
fn an_upload_that_finds_no_room_on_disk_is_refused() {
    let server = classic("limits.disk = '1MiB'");
    let status = |length| server.request("/hello.php").post("text/plain", vec![0; length]).send().status;
    assert_eq!([status(2 << 20), status(300_000)], [413, 200]);
    server.await_line("limit", "limits.disk");
}
