//! How instances are shared out when memory or descriptors are too few for all tenants.

use crate::support::process::{Process, copy_folder};
use crate::support::{
    KRAAL, Server, Tenant, checkout, current_uid, eventually, folder_with, in_parallel, metrics, wait_until,
};
use std::fs;
use std::ops::Range;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// Writes a manifest with the tenants `t0`, `t1` and so on, which all serve the folder `site`.
fn many_tenants(count: usize, preamble: &str) -> TempDir {
    let table = |number| format!("[tenants.t{number}]\nhosts = ['t{number}']\ndir = 'site'\n");
    let manifest = format!("{preamble}\n{}", (0..count).map(table).collect::<String>());
    let folder = folder_with(&[("kraal.toml", &manifest)]);
    copy_folder(&checkout().join("tests/fixtures/site"), &folder.path().join("site"));
    folder
}

/// Starts the server through a shell script, which gets the server's command line as `"$@"`.
fn start_by_shell(script: &str, folder: TempDir) -> Server {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "sh", KRAAL, "serve", "--user", &current_uid(), "kraal.toml"]);
    Server::start_as(&mut shell, folder, &[])
}

fn request_each_once(server: &Server, tenants: Range<usize>) {
    for number in tenants {
        assert_eq!(
            server.request_to(&format!("t{number}"), "/hello.php").send().outcome(),
            (200, "hello"),
            "t{number}"
        );
    }
}

#[test]
fn minimum_workers_are_evicted_when_another_tenant_needs_memory() {
    let defaults =
        "workers = 1\nmode = 'worker'\nentry = 'worker.php'\nenv = { BOOT = 'capacity/large-boot.php', MIB = 8 }";
    let folder = many_tenants(40, &format!("server.memory = '200MiB'\n[defaults]\n{defaults}"));
    let server = Server::start(folder, &["kraal.toml"], &[]);
    request_each_once(&server, 0..40);
    assert!(!server.log_lines("event", "retired").is_empty());
}

#[test]
fn minimum_workers_are_evicted_when_another_tenant_needs_descriptors() {
    let server = start_by_shell("ulimit -n 400 && exec \"$@\"", many_tenants(200, "defaults.workers = 1"));
    // Several at a time arrive faster than idle instances are evicted, so some must wait for a descriptor.
    in_parallel(10, |client| request_each_once(&server, client * 20..(client + 1) * 20));
    assert!(!server.log_lines("event", "retired").is_empty());
}

#[test]
fn evicted_minimum_workers_restart_when_memory_is_free() {
    let tenants = [
        Tenant::classic(),
        Tenant::worker()
            .with("workers = 1\nini.memory_limit = -1\nenv = { BOOT = 'capacity/large-boot.php', MIB = 132 }"),
    ];
    let server = Server::with_preamble("server.memory = '200MiB'", &tenants, &[]);
    server.await_line("event", "instance_started");
    let mut holding = server.request("/faults/hold.php?megabytes=48").begin();
    assert_eq!(server.await_line("event", "retired")["tenant"], "worker");
    server.release_scripts();
    assert_eq!(holding.response().status, 200);
    let starts =
        || server.log_lines("event", "instance_started").iter().filter(|line| line["tenant"] == "worker").count();
    wait_until("the worker to be started again", || starts() >= 2);
}

#[test]
fn with_no_manifest_a_burst_of_slow_requests_is_served() {
    let page = fs::read_to_string(checkout().join("tests/fixtures/site/capacity/quarter.php")).unwrap();
    let server = Server::start(folder_with(&[("public/index.php", &page)]), &[], &[("DOCUMENT_ROOT", "public")]);
    // One worker alone could not serve sixty of these within the queue timeout of ten seconds.
    for count in [30, 60] {
        assert_eq!(in_parallel(count, |_| server.get("/").status), vec![200; count]);
    }
}

