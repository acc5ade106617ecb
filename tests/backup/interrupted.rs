//! A restore that fails, is killed, or meets other commands halfway.

use super::{DESTINATION, assert_refused, back_up, command, second_server, snapshot, succeed};
use crate::support::process::Process;
use crate::support::{KRAAL, Server, Tenant, folder_with, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::fs;
use std::process::{Command, Stdio};

const SCRIPTS: &str = "backup = { dump = 'dump.php', load = 'load.php' }";

/// A server whose tenant `shop` is the API's, and has been backed up. Its load waits for the file `signals/go`.
fn shop() -> Server {
    let server = second_server("");
    server.write("shop/index.php", "<?php readfile('data/order');");
    server.write("shop/data/order", "first");
    server.write("shop/dump.php", "<?php @readfile('/signals/rows');");
    let load =
        "<?php for (touch('/signals/loading'); !is_file('/signals/go');) usleep(10000); unlink('/signals/loading');
        is_file('/signals/fail') and throw new Error('no');";
    server.write("shop/load.php", load);
    let change = |line: &str| assert!(server.kraal(&Vec::from_iter(line.split(' '))).0, "{line}");
    change("tenant add shop hosts=shop dir=shop writable=data backup.dump=dump.php backup.load=load.php");
    back_up(&server.folder, "shop");
    server.write("signals/rows", "later rows");
    change("tenant set shop mounts=[{host='signals',guest='/signals',writable=true}]");
    server.write("shop/data/order", "second");
    server
}

const RESTORE: &str = "restore shop.tar -t shop --replace";

fn start_restore(server: &Server) -> Process {
    let restore = Process::start(command(server.folder.path(), RESTORE).stdout(Stdio::null()).stderr(Stdio::null()));
    wait_until("the load to start", || server.folder.path().join("signals/loading").exists());
    restore
}

fn status(server: &Server) -> u16 {
    server.request_to("shop", "/").send().status
}

#[test]
fn a_failure_after_the_swap_puts_the_served_tenant_back() {
    let server = Tenant::classic().with(SCRIPTS).serve();
    server.write("classic/dump.php", "<?php echo 'rows';");
    server.write("classic/load.php", "<?php is_file('/tmp/failed') or touch('/tmp/failed') and throw new Error('no');");
    let archive = back_up(&server.folder, "classic");
    server.evaluate("touch('data/later'); touch('/tmp/later');");
    assert_refused(&server.folder, &format!("restore {archive} -t classic --replace"), "cannot load");
    assert_eq!(server.evaluate("return [is_file('data/later'), is_file('/tmp/later')];"), json!([true, true]));
}

#[test]
fn no_reload_or_edit_serves_a_tenant_while_its_database_is_loaded_and_a_suspension_holds() {
    let server = shop();
    server.write("blog/index.html", "");
    assert!(server.kraal(&["tenant", "add", "blog", "hosts=blog", "dir=blog"]).0);
    let mut restore = start_restore(&server);
    for line in ["status", "reload", "tenant set shop workers=2", "tenant resume shop", "tenant suspend shop"] {
        assert!(server.kraal(&Vec::from_iter(line.split(' '))).0, "{line}");
        assert_eq!([status(&server), server.request_to("blog", "/").send().status], [503, 200], "{line}");
    }
    server.write("signals/go", "");
    assert!(restore.wait().success());
    assert_eq!(status(&server), 503);
    assert!(server.kraal(&["tenant", "resume", "shop"]).0);
    assert_eq!(server.request_to("shop", "/").send().text(), "first");
}

#[test]
fn a_killed_restore_loses_nothing_and_its_tenant_is_not_served_until_another_succeeds() {
    let mut server = shop();
    let mut restore = start_restore(&server);
    restore.signal(Signal::KILL);
    restore.wait();
    server.write("signals/go", "");
    wait_until("the load to end", || !server.folder.path().join("signals/loading").exists());
    server.restart_process();
    assert_eq!(status(&server), 503);
    assert!(server.kraal(&["restart", "shop"]).1.contains("shop/restoring"));
    assert_refused(&server.folder, "backup shop -o shop.tar", "has not finished");
    let files = snapshot(server.folder.path());
    let has = |name: &str, start: &str| {
        files
            .iter()
            .any(|(path, (_, bytes))| path.to_string_lossy().contains(name) && bytes.starts_with(start.as_bytes()))
    };
    assert!(has("/old/data/order", "second") && has("state/database-before-restore-", "later rows"));

    succeed(&server.folder, RESTORE);
    assert_eq!(server.request_to("shop", "/").send().text(), "first");
}

#[test]
fn a_tenant_whose_database_cannot_be_put_back_is_served_only_when_the_operator_says_so() {
    let server = shop();
    ["signals/go", "signals/fail"].iter().for_each(|name| server.write(name, ""));
    assert_refused(&server.folder, RESTORE, "shop/restoring and reload");
    assert_eq!(status(&server), 503);
    fs::remove_file(server.folder.path().join("state/tenants/shop/restoring")).unwrap();
    assert!(server.kraal(&["reload"]).0);
    assert_eq!(server.request_to("shop", "/").send().text(), "second");
}

#[test]
fn a_tenant_that_could_not_be_started_again_is_not_paused() {
    let mut server = shop();
    for name in ["one", "two"] {
        server.write(&format!("tenants.d/{name}.toml"), &format!("[tenants.{name}]\nhosts = ['same']\ndir = 'empty'"));
    }
    server.write("signals/go", "");
    server.restart_process();
    assert_refused(&server.folder, RESTORE, "has the host `same` too");
    assert_eq!(server.request_to("shop", "/").send().text(), "second");
}

#[test]
fn a_restore_stops_before_it_takes_a_disks_last_blocks_or_inodes() {
    let manifest = "[tenants.site]\nhosts = ['site']\ndir = 'site'";
    let first = folder_with(&[("kraal.toml", manifest), ("site/a", &"x".repeat(2 << 20))]);
    (0..300).for_each(|number| fs::create_dir(first.path().join(format!("site/b{number}"))).unwrap());
    let archive = back_up(&first, "site");
    for mount in
        ["size=64m none disk && fallocate -l 62M disk/ballast", "nr_inodes=300 none disk && touch disk/ballast"]
    {
        let second = folder_with(&[("kraal.toml", DESTINATION), ("disk/", "")]);
        let script =
            format!(r#"mount -t tmpfs -o {mount} && ! "$0" restore {archive} --dir disk/site --user 0 && ls -A disk"#);
        let mut unshare = Command::new("/usr/bin/unshare");
        unshare.args(["--map-root-user", "--mount", "/bin/sh", "-c", &script, KRAAL]);
        let output = unshare.current_dir(&second).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("the disk is nearly full"), "{output:?}");
        assert_eq!(output.stdout, b"ballast\n");
        assert!(snapshot(&second.path().join("tenants.d")).is_empty());
    }
}
