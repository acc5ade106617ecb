//! `kraal reload`, `kraal restart` and SIGHUP: changing the tenants of a running server.

use crate::support::{Server, Tenant, folder_with, in_parallel, metrics, wait_until};
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

fn worker(name: &'static str) -> Tenant {
    Tenant::worker().named(name).with("workers = 1")
}

#[track_caller]
fn assert_fails((succeeded, report): (bool, String), reason: &str) {
    assert!(!succeeded && report.contains(reason), "{report}");
}

#[test]
fn sighup_adds_changes_and_removes_tenants_and_unchanged_ones_keep_their_instances() {
    let server = Server::of(&[worker("changed").with("env.V = 'old'"), worker("kept"), worker("removed")]);
    let kept = server.worker_id_in("kept");
    let mut parked = ["changed", "removed"].map(|host| server.request_to(host, "/workers/park.php").begin());
    server.await_lines(2, "message", "parked");
    server.edit_manifest(|old| {
        let old = old.replace("'old'", "'new'");
        format!("\n\n{}[tenants.added]\nhosts = ['added']\ndir = 'new'", old.split("[tenants.removed]").next().unwrap())
    });
    server.write("new/index.php", "added");
    server.process.signal(Signal::HUP);
    let line = server.await_line("event", "reloaded");
    assert_eq!([&line["added"], &line["changed"], &line["removed"]], [1, 1, 1]);

    assert_eq!((server.worker_id_in("kept"), server.call("getenv", &["V"])), (kept, "new".into()));
    assert_eq!(["added", "removed"].map(|host| server.request_to(host, "/").send().status), [200, 404]);
    for path in ["changed/data/go", "removed/data/go"] {
        server.write(path, "");
    }
    for connection in &mut parked {
        connection.response().text();
    }
    server.await_lines(2, "message", "the worker script went on after its loop");
}

#[test]
fn no_request_is_dropped_while_its_tenant_is_replaced_again_and_again() {
    let server = Server::of(&[Tenant::classic().with("env.V = 0"), worker("worker")]);
    let is_done = AtomicBool::new(false);
    let served = in_parallel(9, |number| {
        let mut served = 0;
        while number > 0 && !is_done.load(Relaxed) {
            let request = server.request_to(["classic", "worker"][number % 2], "/sapi/echo-body.php");
            assert_eq!(request.post("text/plain", "body").send().text(), "body");
            served += 1;
        }
        let replace = |version: u32| {
            server.edit_manifest(|old| old.replace(&format!("V = {version}"), &format!("V = {}", version + 1)));
            server.kraal(&["reload"]).0 && server.kraal(&["restart", "worker"]).0
        };
        let is_fine = number > 0 || (0..20).all(replace);
        is_done.store(true, Relaxed);
        assert!(is_fine);
        served
    });
    assert!(served.iter().sum::<u32>() > 0 && server.call("getenv", &["V"]) == "20");
}

#[test]
fn an_invalid_manifest_leaves_the_old_one_serving_and_says_why() {
    let server = worker("site").serve();
    let before = server.worker_id_in("site");
    server.edit_manifest(|old| old.replace("workers = 1", "workers = 'many'"));
    assert_fails(server.kraal(&["reload"]), "the old manifest stays in force: kraal.toml:8: cannot use `many`");
    server.await_line("event", "reload_failed");
    assert_eq!(server.worker_id_in("site"), before);
    assert!(server.kraal(&["restart", "site"]).0 && server.worker_id_in("site") != before);
}

#[test]
fn a_change_that_needs_a_new_process_points_to_replace() {
    let server = worker("site").serve();
    let elsewhere = folder_with(&[]);
    server.edit_manifest(|old| format!("[server]\nmemory = '1GiB'\n{old}"));
    let (succeeded, report) = server.kraal(&["reload"]);
    assert!(
        succeeded && report.contains("[server] has changed, and is not applied: use `kraal serve --replace`"),
        "{report}"
    );
    server.edit_manifest(|old| format!("{old}[tenants.far]\nhosts = ['far']\ndir = '{}'", elsewhere.path().display()));
    assert_fails(
        server.kraal(&["reload"]),
        "outside what the server could open when it started: use `kraal serve --replace`",
    );
    assert_eq!(server.request_to("far", "/").send().status, 404);
}

#[test]
fn a_tenant_whose_included_file_breaks_keeps_its_old_settings() {
    let tenant = |name, value| format!("[tenants.{name}]\nhosts = ['{name}']\ndir = 'site'\nenv.V = '{value}'\n");
    let manifest = "include = ['shop.toml']\n[tenants.rest]\nhosts = ['*']\ndir = 'site'";
    let folder = folder_with(&[
        ("kraal.toml", manifest),
        ("shop.toml", &(tenant("blog", "old") + &tenant("shop", "old"))),
        ("site/index.php", "<?= getenv('V');"),
    ]);
    let server = Server::start(folder, &["kraal.toml"], &[]);
    let values = || ["blog", "shop"].map(|host| server.request_to(host, "/").send().text());
    let new = tenant("blog", "new") + &tenant("shop", "new");
    for (broken, reason) in [
        (format!("{new}wrokers = 1"), "shop.toml:9: unknown key `wrokers`"),
        (format!("{new}document_root = 'pubilc'"), "shop.toml:5: `shop`"),
        ("[tenants".to_owned(), "shop.toml:1"),
    ] {
        server.write("shop.toml", &broken);
        let outcome = server.kraal(&["reload"]);
        assert_eq!(values(), ["new", "old"]);
        assert_fails(outcome.clone(), reason);
        assert_fails(outcome, "`shop` keeps its old settings");
    }
    assert!(server.kraal(&["restart", "shop"]).0 && values() == ["new", "old"]);

    server.edit_manifest(|old| old.replace("'*'", "'shop'"));
    assert_fails(server.kraal(&["reload"]), "the old manifest stays in force");
    server.write("kraal.toml", manifest);
    server.write("shop.toml", &new);
    assert!(server.kraal(&["reload"]).0 && values() == ["new", "new"]);
}

