//! Who gets an instance when there are too few for all.

use crate::support::process::{Process, copy_folder};
use crate::support::{KRAAL, Server, Tenant, at_once, checkout, eventually, folder_with, own_user};
use std::fs;
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// Tenants `t0`, `t1` and so on, which all serve the folder `site`.
fn many_tenants(count: usize, top: &str) -> TempDir {
    let table = |number| format!("[tenants.t{number}]\nhosts = ['t{number}']\ndir = 'site'\n");
    let manifest = format!("{top}\n{}", (0..count).map(table).collect::<String>());
    let folder = folder_with(&[("kraal.toml", &manifest)]);
    copy_folder(&checkout().join("tests/fixtures/site"), &folder.path().join("site"));
    folder
}

/// `script` runs the server as `"$@"`.
fn start_by_shell(script: &str, folder: TempDir) -> Server {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", script, "sh", KRAAL, "serve", "--user", &own_user(), "kraal.toml"]);
    Server::start_as(&mut shell, folder, &[])
}

fn ask_each_once(server: &Server, count: usize) {
    for number in 0..count {
        assert_eq!(
            server.request_to(&format!("t{number}"), "/hello.php").send().outcome(),
            (200, "hello"),
            "t{number}"
        );
    }
}

#[test]
fn a_minimum_of_workers_gives_way_to_a_tenant_that_has_no_memory() {
    let defaults =
        "workers = 1\nmode = 'worker'\nentry = 'worker.php'\nenv = { BOOT = 'capacity/large-boot.php', MIB = 8 }";
    let folder = many_tenants(40, &format!("server.memory = '200MiB'\n[defaults]\n{defaults}"));
    let server = Server::start(folder, &["kraal.toml"], &[]);
    ask_each_once(&server, 40);
    assert!(!server.lines("event", "retired").is_empty());
}

#[test]
fn a_minimum_of_workers_gives_way_to_a_tenant_that_has_no_descriptors() {
    let server = start_by_shell("ulimit -n 400 && exec \"$@\"", many_tenants(200, "defaults.workers = 1"));
    ask_each_once(&server, 200);
    assert!(!server.lines("event", "retired").is_empty());
}

#[test]
fn a_minimum_that_has_given_way_comes_back_with_the_room() {
    let tenants = [
        Tenant::classic(),
        Tenant::worker()
            .with("workers = 1\nini.memory_limit = -1\nenv = { BOOT = 'capacity/large-boot.php', MIB = 132 }"),
    ];
    let server = Server::with_top("server.memory = '200MiB'", &tenants, &[]);
    server.await_line("event", "instance_started");
    let mut holding = server.request("/faults/hold.php?megabytes=48").begin();
    assert_eq!(server.await_line("event", "retired")["tenant"], "worker");
    server.give_sign();
    assert_eq!(holding.response().status, 200);
    let starts = || server.lines("event", "instance_started").iter().filter(|line| line["tenant"] == "worker").count();
    eventually("the worker to be started again", || (starts() >= 2).then_some(()));
}

#[test]
fn with_no_manifest_a_burst_of_slow_requests_is_served() {
    let page = fs::read_to_string(checkout().join("tests/fixtures/site/capacity/quarter.php")).unwrap();
    let server = Server::start(folder_with(&[("public/index.php", &page)]), &[], &[("DOCUMENT_ROOT", "public")]);
    // Sixty are too many for one worker even within the wait of ten seconds.
    for count in [30, 60] {
        assert_eq!(at_once(count, |_| server.get("/").status), vec![200; count]);
    }
}

#[test]
fn by_default_a_request_may_compute_for_all_of_its_time() {
    let server = Tenant::classic().with("limits.request_time = '5min'").serve();
    let mut installer = server.request("/capacity/compute.php?seconds=10.2").begin();
    installer.stream.get_ref().set_read_timeout(None).unwrap();
    assert_eq!(installer.response().outcome(), (200, "installed"));
}

/// Tokio panics if it needs a thread for work on the disk, as an instance's start does, and the kernel forbids one.
#[test]
fn a_panic_while_an_instance_starts_costs_no_place_in_its_pool() {
    const TENANTS: usize = 4;
    let folder = many_tenants(TENANTS, "[defaults]\nworkers = 1\nenabled = false");
    let server = start_by_shell("exec \"$@\" 3>&2 2>panics", folder);
    let threads =
        fs::read_dir(format!("/proc/{}/task", server.process.0.id())).unwrap().map(|task| task.unwrap().path());
    let of_php: Vec<_> =
        threads.filter(|task| fs::read_to_string(task.join("comm")).is_ok_and(|name| name == "kraal-php\n")).collect();
    let mut strace = Command::new("strace");
    strace.args(["-e", "trace=clone,clone3", "-e", "inject=clone,clone3:error=EPERM"]).stderr(Stdio::null());
    for thread in &of_php {
        strace.arg("-p").arg(thread.file_name().unwrap());
    }
    let strace = Process::start(&mut strace);
    let is_traced =
        |thread: &std::path::PathBuf| !fs::read_to_string(thread.join("status")).unwrap().contains("TracerPid:\t0\n");
    eventually("strace to attach", || of_php.iter().all(is_traced).then_some(()));

    server.edit_manifest(|manifest| manifest.replace("enabled = false", ""));
    assert!(server.kraal(&["reload"]).0);
    eventually("a panic", || server.read("panics").contains("panicked").then_some(()));
    drop(strace);
    for number in 0..TENANTS {
        let ask = || server.request_to(&format!("t{number}"), "/hello.php").send().status;
        assert_eq!(
            eventually("the pause after a failed start to end", || Some(ask()).filter(|status| *status != 503)),
            200
        );
    }
    server.await_line("message", "cannot start: PHP crashed: the host panicked");
}

#[test]
fn minimums_that_do_not_fit_are_not_started_again_and_again() {
    let defaults =
        "workers = 1\nmode = 'worker'\nentry = 'worker.php'\nenv = { BOOT = 'capacity/large-boot.php', MIB = 35 }";
    let folder = many_tenants(5, &format!("server.memory = '200MiB'\n[defaults]\n{defaults}"));
    let server = Server::start(folder, &["kraal.toml"], &[]);
    server.await_lines(6, "event", "instance_started");
    let first_return = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(4));
    // Each tenant starts once, returns once with no pause, and after that at most every five seconds.
    let starts = server.lines("event", "instance_started").len();
    let pauses = usize::try_from(first_return.elapsed().as_secs() / 5).unwrap();
    assert!(starts <= 5 * (2 + pauses), "{starts} starts");
}
