//! What is said of the room on disk, and what happens when there is none.

use crate::support::Tenant;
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
    // Longer than the least time between two counts of so few files.
    std::thread::sleep(Duration::from_millis(200));
    assert!(server.get("/files/fill.php?path=/app/data/new").text().parse::<u32>().unwrap() > 1000);
}
