//! Quotas on disk, CPU time and the resources that all tenants share. Each is enforced, named in the log, and released.

use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, eventually, wait_until};
use serde_json::json;
use std::fs;

const FULL: &str = "No space left on device";

/// Writes until the disk quota is reached, and returns how many KiB fitted.
fn fill(server: &Server, query: &str) -> u32 {
    server.get(&format!("/files/fill.php?{query}")).text().parse().unwrap()
}

#[test]
fn writable_folders_and_tmp_share_the_disk_quota_and_deleting_releases_it() {
    let server = Tenant::classic().with("limits.disk = '1MiB'").serve();
    let free = server.call("disk_free_space", &["/app/data"]).as_u64().unwrap();
    assert!(server.call("disk_total_space", &["/app/data"]) == 1 << 20 && free > 1000 << 10);
    assert_eq!(u64::from(fill(&server, "path=/app/data/one")) << 10, free);
    server.await_line("limit", "limits.disk");
    assert_eq!((fill(&server, "path=/tmp/other"), server.call("disk_free_space", &["/tmp"])), (0, json!(0)));
    server.assert_refused("mkdir", &["/tmp/folder"], FULL);
    assert_eq!(server.call("unlink", &["/app/data/one"]), true);
    assert_eq!(u64::from(fill(&server, "path=/tmp/other")) << 10, free);
}

#[test]
fn sparse_and_unlinked_files_count_against_the_quota_until_their_instance_traps() {
    let server = Tenant::classic().with("workers = 1\nlimits.disk = '1MiB'").serve();
    assert_eq!(server.get("/files/sparse.php").json(), json!([false, false, 0]));
    let room = fill(&server, "path=/tmp/gone&unlink");
    assert!((1000..1024).contains(&room), "{room}");
    assert_eq!(server.get("/files/fill.php?path=/tmp/gone&unlink&crash").status, 500);
    server.await_line("event", "instance_lost");
    assert_eq!(fill(&server, "path=/tmp/gone&unlink"), room);
}

#[test]
fn disk_usage_is_rescanned_after_a_restart_and_when_the_operator_frees_space() {
    let mut server = Tenant::classic().with("limits.disk = '1MiB'").serve();
    let room = fill(&server, "path=/app/data/one");
    server.restart_process();
    assert_eq!(fill(&server, "path=/tmp/other"), 0);
    fs::remove_file(server.path("data/one")).unwrap();
    wait_until("the free space to be noticed", || fill(&server, "path=/tmp/other") == room);
}

#[test]
fn files_folders_and_links_are_counted() {
    let server = Tenant::classic().with("limits.files = 3").serve();
    for (function, arguments) in
        [("touch", &["/tmp/a"][..]), ("mkdir", &["/app/data/b"]), ("link", &["/tmp/a", "/tmp/c"])]
    {
        assert_eq!(server.call(function, arguments), true);
    }
    server.assert_refused("touch", &["/tmp/d"], FULL);
    server.assert_refused("symlink", &["a", "/tmp/d"], FULL);
    server.await_line("limit", "limits.files");
    assert_eq!([server.call("rename", &["/tmp/c", "/tmp/e"]), server.call("rmdir", &["/app/data/b"])], [true, true]);
    assert_eq!(server.call("touch", &["/tmp/d"]), true);
}

#[test]
fn computing_counts_against_request_cpu_and_waiting_does_not() {
    in_every_mode("limits = { request_cpu = '300ms', request_time = '1h' }", |server| {
        assert_eq!(server.call("usleep", &["600000"]), json!(null));
        assert_eq!(server.get("/faults/loop.php").outcome(), (504, "status 2"));
        server.await_line("limit", "limits.request_cpu");
        assert_eq!(server.get("/hello.php").text(), "hello");
    });
}

#[test]
fn a_tenant_over_its_cpu_share_is_throttled_and_not_killed() {
    let server = Tenant::classic().with("limits = { cpu = 0.1, request_cpu = '200ms', request_time = '1h' }").serve();
    let start = std::time::Instant::now();
    assert_eq!(server.get("/faults/loop.php").outcome(), (504, "status 2"));
    // This is a lower bound, so a busy machine cannot make the test fail.
    assert!(start.elapsed().as_millis() >= 1500 && server.log_lines("event", "instance_lost").is_empty());
}

#[test]
fn sockets_fibers_and_request_slots_are_released_after_a_trap() {
    let limits = "workers = 1\nlimits = { connections = 10, fibers = 7, concurrent_requests = 1 }";
    let server = Tenant::classic().with(limits).serve();
    assert_eq!(server.call("touch", &["/app/data/go"]), true);
    let answer = |query: &str| {
        let ask = || server.get(&format!("/faults/hold.php?sockets&fibers{query}"));
        eventually("room for a request", || Some(ask()).filter(|answer| answer.status != 529))
    };
    for round in 1..=2 {
        assert_eq!((answer("").text(), answer("&crash").status), ("17".into(), 500));
        server.await_lines(round, "event", "instance_lost");
    }
    server.await_line("limit", "limits.connections");
}

#[test]
fn native_stacks_count_as_memory() {
    let server = Tenant::classic().with("limits.memory = '64MiB'").serve();
    let before = server.process.reset_peak_rss();
    assert_eq!(server.get("/faults/deep-fibers.php?count=500").status, 500);
    server.await_line("limit", "limits.memory");
    assert!(server.process.status_kib("VmHWM") - before < 150 << 10);
    assert_eq!(server.get("/faults/deep-fibers.php?count=5").text(), "held");
}

#[test]
fn the_server_memory_limit_refuses_the_largest_tenant_and_spares_a_small_one() {
    let tenants = [Tenant::classic(), Tenant::classic().named("small")];
    let server = Server::with_preamble("server.memory = '200MiB'", &tenants, &[]);
    let mut holding = server.request("/faults/hold.php?megabytes=120").begin();
    server.await_line("message", "holding");
    assert_eq!(server.get("/faults/allocate.php?megabytes=60").status, 500);
    assert_eq!(server.await_line("limit", "server.memory")["tenant"], "classic");
    assert_eq!(server.request_to("small", "/faults/allocate.php?megabytes=10").send().text(), "held");
    server.release_scripts();
    holding.response().text();
    wait_until("the memory to be released", || server.get("/faults/allocate.php?megabytes=60").status == 200);
}

#[test]
fn one_tenant_cannot_use_up_the_pools_stacks() {
    let limits = "workers = 4\nlimits = { fibers = 1000000, memory = '4GiB' }";
    let server =
        Server::of(&[Tenant::classic().with(limits), Tenant::classic().named("other").with("limits.fibers = 50")]);
    let mut greedy = server.request("/faults/hold.php?fibers").begin();
    server.await_line("message", "holding");
    assert_eq!(server.await_line("limit", "vm.max_map_count")["tenant"], "classic");
    assert_eq!(server.request_to("other", "/faults/fibers.php").send().text(), "50");
    server.release_scripts();
    assert!(greedy.response().text().parse::<u32>().unwrap() > 10_000);
}
