//! A file that has a name outside a tenant's writable folders is not changed through one inside them.

use super::mode_of;
use crate::support::{Server, Tenant};
use std::fs;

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
