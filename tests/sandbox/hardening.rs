//! Process hardening: the privileges that the server drops, in case a guest escapes its sandbox.

use crate::support::process::copy_folder;
use crate::support::{KRAAL, Server, Tenant, checkout, current_uid, folder_with, kraal_in, write};
use serde_json::json;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

#[test]
fn every_thread_is_hardened_and_none_is_root() {
    let script =
        "<?php touch('/tmp/made'); chmod('/tmp/made', 0640); touch('/tmp/made', 5); echo filemtime('/tmp/made');";
    let folder =
        folder_with(&[("kraal.toml", "[tenants.site]\nhosts = ['*']\ndir = 'site'"), ("site/index.php", script)]);
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let server = Server::start_as(Command::new(KRAAL).args(["serve", "kraal.toml"]), folder, &[]);
    assert_eq!(server.get("/").text(), "5");
    let made = server.folder.path().join("state/tenants/site/tmp/made").metadata().unwrap();
    assert!(made.uid() != 0 && made.mode() & 0o777 == 0o640);

    let threads: Vec<_> = fs::read_dir(format!("/proc/{}/task", server.process.0.id())).unwrap().flatten().collect();
    assert!(threads.len() > 3);
    for status in threads.iter().filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok()) {
        let user = format!("Uid:{}\n", format!("\t{}", made.uid()).repeat(4));
        for line in [&user, "NoNewPrivs:\t1\n", "Seccomp:\t2\n", "CapPrm:\t0000000000000000\n"] {
            assert!(status.contains(line), "{line} is not in {status}");
        }
    }
    let line = server.await_line("event", "confined");
    assert!(line["seccomp"] == true && line["user"] != "root", "{line}");
    assert!(server.kraal(&["restart", "site"]).0 && server.get("/").text() == "5");
}

#[test]
fn when_landlock_is_on_no_other_path_can_be_opened() {
    let elsewhere = folder_with(&[]);
    let mount = format!("mounts = [{{ host = '{}/later', guest = '/later' }}]", elsewhere.path().display());
    let server = Tenant::classic().with(&mount).serve();
    write(elsewhere.path(), "later/file", "read");
    let is_on = server.await_line("event", "confined")["landlock"] != "off";
    let read = server.call("file_get_contents", &["/later/file"]);
    assert!(if is_on { read.as_str().unwrap().contains("Permission denied") } else { read == "read" }, "{read}");
}

#[test]
fn a_user_that_does_not_exist_stops_the_start() {
    let folder = folder_with(&[("kraal.toml", "server.listen_addr = 0\n[tenants.site]\nhosts = ['*']\ndir = '.'")]);
    let (succeeded, message) = kraal_in(folder.path(), &["serve", "--user", "no-one", "kraal.toml"]);
    assert!(!succeeded && message.contains("there is no user `no-one`"), "{message}");
}

#[test]
fn under_landlocks_first_version_files_and_folders_still_move_between_folders() {
    let manifest = "[tenants.site]\nhosts = ['*']\ndir = 'site'\nwritable = ['data']";
    let folder = folder_with(&[("kraal.toml", manifest)]);
    copy_folder(&checkout().join("tests/fixtures/site"), &folder.path().join("site"));
    // The first call queries Landlock's ABI version. When it returns 1, the server builds rules that this kernel
    // enforces as a kernel of that version would.
    let mut command = Command::new("strace");
    command.args(["-D", "-o", "trace", "-e", "trace=landlock_create_ruleset"]);
    command.args(["-e", "inject=landlock_create_ruleset:retval=1:when=1"]);
    let server = Server::start_as(command.args([KRAAL, "serve", "--user", &current_uid(), "kraal.toml"]), folder, &[]);
    let moves = server.request("/files/move.php").multipart(&[("file", "a.txt", b"text")]).send();
    assert_eq!(moves.json(), json!([true, true, true, true]));
    let line = server.await_line("event", "confined");
    assert!(line["landlock"] == "off" && line["seccomp"] == true && line["level"] == "WARN", "{line}");
}
