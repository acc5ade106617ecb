//! The state folder: one server owns it, and a site's state never passes to another site with the same name.

use crate::support::mocks::Resolver;
use crate::support::process::{Process, copy_folder, output_of};
use crate::support::tls::{curl, handshake};
use crate::support::{KRAAL, Server, Tenant, checkout, current_uid, folder_with};
use rustix::process::Signal;
use serde_json::json;
use std::fs;
use std::process::{Command, Stdio};

/// A script that prints the old contents of `/tmp/note`, and stores the query string there.
const NOTE: &str =
    "<?php echo @file_get_contents('/tmp/note'); file_put_contents('/tmp/note', $_SERVER['QUERY_STRING']);
    error_log(\"a line of $_SERVER[QUERY_STRING]\");";

const OTHER: &str = "[tenants.other]\nhosts = ['other']\ndir = 'one'\n";

fn manifest(hosts: &str, dir: &str) -> String {
    format!("{OTHER}[tenants.a]\nhosts = [{hosts}]\ndir = '{dir}'")
}

fn first_site() -> Server {
    let manifest = manifest("'first'", "one");
    let folder = folder_with(&[("kraal.toml", &manifest), ("one/index.php", NOTE), ("two/index.php", NOTE)]);
    let server = Server::start(folder, &["kraal.toml"], &[]);
    assert_eq!(swap_note(&server, "first", "first"), "");
    server
}

fn swap_note(server: &Server, host: &str, note: &str) -> String {
    server.request_to(host, &format!("/?{note}")).send().text()
}

fn reload(server: &mut Server, manifest: &str) {
    server.write("kraal.toml", manifest);
    assert!(server.kraal(&["reload"]).0);
}

fn stop_and_start(server: &mut Server, manifest: &str) {
    server.write("kraal.toml", manifest);
    server.restart_process();
}

#[test]
fn another_site_of_the_same_name_starts_empty_and_the_first_gets_its_state_back() {
    for apply in [reload, stop_and_start] {
        let server = &mut first_site();
        apply(server, OTHER);
        apply(server, &manifest("'second'", "two"));
        assert_eq!(swap_note(server, "second", "second"), "");
        apply(server, &manifest("'first'", "one"));
        assert_eq!(swap_note(server, "first", "first"), "first");
        let (_, log) = server.kraal(&["logs", "a"]);
        assert!(log.contains("a line of first") && !log.contains("a line of second"), "{log}");
        apply(server, &manifest("'second'", "two"));
        assert_eq!(swap_note(server, "second", "second"), "second");
    }
}

#[test]
fn a_removed_sites_last_lines_reach_no_other_site_and_it_can_come_back_meanwhile() {
    let server = &mut first_site();
    let slow = "<?php error_log('waiting'); while (!file_exists('go')) usleep(9000); error_log('last words');";
    server.write("one/slow.php", slow);
    let mut request = server.request_to("first", "/slow.php").begin();
    server.await_line("message", "waiting");
    reload(server, OTHER);
    reload(server, &manifest("'first'", "one"));
    assert!(server.kraal(&["logs", "a"]).0);
    reload(server, &manifest("'second'", "two"));
    server.write("one/go", "");
    assert_eq!(request.response().status, 200);
    server.await_line("message", "last words");
    assert_eq!(server.kraal(&["logs", "a"]), (true, String::new()));
}

#[test]
fn a_site_keeps_its_state_when_it_gains_a_host_moves_or_is_renamed() {
    let server = &mut first_site();
    for (hosts, dir) in [("'new', 'first'", "one"), ("'new'", "two"), ("'renamed'", "two")] {
        reload(server, &manifest(hosts, dir));
        assert_eq!(swap_note(server, hosts.split('\'').nth(1).unwrap(), "first"), "first");
    }
}

#[test]
fn a_command_for_another_site_of_the_same_name_has_that_sites_state() {
    let server = &mut first_site();
    server.write("kraal.toml", &manifest("'second'", "two"));
    let code = "echo @file_get_contents('/tmp/note'); file_put_contents('/tmp/note', 'command');";
    let ran = server.kraal(&["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", "a", "-r", code]);
    assert_eq!(ran, (true, String::new()));
    assert_eq!(swap_note(server, "first", "first"), "first");
    assert!(server.kraal(&["reload"]).0);
    assert_eq!(swap_note(server, "second", "second"), "command");
}

#[test]
fn a_lost_or_outdated_sites_json_gives_no_site_anothers_state() {
    for is_lost in [true, false] {
        let server = &mut first_site();
        let backup = server.read("state/sites.json");
        reload(server, &manifest("'second'", "two"));
        assert_eq!(swap_note(server, "second", "second"), "");
        if is_lost {
            fs::remove_file(server.folder.path().join("state/sites.json")).unwrap();
        } else {
            server.write("state/sites.json", &backup);
        }
        reload(server, &manifest("'third'", "two"));
        assert_eq!(swap_note(server, "third", "third"), "");
        reload(server, &manifest("'third'", "two"));
        assert_eq!(swap_note(server, "third", "third"), "third");
    }
}

#[test]
fn on_a_full_disk_a_new_site_under_an_old_name_waits_for_room_and_the_others_are_served() {
    let first = manifest("'first'", "one");
    let folder =
        folder_with(&[("kraal.toml", &first), ("one/index.php", NOTE), ("two/index.php", NOTE), ("state/", "")]);
    let server = Server::start_with_mounts("mount -t tmpfs -o size=256m,mode=700 tmpfs state", folder, &[]);
    let ballast = format!("/proc/{}/cwd/state/ballast", server.process.0.id());
    assert!(std::io::copy(&mut std::io::repeat(0), &mut fs::File::create(&ballast).unwrap()).is_err());

    let statuses = || ["second", "other"].map(|host| server.request_to(host, "/").send().status);
    server.write("kraal.toml", &manifest("'second'", "two"));
    server.process.signal(Signal::HUP);
    server.await_line("event", "reloaded");
    server.await_line("message", "`a` is a new site under an old name");
    assert_eq!(statuses(), [503, 200]);

    fs::remove_file(ballast).unwrap();
    server.process.signal(Signal::HUP);
    server.await_lines(2, "event", "reloaded");
    assert_eq!(statuses(), [200, 200]);
}

#[test]
fn a_second_server_on_one_state_folder_is_refused() {
    let server = Tenant::classic().serve();
    let mut command = Command::new(KRAAL);
    command.args(["serve", "--user", &current_uid(), "kraal.toml"]).env("LISTEN_ADDR", "127.0.0.1:0");
    let mut second = Process::start(command.current_dir(&server.folder).stdout(Stdio::null()).stderr(Stdio::piped()));
    assert!(!second.wait().success());
    let stderr = std::io::read_to_string(second.0.stderr.take().unwrap()).unwrap();
    assert!(stderr.contains("another server is using the state folder"), "{stderr}");
    assert!(server.kraal(&["reload"]).0);
    server.await_line("event", "reloaded");
}

/// Serves a manifest and a state folder that the first release wrote. The fixture has no images, which are only caches.
fn first_release() -> Server {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/first-release/."), folder.path());
    // This resolver never answers, so the server never contacts the certificate authority.
    let resolver = Resolver::start(usize::MAX).address.to_string();
    Server::start(folder, &["kraal.toml"], &[("RESOLVERS", &resolver)])
}

#[test]
fn a_manifest_and_a_state_folder_from_the_first_release_still_work() {
    let server = first_release();
    let stored = server.read("state/acme/authority.test%3A14000%2Fdir/shop.pem");
    let presented = handshake(server.listener("https_address"), "-servername shop.test").unwrap();
    assert!(stored.contains(presented.split("CERTIFICATE-----").nth(1).unwrap()));

    let mut visit = curl(server.listener("https_address"), "https://shop.test/");
    let page = output_of(visit.args(["--insecure", "--cookie", "PHPSESSID=visitor"]));
    let expected = |name| json!({ "session": name, "file": format!("kept by {name}"), "key": "sesame" });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&page).unwrap(), expected("shop.test"));
    let page = server.request_to("blog.test", "/").header("Cookie", "PHPSESSID=visitor").send();
    assert_eq!(page.json(), expected("blog.test"));
    assert!(server.kraal(&["reload"]).0 && server.log_lines("level", "ERROR").is_empty());
}