#[test]
fn a_replaced_tenant_is_freed_once_its_requests_have_ended() {
    let server = Server::with_preamble("server.internal_addr = 0", &[Tenant::classic()], &[]);
    let memory = || metrics::current(&server, r#"kraal_server_usage resource="memory""#).unwrap();
    let before = memory();
    let stored =
        server.evaluate("return array_map(fn ($key) => apcu_store(\"$key\", random_bytes(100_000)), range(1, 80));");
    assert!(stored[79] == true && memory() > before + 8e6);
    assert!(server.kraal(&["restart", "classic"]).0);
    wait_until("its cache to be freed", || memory() < before + 4e6);
}

#[test]
fn a_restart_follows_a_swapped_symlink_and_rereads_secrets() {
    let releases = folder_with(&[("1/index.php", "1 <?= getenv('KEY');"), ("2/index.php", "2 <?= getenv('KEY');")]);
    let deploy = |release: &str| {
        symlink(release, releases.path().join("next")).unwrap();
        fs::rename(releases.path().join("next"), releases.path().join("current")).unwrap();
    };
    deploy("1");
    let manifest =
        format!("[tenants.site]\nhosts = ['*']\ndir = '{}/current'\nenv.KEY.file = 'key'", releases.path().display());
    let server = Server::start(folder_with(&[("kraal.toml", &manifest), ("key", "old")]), &["kraal.toml"], &[]);
    deploy("2");
    server.write("key", "new");
    assert_eq!(server.get("/").text(), "1 old");
    assert_eq!(server.kraal(&["restart", "site"]), (true, "restarted site\n".into()));
    assert_eq!(server.get("/").text(), "2 new");

    deploy("3");
    assert_fails(server.kraal(&["restart", "site"]), "`site` is left as it was");
    assert_fails(server.kraal(&["restart", "other"]), "no tenant `other`");
    assert_eq!(server.get("/").text(), "2 new");
}

#[test]
fn a_disabled_tenant_stops_at_once_and_answers_503() {
    let server = Server::of(&[worker("hacked").with("enabled = true\nlimits.request_time = '1h'"), worker("other")]);
    let mut parked = server.request("/workers/park.php").begin();
    server.await_line("message", "parked");
    server.edit_manifest(|old| old.replace("true", "false"));
    assert!(server.kraal(&["reload"]).0);
    assert_eq!([parked.response().status, server.get("/hello.php").status], [503, 503]);
    assert_eq!(server.request_to("other", "/hello.php").send().status, 200);
    assert_fails(server.kraal(&["restart", "hacked"]), "enabled = false");
    server.edit_manifest(|old| old.replace("false", "true"));
    assert!(server.kraal(&["reload"]).0 && server.get("/hello.php").status == 200);
}

#[test]
fn with_no_manifest_sighup_restarts_php() {
    let script = "<?php $born = random_int(0, PHP_INT_MAX); oxphp_worker(fn () => print $born);";
    let variables = [("ENTRY_FILE", "app.php"), ("WORKER_MODE_ENABLED", "1"), ("PHP_WORKERS", "1")];
    let server = Server::start(folder_with(&[("app.php", script)]), &["."], &variables);
    let before = server.get("/").text();
    server.process.signal(Signal::HUP);
    wait_until("another instance", || server.get("/").text() != before);
}

#[test]
fn a_command_says_when_no_server_is_running() {
    let mut server = Tenant::classic().serve();
    server.process.terminate();
    server.process.wait();
    assert_fails(server.kraal(&["restart", "classic"]), "cannot reach a server");
}

#[test]
fn a_new_file_that_claims_a_tenants_name_host_or_folder_changes_nothing() {
    let shop = "[tenants.shop]\nhosts = ['shop']\ndir = 'site'\nwritable = ['.']";
    let folder = folder_with(&[
        ("kraal.toml", "include = ['*.d']"),
        ("shop.d", shop),
        ("site/index.php", "shop"),
        ("other/", ""),
    ]);
    let server = Server::start(folder, &["kraal.toml"], &[]);
    for (name, host, dir) in [("shop", "new", "other"), ("new", "shop", "other"), ("new", "new", "site")] {
        server.write("new.d", &format!("[tenants.{name}]\nhosts = ['{host}']\ndir = '{dir}'"));
        assert_fails(server.kraal(&["reload"]), "the old manifest stays in force");
        assert_eq!(["shop", "new"].map(|host| server.request_to(host, "/").send().status), [200, 404]);
    }
}
