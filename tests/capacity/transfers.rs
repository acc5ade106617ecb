//! Large downloads and uploads, and their effect on a tenant's other requests.

use crate::support::client::Connection;
use crate::support::{Server, Tenant, eventually};
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

/// Creates the sparse file that the fixture sends, and starts to download it.
fn begin_download(server: &Server, length: u64, query: &str) -> Connection {
    File::create(server.path("large.bin")).unwrap().set_len(length).unwrap();
    let mut download = server.request(&format!("/capacity/download.php?{query}")).begin();
    assert_eq!(download.head().status, 200);
    download
}

/// Reads up to `length` bytes, and returns how many arrived.
fn receive(connection: &mut Connection, length: u64) -> u64 {
    io::copy(&mut connection.stream.by_ref().take(length), &mut io::sink()).unwrap()
}

fn post(server: &Server, length: usize) -> u16 {
    server.request("/capacity/note.php").post("text/plain", vec![0; length]).send().status
}

#[test]
fn a_slow_download_outlasts_the_time_limits_in_constant_memory() {
    const LENGTH: u64 = 200 << 20;
    const STEP: u64 = 1 << 20;
    let limits = "limits = { request_time = '1s', memory = '128MiB', disk = '16MiB' }";
    for (tenant, way) in [(Tenant::classic(), "readfile"), (Tenant::worker(), "fpassthru")] {
        let server = tenant.with(limits).serve();
        assert_eq!(server.get("/hello.php").text(), "hello");
        let before = server.process.reset_peak_rss();
        let mut download = begin_download(&server, LENGTH, way);
        for _ in 0..2 {
            std::thread::sleep(Duration::from_millis(1200));
            assert_eq!(receive(&mut download, STEP), STEP);
            assert_eq!(server.get("/hello.php").text(), "hello");
        }
        assert_eq!(receive(&mut download, LENGTH - 2 * STEP), LENGTH - 2 * STEP);
        server.await_line("message", &format!("sent {LENGTH}"));
        server.await_line("message", "download ended, status 0");
        assert!(server.process.status_kib("VmHWM").saturating_sub(before) < 48 << 10);
    }
}

#[test]
fn a_slow_but_steady_reader_does_not_hit_the_write_timeout() {
    const LENGTH: u64 = 20 << 20;
    const STEP: u64 = 32 << 10;
    const STEPS: u64 = 50;
    let server = Server::with_variables(&[Tenant::classic()], &[("WRITE_TIMEOUT_SECONDS", "2")]);
    let mut download = begin_download(&server, LENGTH, "");
    for _ in 0..STEPS {
        std::thread::sleep(Duration::from_millis(100));
        assert_eq!(receive(&mut download, STEP), STEP);
    }
    assert_eq!(receive(&mut download, LENGTH - STEPS * STEP), LENGTH - STEPS * STEP);
}

#[test]
fn a_download_that_is_aborted_by_a_stop_buffers_nothing_in_memory() {
    let tenant = Tenant::classic().with("limits = { memory = '256MiB', disk = '16MiB' }");
    let mut server = Server::with_variables(&[tenant], &[("DRAIN_TIMEOUT_SECONDS", "0")]);
    let before = server.process.reset_peak_rss();
    let _download = begin_download(&server, 200 << 20, "");
    server.await_line("limit", "limits.disk");
    server.process.terminate();
    let mut peak = before;
    eventually("the server to stop", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.0.id())).unwrap_or_default();
        let figure = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        peak = figure.map_or(peak, |figure| figure.parse().unwrap());
        server.process.0.try_wait().unwrap()
    });
    assert!(peak.saturating_sub(before) < 48 << 10, "from {before} to {peak} KiB");
}

#[test]
fn a_stream_may_outlast_request_time_unless_its_script_has_set_a_limit() {
    let server = Tenant::classic().with("limits.request_time = '2s'").serve();
    let [mut plain, mut limited] =
        ["", "?limit=1"].map(|query| server.request(&format!("/capacity/rows.php{query}")).begin());
    assert_eq!([plain.head().status, limited.head().status], [200; 2]);
    assert_eq!(plain.rest_of_stream().unwrap().len(), 25);
    assert!(limited.rest_of_stream().is_err());
}

#[test]
fn slow_downloads_do_not_block_a_tenants_other_requests() {
    for tenant in [Tenant::classic(), Tenant::snapshot()] {
        let server = tenant.with("workers = 1\nspool_max_bytes = 0").serve();
        let mut download = begin_download(&server, 50 << 20, "");
        assert_eq!(server.get("/hello.php").text(), "hello");
        assert_eq!(receive(&mut download, 50 << 20), 50 << 20);
        // The extra instance is retired, so the pool is back at its configured size.
        server.await_line("event", "retired");
    }
}

#[test]
fn a_slow_download_leaves_room_on_disk_for_a_post() {
    // The spool may take half of the disk. In the second case the tenant's own files leave less than that.
    for own_bytes in [0, 20 << 20] {
        let server = Tenant::classic().with("limits.disk = '32MiB'").serve();
        File::create(server.path("data/own")).unwrap().set_len(own_bytes).unwrap();
        let _download = begin_download(&server, 70 << 20, "");
        server.await_line("limit", "limits.disk");
        assert_eq!(post(&server, 300_000), 200);
        server.await_line("message", "noted 300000");
    }
}

#[test]
fn large_bodies_past_the_spool_get_507_and_leave_room_for_a_small_one() {
    const LENGTH: usize = 4 << 20;
    let server = Tenant::classic().with("workers = 1\nlimits.disk = '32MiB'\nqueue_wait_timeout_ms = 60000").serve();
    let mut held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    let request = server.request("/capacity/note.php").method("PUT").header("Content-Length", LENGTH);
    let mut uploads: Vec<_> = (0..8).map(|_| request.begin()).collect();
    for upload in &mut uploads {
        // The server may close a rejected upload before all of it is sent.
        let _ = upload.stream.get_mut().write_all(&vec![0; LENGTH]);
    }
    server.await_lines(4, "limit", "limits.disk");
    let mut small = server.request("/capacity/note.php").post("text/plain", vec![0; 300_000]).begin();
    server.release_scripts();
    assert_eq!([held.response().status, small.response().status], [200; 2]);
    let statuses: Vec<_> = uploads.iter_mut().map(|upload| upload.response().status).collect();
    let served = statuses.iter().filter(|status| **status == 200).count();
    assert!((1..=4).contains(&served) && statuses.iter().all(|status| [200, 507].contains(status)), "{statuses:?}");
    assert_eq!(post(&server, LENGTH), 200);
    assert_eq!(server.request("/hello.php").method("PUT").header("Content-Length", 17 << 20).send().status, 413);
}