#[test]
fn by_default_a_request_may_compute_for_all_of_its_time() {
    let server = Tenant::classic().with("limits.request_time = '5min'").serve();
    let mut installer = server.request("/capacity/compute.php?seconds=10.2").begin();
    installer.stream.get_ref().set_read_timeout(None).unwrap();
    assert_eq!(installer.response().outcome(), (200, "installed"));
}

/// Starting an instance needs a blocking thread, and Tokio panics if the kernel refuses to create one. strace injects
/// that refusal.
#[test]
fn a_panic_while_an_instance_starts_leaks_no_pool_slot() {
    const TENANTS: usize = 4;
    let folder = many_tenants(TENANTS, "[defaults]\nworkers = 1\nenabled = false");
    let server = start_by_shell("exec \"$@\" 3>&2 2>panics", folder);
    let threads =
        fs::read_dir(format!("/proc/{}/task", server.process.0.id())).unwrap().map(|task| task.unwrap().path());
    let php_threads: Vec<_> =
        threads.filter(|task| fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "kraal-php\n")).collect();
    let mut strace = Command::new("strace");
    strace.args(["-e", "trace=clone,clone3", "-e", "inject=clone,clone3:error=EPERM"]).stderr(Stdio::null());
    for thread in &php_threads {
        strace.arg("-p").arg(thread.file_name().unwrap());
    }
    let strace = Process::start(&mut strace);
    let is_traced =
        |thread: &std::path::PathBuf| !fs::read_to_string(thread.join("status")).unwrap().contains("TracerPid:\t0\n");
    wait_until("strace to attach", || php_threads.iter().all(is_traced));

    server.edit_manifest(|manifest| manifest.replace("enabled = false", ""));
    assert!(server.kraal(&["reload"]).0);
    wait_until("a panic", || server.read("panics").contains("panicked"));
    drop(strace);
    for number in 0..TENANTS {
        let status = || server.request_to(&format!("t{number}"), "/hello.php").send().status;
        assert_eq!(
            eventually("the pause after a failed start to end", || Some(status()).filter(|status| *status != 503)),
            200
        );
    }
    server.await_line("message", "cannot start: PHP crashed: the host panicked");
}

#[test]
fn a_worker_is_charged_for_its_whole_boot_before_its_first_request() {
    let tenant = Tenant::worker().with("workers = 1\nenv = { BOOT = 'capacity/large-boot.php', MIB = 35 }");
    let server = Server::with_variables(&[tenant], &[("INTERNAL_ADDR", "0")]);
    server.await_line("event", "instance_started");
    let used = metrics::current(&server, "kraal_usage limit=\"limits.memory\"").unwrap();
    assert!(used >= f64::from(35 << 20), "{used}");
}

#[test]
fn a_request_is_charged_for_what_it_has_touched_before_a_long_wait() {
    let server = Server::with_variables(&[Tenant::classic()], &[("INTERNAL_ADDR", "0")]);
    let _waiting = server.script("$held = str_repeat('x', 35 << 20); sleep(600); return $held;").begin();
    let used = || metrics::current(&server, "kraal_usage limit=\"limits.memory\"");
    wait_until("the charge", || used() >= Some(f64::from(35 << 20)));
}

#[test]
fn minimum_workers_that_do_not_fit_restart_with_a_backoff() {
    let defaults =
        "workers = 1\nmode = 'worker'\nentry = 'worker.php'\nenv = { BOOT = 'capacity/large-boot.php', MIB = 35 }";
    let folder = many_tenants(5, &format!("server.memory = '200MiB'\n[defaults]\n{defaults}"));
    let server = Server::start(folder, &["kraal.toml"], &[]);
    server.await_lines(6, "event", "instance_started");
    let first_restart = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(4));
    // Each tenant starts once, restarts once immediately, and from then on at most every five seconds.
    let starts = server.log_lines("event", "instance_started").len();
    let pauses = usize::try_from(first_restart.elapsed().as_secs() / 5).unwrap();
    assert!(starts <= 5 * (2 + pauses), "{starts} starts");
}
