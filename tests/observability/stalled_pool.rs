//! Detecting a stalled pool: one whose requests are queued while no worker takes them.

use super::INTERNAL;
use super::metrics::assert_metrics_change;
use crate::support::{Server, folder_with, wait_until};
use std::time::Duration;

const WORKER: &str = r"<?php set_time_limit(0); while (file_exists(__DIR__ . '/block')) { usleep(10_000); clearstatcache(); }
    oxphp_worker(fn () => OxPHP\Server\Worker::current()->scheduleExit());";

#[test]
fn a_stalled_pool_is_not_ready_until_it_serves_again() {
    let variables = [
        INTERNAL,
        ("WORKER_MODE_ENABLED", "1"),
        ("ENTRY_FILE", "worker.php"),
        ("PHP_WORKERS", "1"),
        ("QUEUE_WAIT_TIMEOUT_MS", "300"),
    ];
    let server = Server::start(folder_with(&[("worker.php", WORKER)]), &["."], &variables);
    server.await_line("event", "instance_started");
    server.write("block", "");
    assert_eq!(server.get("/").status, 200);
    assert_eq!(server.get("/").status, 529);
    assert_eq!(server.await_line("event", "pool_stalled")["workers_idle"], 1);
    assert_eq!(server.internal("/readyz").status, 200);

    assert_metrics_change(&server, "oxphp_pool_stalled", || {
        std::thread::sleep(Duration::from_secs(40));
        assert_eq!(server.get("/").status, 529);
    });
    let health = server.internal("/health");
    assert_eq!((server.internal("/readyz").status, health.status), (503, 503));
    assert!(String::from_utf8(health.body).unwrap().contains(r#""pool_stalled":true"#));
    std::fs::remove_file(server.folder.path().join("block")).unwrap();
    wait_until("an answer", || server.get("/").status == 200);
    server.await_line("event", "pool_recovered");
    assert_eq!(server.internal("/readyz").status, 200);
}
