//! `flock` works between the requests and commands of one tenant, and never between tenants.

use crate::support::{Server, Tenant, current_uid, folder_with, wait_until};
use serde_json::json;
use std::os::unix::fs::symlink;

#[test]
fn a_lock_on_a_file_that_tenants_share_is_private_to_each_tenant() {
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
    let command = ["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", "classic", "files/lock.php", paths];
    assert_eq!(server.kraal(&command), (true, "[false,false,false,false]".into()));

    server.release_scripts();
    assert_eq!(holder.response().json(), json!([true, true, true, true]));
    wait_until("the locks to be released", || server.get(&target).json() == json!([true, true, true, true]));
}

#[test]
fn a_lock_on_a_writable_file_is_a_kernel_lock_even_through_a_symlink() {
    let server = Tenant::classic().serve();
    server.write("classic/data/lock", "");
    symlink("data/lock", server.path("link")).unwrap();
    let outside = std::fs::File::open(server.path("data/lock")).unwrap();
    outside.lock().unwrap();
    assert_eq!(server.get("/files/lock.php?paths=/app/data/lock,/app/link").json(), json!([false, false]));
    drop(outside);
    assert_eq!(server.get("/files/lock.php?paths=/app/link,/app/data/lock").json(), json!([true, false]));
}
