//! `flock` holds between a tenant's own requests and commands, and never between tenants.

use crate::support::{Server, Tenant, eventually, folder_with, own_user};
use serde_json::json;
use std::os::unix::fs::symlink;

#[test]
fn a_lock_on_what_tenants_share_is_private_to_each() {
    let shared = folder_with(&[("library.php", "")]);
    let mount = format!("mounts = [{{ host = '{}', guest = '/shared' }}]", shared.path().display());
    let server = Server::of(&[Tenant::classic().with(&mount), Tenant::classic().named("other").with(&mount)]);
    let paths = "/dev/null,/dev/urandom,/shared/library.php,/shared";
    let target = format!("/files/lock.php?paths={paths}");
    let mut holder = server.request(&format!("{target}&hold")).begin();
    server.await_line("message", "holding");

    assert_eq!(server.request_to("other", &target).send().json(), json!([true, true, true, true]));
    assert_eq!(server.get(&target).json(), json!([false, false, false, false]));
    assert_eq!(server.get("/files/lock.php?paths=/app/hello.php").json(), json!([true]));
    let command = ["run", "--user", &own_user(), "-m", "kraal.toml", "-t", "classic", "files/lock.php", paths];
    assert_eq!(server.kraal(&command), (true, "[false,false,false,false]".into()));

    server.give_sign();
    assert_eq!(holder.response().json(), json!([true, true, true, true]));
    eventually("the locks to go", || (server.get(&target).json() == json!([true, true, true, true])).then_some(()));
}

#[test]
fn a_lock_on_a_writable_file_is_the_kernels_by_whatever_link_it_is_reached() {
    let server = Tenant::classic().serve();
    server.write("classic/data/lock", "");
    symlink("data/lock", server.path("link")).unwrap();
    let outside = std::fs::File::open(server.path("data/lock")).unwrap();
    outside.lock().unwrap();
    assert_eq!(server.get("/files/lock.php?paths=/app/data/lock,/app/link").json(), json!([false, false]));
    drop(outside);
    assert_eq!(server.get("/files/lock.php?paths=/app/link,/app/data/lock").json(), json!([true, false]));
}
