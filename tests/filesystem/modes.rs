//! File modes: the server's own files are private, and PHP's files have the mode that PHP asks for.

use super::{mode_of, names_in};
use crate::support::process::{Process, output_of};
use crate::support::{KRAAL, Server, Tenant, folder_with, wait_until};
use serde_json::json;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

#[test]
fn the_state_folder_of_a_command_is_private() {
    let folder = folder_with(&[("tmp/", ""), ("work/", "")]);
    let mut command = Command::new(KRAAL);
    command.args(["run", "-r", "touch('started'); sleep(60);"]).current_dir(folder.path().join("work"));
    let _running = Process::start(command.env("TMPDIR", folder.path().join("tmp")));
    wait_until("PHP to start", || folder.path().join("work/started").exists());
    let state = names_in(&folder.path().join("tmp")).remove(0);
    assert_eq!(mode_of(&folder.path().join("tmp").join(state)), "700");
}

#[test]
fn everything_that_the_server_creates_in_its_state_folder_is_private() {
    let server = Tenant::snapshot().serve();
    assert_eq!(server.get("/hello.php").text(), "hello");
    // `sites.json` stays readable, so that the server can read it after a command that ran as root has rewritten it.
    let mut find = Command::new("find");
    find.current_dir(&server.folder).args(["state", "-perm", "/077", "-not", "-name", "sites.json"]);
    assert_eq!(output_of(&mut find), "");
}

#[test]
fn phps_own_umask_decides_the_modes_of_its_files() {
    let server = Tenant::new("site", "site").with("writable = ['data', 'var/cache']").serve();
    fs::set_permissions(server.path("data"), Permissions::from_mode(0o2775)).unwrap();
    assert_eq!(server.get("/files/modes.php").json(), json!(["666 2777", "664 2775", "644 2755", "600 2700", "600"]));
    assert_eq!([mode_of(&server.path("var")), mode_of(&server.path("var/cache"))], ["755", "755"]);
}

#[test]
fn the_servers_user_can_traverse_the_folders_that_root_created_above_its_state() {
    let manifest = "server.state_dir = 'var/lib/state'\n[tenants.site]\nhosts = ['*']\ndir = 'site'";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/index.php", "<?php echo touch('/tmp/file');")]);
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    let server = Server::start_as(Command::new(KRAAL).args(["serve", "kraal.toml"]), folder, &[]);
    assert_eq!(server.get("/").text(), "1");
}
