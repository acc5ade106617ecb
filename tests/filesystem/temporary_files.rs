//! PHP's temporary files are removed even when PHP has no chance to remove them.

use super::names_in;
use crate::support::server::in_every_mode;
use crate::support::{Request, Server, Tenant, checkout, current_uid, folder_with, wait_until, write};
use rustix::process::Signal;
use std::fs;
use std::path::Path;

fn upload(server: &Server, query: &str) -> Request {
    let parts = [("moved", "a.txt", &b"moved"[..]), ("left", "b.txt", b"left")];
    server.request(&format!("/files/temporary.php?{query}")).multipart(&parts)
}

/// The first nine characters of each name in a tenant's `/tmp`. The rest of a name is random.
fn name_prefixes(tmp: &Path) -> Vec<String> {
    names_in(tmp).iter().map(|name| name.chars().take(9).collect()).collect()
}

const KEPT: [&str; 2] = ["kept-name", "kept-uplo"];

#[test]
fn temporary_files_are_removed_when_their_instance_traps() {
    in_every_mode("", |server| {
        assert_eq!(upload(server, "crash").send().status, 500);
        server.await_line("message", "holding 3");
        let tenant = server.await_line("event", "instance_lost")["tenant"].as_str().unwrap().to_owned();
        let tmp = server.folder.path().join(format!("state/tenants/{tenant}/tmp"));
        wait_until("the files to be removed", || name_prefixes(&tmp) == KEPT);
    });
}

#[test]
fn temporary_files_are_removed_after_the_server_was_killed_and_not_while_in_use() {
    let mut server = Tenant::classic().serve();
    let tmp = server.folder.path().join("state/tenants/classic/tmp");
    let _request = upload(&server, "").begin();
    server.await_line("message", "holding 3");
    let command = ["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", "classic", "hello.php"];
    assert_eq!((server.kraal(&command), name_prefixes(&tmp).len()), ((true, "hello".into()), 5));

    server.process.signal(Signal::KILL);
    server.process.wait();
    let next = Server::start(std::mem::replace(&mut server.folder, folder_with(&[])), &["kraal.toml"], &[]);
    assert_eq!(next.request_to("classic", "/hello.php").send().text(), "hello");
    assert_eq!(name_prefixes(&tmp), KEPT);
}

#[test]
fn with_no_manifest_the_next_server_removes_the_state_of_one_that_was_killed() {
    let temporary = folder_with(&[]);
    let site = checkout().join("tests/fixtures/site");
    let start = || {
        let variables = [("TMPDIR", temporary.path().to_str().unwrap())];
        let server = Server::start(folder_with(&[]), &[site.to_str().unwrap()], &variables);
        assert_eq!(server.call("file_put_contents", &["/tmp/session", "private"]), 7);
        server
    };
    let mut killed = start();
    let abandoned = names_in(temporary.path()).remove(0);
    let running = start();
    killed.process.signal(Signal::KILL);
    killed.process.wait();
    write(temporary.path(), "kraal-state-backup/sites.json", "the operator's");
    let _next = start();
    fs::remove_dir_all(temporary.path().join("kraal-state-backup")).expect("another folder has been removed");
    let names = names_in(temporary.path());
    assert!(names.len() == 2 && !names.contains(&abandoned), "{names:?}");
    assert_eq!(running.call("file_get_contents", &["/tmp/session"]), "private");
}
