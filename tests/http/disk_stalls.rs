//! A stalled disk blocks only the tenants whose files are on it.

use super::stalling_disk::{CONTENTS, StallingDisk};
use crate::support::{Server, Tenant, wait_until};

const VARIABLES: super::Pairs = &[("TOKIO_WORKERS", "1"), ("INTERNAL_ADDR", ":0")];

#[track_caller]
fn assert_others_are_served(server: &Server) {
    server.write("classic/own.txt", "own");
    assert_eq!(["/own.txt", "/hello.php"].map(|path| server.get(path).text()), ["own", "hello"]);
    for path in ["/healthz", "/readyz", "/metrics", "/config?tenant=slow"] {
        assert_eq!(server.internal(path).status, 200, "{path}");
    }
}

#[test]
fn requests_for_a_stalled_disk_hold_a_few_threads_and_no_http_thread() {
    let disk = StallingDisk::mount();
    let slow = format!("[tenants.slow]\nhosts = ['slow']\ndir = '{}'", disk.path().display());
    let server = Server::with_preamble(&slow, &[Tenant::classic()], VARIABLES);
    // In the first round the tenant's folders are not open yet. In the second they are, and the file is cached.
    for _ in 0..2 {
        let stall = disk.stall();
        let paths = (0..40).map(|number| if number % 2 == 0 { "/a.txt".to_owned() } else { format!("/{number}/a") });
        let waiting: Vec<_> = paths.map(|path| server.request_to("slow", &path).begin()).collect();
        wait_until("a thread to wait for the disk", || stall.waiting() > 0);
        assert_others_are_served(&server);
        assert!(stall.waiting() <= 8, "{} threads are waiting", stall.waiting());
        drop(stall);
        for (number, mut connection) in waiting.into_iter().enumerate() {
            assert_eq!(connection.response().outcome(), [(200, CONTENTS), (404, "404 Not Found")][number % 2]);
        }
    }
}

#[test]
fn scripts_that_wait_for_a_stalled_disk_leave_threads_for_other_tenants() {
    let disk = StallingDisk::mount();
    let keys = format!("workers = 1\nmounts = [{{ host = '{}', guest = '/slow' }}]", disk.path().display());
    // There are more stalled tenants than PHP has threads.
    let count = std::thread::available_parallelism().unwrap().get() + 3;
    let names: Vec<&str> = (1..count).map(|number| &*format!("slow{number}").leak()).chain(["slow"]).collect();
    let slow = names.iter().map(|name| Tenant::site(name).with(&keys));
    let server = Server::with_variables(&[Tenant::classic()].into_iter().chain(slow).collect::<Vec<_>>(), VARIABLES);
    let read = |name: &&str| server.request_to(name, "/files/call.php?f=file_get_contents&a[]=/slow/a.txt").begin();
    for mut connection in names.iter().map(read) {
        assert_eq!(connection.response().json(), CONTENTS);
    }
    let stall = disk.stall();
    let waiting: Vec<_> = names.iter().map(read).collect();
    wait_until("each script to wait for the disk", || stall.waiting() >= count);
    assert_others_are_served(&server);
    drop(stall);
    for mut connection in waiting {
        assert_eq!(connection.response().json(), CONTENTS);
    }
}

#[test]
fn a_reload_that_waits_for_a_stalled_disk_does_not_block_shutdown() {
    let disk = StallingDisk::mount();
    let slow = format!("[tenants.slow]\nhosts = ['slow']\ndir = '{}'", disk.path().display());
    let mut server = Server::with_preamble(&slow, &[Tenant::classic()], VARIABLES);
    server.edit_manifest(|text| text.replace("['slow']", "['slower']"));
    let stall = disk.stall();
    server.process.signal(rustix::process::Signal::HUP);
    wait_until("the reload to wait for the disk", || stall.waiting() > 0);
    assert_others_are_served(&server);
    server.process.terminate();
    server.await_line("message", "All connections drained");
    assert!(server.log_lines("event", "reloaded").is_empty());
    drop(stall);
    assert!(server.process.wait().success());
}
