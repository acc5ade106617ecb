//! A tenant cannot use a hard link in its writable folders to change a file that also has a name outside them.

use super::mode_of;
use crate::support::{KRAAL, Server, Tenant, folder_with};
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

#[test]
fn a_tenant_changes_its_own_copy_of_a_file_that_is_linked_to_anothers() {
    let server = Server::of(&[Tenant::classic(), Tenant::classic().named("other")]);
    for name in ["overwritten", "appended", "hidden"] {
        fs::hard_link(server.folder.path().join("other/hello.php"), server.path(&format!("data/{name}"))).unwrap();
    }
    let code = server.read("other/hello.php");
    let mode = mode_of(&server.folder.path().join("other/hello.php"));
    assert_eq!(server.call("file_put_contents", &["/app/data/overwritten", "mine"]), 4);
    assert_eq!(server.call("file_put_contents", &["/app/data/appended", "mine", "8"]), 4);
    assert_eq!(server.call("chmod", &["/app/data/hidden", "0600"]), true);

    assert_eq!(server.read("other/hello.php"), code);
    assert_eq!(mode_of(&server.folder.path().join("other/hello.php")), mode);
    assert_eq!(server.read("classic/data/overwritten"), "mine");
    assert_eq!(server.read("classic/data/appended"), format!("{code}mine"));
    assert_eq!([mode_of(&server.path("data/appended")), mode_of(&server.path("data/hidden"))], [mode, "600".into()]);
}

#[test]
fn links_within_a_tenants_writable_folders_stay_one_file() {
    let server = Tenant::classic().serve();
    server.write("classic/data/first", "old");
    fs::hard_link(server.path("data/first"), server.path("data/operators")).unwrap();
    assert_eq!(server.call("link", &["/app/data/first", "/app/data/own"]), true);
    assert_eq!(server.call("file_put_contents", &["/app/data/own", "new"]), 3);
    assert_eq!([server.read("classic/data/first"), server.read("classic/data/operators")], ["new", "new"]);
}

#[test]
fn a_copy_needs_room_if_the_tenant_keeps_the_original_under_another_name() {
    let server = Tenant::classic().with("limits.disk = '1MiB'").serve();
    server.write("classic/data/first", &"x".repeat(600 << 10));
    fs::hard_link(server.path("data/first"), server.folder.path().join("backup")).unwrap();
    assert_eq!(server.call("link", &["/app/data/first", "/app/data/second"]), true);
    server.assert_refused("file_put_contents", &["/app/data/second", "mine", "8"], "No space left");
    assert_eq!(server.path("data/second").metadata().unwrap().nlink(), 3);

    assert_eq!(server.call("unlink", &["/app/data/second"]), true);
    assert_eq!(server.call("file_put_contents", &["/app/data/first", "mine", "8"]), 4);
    assert_eq!(server.call("file_put_contents", &["/app/data/new", "mine"]), 4);
}

#[test]
fn a_refused_write_to_a_linked_file_leaves_its_contents() {
    let manifest = "[tenants.site]\nhosts = ['*']\ndir = 'site'\nwritable = ['data']";
    let script = "<?php $file = '/app/data/file';
        echo json_encode([@file_put_contents($file, $_GET['text']), chmod($file, 0444), file_get_contents($file)]);";
    let folder = folder_with(&[("kraal.toml", manifest), ("site/index.php", script), ("site/data/", "")]);
    for (path, mode) in [("", 0o755), ("site/data", 0o777)] {
        fs::set_permissions(folder.path().join(path), Permissions::from_mode(mode)).unwrap();
    }
    // Without `--user` the server drops root, who would ignore the file's mode.
    let server = Server::start_as(Command::new(KRAAL).args(["serve", "kraal.toml"]), folder, &[]);
    assert_eq!(server.get("/?text=old").text(), r#"[3,true,"old"]"#);
    fs::hard_link(server.folder.path().join("site/data/file"), server.folder.path().join("backup")).unwrap();
    assert_eq!(server.get("/?text=new").text(), r#"[false,true,"old"]"#);
}