#[test]
fn no_new_site_inherits_the_state_of_a_tenant_that_the_first_release_removed() {
    let server = first_release();
    server.write("tenants.d/removed.toml", "[tenants.removed]\nhosts = ['new.test']\ndir = 'site'");
    assert!(server.kraal(&["reload"]).0);
    let page = server.request_to("new.test", "/").header("Cookie", "PHPSESSID=visitor").send();
    assert_eq!(page.json(), json!({ "session": null, "file": false, "key": "sesame" }));
    assert_eq!(server.read("state/tenants/removed/tmp/kept"), "kept by removed.test");
}

#[test]
fn no_new_site_inherits_the_state_of_a_tenant_that_was_removed_before_it_could_be_recorded() {
    for is_by_api in [true, false] {
        let invalid = "# Kraal rewrites this file at each change through the API. Delete this line to prevent that.
            [tenants.a]\nhosts = ['first']\ndir = 'one'\nenv.KEY = { file = 'missing' }";
        let server = Server::start(
            folder_with(&[
                ("kraal.toml", "server.tenants_dir = 'tenants.d'"),
                ("tenants.d/a.toml", invalid),
                ("one/index.php", NOTE),
                ("state/tenants/a/tmp/note", "first"),
            ]),
            &["kraal.toml"],
            &[],
        );
        if is_by_api {
            assert!(server.kraal(&["tenant", "remove", "a"]).0);
            assert!(server.kraal(&["tenant", "add", "a", "hosts=second", "dir=one"]).0);
        } else {
            for text in ["", "[tenants.a]\nhosts = ['second']\ndir = 'one'"] {
                server.write("tenants.d/a.toml", text);
                assert!(server.kraal(&["reload"]).0);
            }
        }
        assert_eq!(swap_note(&server, "second", "second"), "");
    }
}
