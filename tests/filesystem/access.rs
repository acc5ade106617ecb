//! What a tenant can do with files, and what it cannot.

use crate::support::process::output_of;
use crate::support::server::in_every_mode;
use crate::support::{KRAAL, Server, Tenant};
use serde_json::json;
use std::fs;
use std::os::unix::fs::symlink;

#[test]
fn renames_replace_and_cross_mounts() {
    in_every_mode("", |server| {
        assert_eq!(server.get("/files/rename.php").json(), json!([true, "new", true, "temporary", false]));
    });
}

#[test]
fn the_parents_of_a_mount_show_nothing_of_the_host() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("site/lib")).unwrap();
    fs::write(folder.path().join("beside.txt"), "the host's").unwrap();
    fs::write(folder.path().join("site/lib/part.php"), "<?php echo 'included';").unwrap();
    let mut kraal = std::process::Command::new(KRAAL);
    kraal.current_dir(folder.path().join("site/lib")).args(["run", "--dir", "..::/app/site", "-r"]);
    let code = "include '/app/site/lib/part.php'; echo ' ', realpath('/app/site/lib/../../site/./lib/part.php'), ' ';
        echo json_encode([scandir('/app'), is_dir('/app'), file_exists('/app/site/../beside.txt'), file_exists('/etc/passwd')]);";
    let expected = r#"included /app/site/lib/part.php [[".","..","site"],true,false,false]"#;
    assert_eq!(output_of(kraal.arg(code)), expected);
}

#[test]
fn only_the_mounts_exist() {
    let server = Tenant::classic().with("mounts = [{ host = '/usr/share/php', guest = '/opt/libraries' }]").serve();
    assert_eq!(server.call("scandir", &["/"]), json!([".", "..", "app", "dev", "etc", "opt", "tmp", "var"]));
    assert_eq!(server.call("scandir", &["/dev"]), json!([".", "..", "null", "urandom"]));
    assert_eq!(server.call("scandir", &["/etc"]), json!([".", "..", "ssl"]));
    assert_eq!(server.call("is_file", &["/opt/libraries/Twig/autoload.php"]), true);
    server.assert_refused("file_get_contents", &["/app/../../kraal.toml"], "No such file");
}

#[test]
fn only_the_writable_folders_can_be_changed() {
    let server = Tenant::classic().serve();
    assert_eq!(server.call("file_put_contents", &["/app/data/note", "text"]), 4);
    assert_eq!([server.call("is_writable", &["/app/data"]), server.call("is_writable", &["/app"])], [true, false]);
    assert_eq!(server.call("symlink", &["/app/hello.php", "/app/data/link"]), true);
    for (function, arguments) in [
        ("file_put_contents", &["/app/hello.php", "text"][..]),
        ("file_put_contents", &["/app/data/../new.php", "text"]),
        ("file_put_contents", &["/app/data/link", "text"]),
        ("unlink", &["/app/hello.php"]),
        ("mkdir", &["/app/folder"]),
        ("chmod", &["/app/data/link", "0777"]),
        ("touch", &["/app/hello.php"]),
        ("rename", &["/app/hello.php", "/app/data/moved"]),
        ("rename", &["/app/data/note", "/app/note"]),
        ("link", &["/app/hello.php", "/app/data/hard"]),
    ] {
        server.assert_refused(function, arguments, "Read-only file system");
    }
    server.assert_refused("chmod", &["/app/data/note", "04755"], "not permitted");
    assert_eq!(server.get("/hello.php").text(), "hello");
}

#[test]
fn a_symlink_resolves_in_the_tenants_tree_and_never_outside_it() {
    let server = Server::of(&[Tenant::classic(), Tenant::classic().named("other")]);
    fs::write(server.folder.path().join("other/data/secret"), "theirs").unwrap();
    symlink("../../other/data/secret", server.path("data/relative")).unwrap();
    symlink(server.folder.path().join("other/data/secret"), server.path("data/absolute")).unwrap();
    symlink("/tmp/own", server.path("data/across")).unwrap();
    for link in ["relative", "absolute"] {
        server.assert_refused("file_get_contents", &[&format!("/app/data/{link}")], "No such file");
    }
    assert_eq!(server.call("file_put_contents", &["/tmp/own", "mine"]), 4);
    assert_eq!(
        [server.call("file_get_contents", &["/app/data/across"]), server.call("filesize", &["/app/data/across"])],
        [json!("mine"), json!(4)]
    );
    assert_eq!(server.request_to("other", "/files/call.php?f=scandir&a[]=/tmp").send().json(), json!([".", ".."]));
}

#[test]
fn a_fifo_is_refused_without_blocking() {
    let server = Tenant::classic().serve();
    rustix::fs::mkfifoat(rustix::fs::CWD, server.path("data/pipe"), rustix::fs::Mode::RWXU).unwrap();
    server.assert_refused("file_get_contents", &["/app/data/pipe"], "not permitted");
}

#[test]
fn the_manifest_and_the_state_folder_are_hidden_from_a_tenant_whose_folder_contains_them() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kraal.toml"), "[tenants.site]\nhosts = ['*']\ndir = '.'").unwrap();
    fs::write(
        folder.path().join("list.php"),
        "<?php echo json_encode([scandir('.'), @rename('state', 'x'), @touch('kraal.toml')]);",
    )
    .unwrap();
    let server = Server::start(folder, &["kraal.toml"], &[]);
    assert_eq!(server.get("/list.php").json(), json!([[".", "..", "list.php"], false, false]));
    assert_eq!(server.get("/kraal.toml").status, 404);
}

#[test]
fn open_files_are_limited_and_released_after_a_trap() {
    let server = Tenant::classic().with("workers = 1\nlimits.open_files = 20").serve();
    let opened = server.get("/files/open-many.php").text();
    // The script itself counts as an open file too.
    assert!((17..=20).contains(&opened.parse().unwrap()), "{opened}");
    server.await_line("limit", "limits.open_files");
    assert_eq!(server.get("/files/open-many.php?crash").status, 500);
    server.await_line("event", "instance_lost");
    assert_eq!(server.get("/files/open-many.php").text(), opened);
}

#[test]
fn a_mounted_file_that_is_swapped_for_a_symlink_exposes_nothing() {
    let mounts = "mounts = [{ host = 'classic/workers/park.php', guest = '/etc/settings' }]";
    let server = Tenant::classic().with("workers = 1").with(mounts).serve();
    assert_eq!(server.call("is_file", &["/etc/settings"]), true);
    fs::remove_file(server.path("workers/park.php")).unwrap();
    symlink(server.folder.path().join("kraal.toml"), server.path("workers/park.php")).unwrap();
    server.assert_refused("file_get_contents", &["/etc/settings"], "No such file");
}

#[test]
fn a_time_before_1970_is_an_ordinary_error() {
    let server = Tenant::classic().serve();
    server.assert_refused("touch", &["/app/data/old", "-1"], "Invalid argument");
}
