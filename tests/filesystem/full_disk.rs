//! How disk space is reported, and what happens when it runs out.

use crate::support::process::copy_folder;
use crate::support::{Server, Tenant, checkout, folder_with, wait_until};
use serde_json::json;
use std::fs;
use std::time::Duration;

#[test]
fn the_folders_above_the_mounts_have_the_tenants_disk_space() {
    let server = Tenant::classic().with("limits.disk = '1MiB'").serve();
    for path in ["/", "/dev", "/app"] {
        assert_eq!(server.call("disk_total_space", &[path]), 1 << 20, "{path}");
        assert_eq!(server.call("disk_free_space", &[path]), server.call("disk_free_space", &["/tmp"]), "{path}");
    }
    let (succeeded, total) = server.kraal(&["run", "-r", "echo (int) disk_total_space('/');"]);
    assert!(succeeded && total.parse::<u64>().unwrap() > 0, "{total}");
}

#[test]
fn no_write_is_refused_for_files_that_the_operator_has_removed() {
    let server = Tenant::classic().with("limits.disk = '1MiB'").serve();
    server.write("classic/data/large", &"x".repeat(1000 << 10));
    assert_eq!(server.get("/hello.php").text(), "hello");
    fs::remove_file(server.path("data/large")).unwrap();
    // This is longer than the minimum interval between two disk scans of so few files.
    std::thread::sleep(Duration::from_millis(200));
    assert!(server.get("/files/fill.php?path=/app/data/new").text().parse::<u32>().unwrap() > 1000);
}

/// Starts a server whose state folder is a small tmpfs, which a file named `ballast` has filled.
fn serve_with_full_state() -> Server {
    let manifest = "[tenants.classic]\nhosts = ['localhost']\ndir = 'site'
        [tenants.snapshot]\nhosts = ['snapshot']\ndir = 'site'\nmode = 'snapshot'\nentry = 'worker.php'";
    let folder = folder_with(&[("kraal.toml", manifest), ("state/", "")]);
    copy_folder(&checkout().join("tests/fixtures/site"), &folder.path().join("site"));
    let mounts = "mount -t tmpfs -o size=256m,mode=700 tmpfs state && fallocate -l 256M state/ballast";
    Server::start_with_mounts(mounts, folder, &[])
}

#[test]
fn a_full_state_disk_is_named_in_the_log_and_all_works_again_once_there_is_room() {
    let server = serve_with_full_state();
    let visit = || server.request("/files/visit.php").header("Cookie", "PHPSESSID=visitor");
    let upload = || visit().multipart(&[("file", "a.txt", b"text")]).send().json();
    let large_body = || server.request("/hello.php").post("text/plain", vec![b'x'; 6 << 20]).send().status;

    assert_eq!(visit().send().json(), json!([1, null]));
    let line = server.await_line("event", "disk_full");
    assert!(line["level"] == "ERROR" && line["tenant"] == "classic", "{line}");
    // 7 is PHP's UPLOAD_ERR_CANT_WRITE.
    assert_eq!(upload(), json!([1, 7]));
    assert_eq!(large_body(), 507);
    assert_eq!(server.request_to("snapshot", "/hello.php").send().text(), "hello");

    fs::remove_file(format!("/proc/{}/cwd/state/ballast", server.process.0.id())).unwrap();
    assert_eq!([upload(), upload()], [json!([1, 0]), json!([2, 0])]);
    wait_until("a large body to be accepted", || large_body() == 200);
}
