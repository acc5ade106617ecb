//! `inherit_acls`: files that PHP and a customer's SFTP user share. The server runs as `www-data`.

use crate::support::process::output_of;
use crate::support::{KRAAL, Server, folder_with, wait_until};
use serde_json::json;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

// OpenSSH needs users that the system knows, so these are Debian's `daemon` and `bin`. They are in one group, as the
// SFTP users of a host often are.
const CUSTOMER: u32 = 1;
const OTHER_CUSTOMER: u32 = 2;
const GROUP: u32 = 1;

/// Serves `site`, which has been shared as the manual says, and has these manifest keys.
fn serve(keys: &str) -> Server {
    let manifest = format!("[tenants.site]\nhosts = ['*']\ndir = 'site'\nwritable = ['.']\nlog_dir = 'logs'\n{keys}");
    let folder = folder_with(&[
        ("kraal.toml", &manifest),
        ("site/evaluate.php", include_str!("../fixtures/site/evaluate.php")),
        ("site/upload.php", "<?php echo move_uploaded_file($_FILES['f']['tmp_name'], 'upload');"),
        ("local/tree/inner", "uploaded"),
        ("local/file", "uploaded"),
        ("logs/", ""),
    ]);
    let script = "chmod 755 . && chmod -R a=rX,u+w local && chown www-data logs && chown -R www-data: site
        setfacl -R -m u:daemon:rwX,u:www-data:rwX,g::-,o::- -m d:u:daemon:rwX,d:u:www-data:rwX,d:g::-,d:o::- site";
    output_of(Command::new("sh").args(["-ec", script]).current_dir(&folder));
    Server::start_as(Command::new(KRAAL).args(["serve", "kraal.toml"]), folder, &[])
}

/// Runs commands in OpenSSH's client and server, as `user`. The first that fails gives the error.
fn sftp(server: &Server, user: u32, commands: &str) -> Result<(), String> {
    server.write("batch", commands);
    let mut client = Command::new("sftp");
    client.args(["-b", "batch", "-D", "/usr/lib/openssh/sftp-server"]).current_dir(&server.folder).uid(user).gid(GROUP);
    let output = client.output().expect("tests/run installs sftp");
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into_owned()) }
}

#[track_caller]
fn assert_denied(outcome: Result<(), String>) {
    assert!(outcome.as_ref().is_err_and(|error| error.contains("Permission denied")), "{outcome:?}");
}

/// Whether the kernel lets `user` read the file.
fn can_read(server: &Server, user: u32, file: &str) -> bool {
    Command::new("cat").arg(file).current_dir(&server.folder).uid(user).gid(GROUP).output().unwrap().status.success()
}

const MAKE_FILES: &str = "
    file_put_contents('plain', 'x');
    file_put_contents('chmodded', 'x'); chmod('chmodded', 0644);
    file_put_contents('locked', 'x'); chmod('locked', 0400);
    mkdir('made/deep', 0755, true); file_put_contents('made/deep/file', 'x'); chmod('made', 01555);
    rename(tempnam('.', 'a'), 'beside'); rename(tempnam('/tmp', 'a'), 'moved'); link(tempnam('/tmp', 'a'), 'linked');
    mkdir('/tmp/a/b', 0700, true); touch('/tmp/a/b/file'); rename('/tmp/a', 'tree'); touch('tree/b/later');
    $db = new PDO('sqlite:db', options: [PDO::ATTR_PERSISTENT => true]);
    $db->exec('PRAGMA journal_mode = WAL; CREATE TABLE t (a)');
    chmod('.', 0777);";

#[test]
fn the_sftp_user_can_change_and_delete_all_that_php_makes_and_no_other_user_can_read_it() {
    let server = serve("inherit_acls = true");
    server.evaluate(MAKE_FILES);
    assert_eq!(server.request("/upload.php").multipart(&[("f", "a.txt", b"x")]).send().text(), "1");
    let files =
        "plain chmodded locked made/deep/file beside moved linked tree/b/file tree/b/later db db-wal db-shm upload";
    for file in files.split(' ').map(|name| format!("site/{name}")) {
        assert!(can_read(&server, CUSTOMER, &file) && !can_read(&server, OTHER_CUSTOMER, &file), "{file}");
        assert_eq!(server.folder.path().join(&file).metadata().unwrap().mode() & 0o7, 0, "{file}");
        assert_eq!(sftp(&server, CUSTOMER, &format!("put local/file {file}")), Ok(()));
        assert_eq!(server.read(&file), "uploaded");
        assert_eq!(sftp(&server, CUSTOMER, &format!("rm {file}")), Ok(()));
    }
    assert_eq!(sftp(&server, CUSTOMER, "cd site\nrmdir made/deep\nrmdir made\nrmdir tree/b\nrmdir tree"), Ok(()));
    assert_denied(sftp(&server, OTHER_CUSTOMER, "put local/file site/new"));
}

#[test]
fn php_can_change_and_delete_what_the_sftp_user_uploads() {
    let server = serve("inherit_acls = true");
    let puts = ["a", "b", "c", "d", "folder/e", "locked"].map(|name| format!("put local/file site/{name}\n")).concat();
    assert_eq!(sftp(&server, CUSTOMER, &format!("mkdir site/folder\n{puts}chmod 444 site/locked")), Ok(()));
    assert!(!can_read(&server, OTHER_CUSTOMER, "site/a"));
    let code = "return [
        is_writable('a') && fileowner('a') == fileowner(tempnam('.', 'a')),
        file_put_contents('a', '!', FILE_APPEND) && file_get_contents('a') == 'uploaded!',
        file_put_contents('b', 'new') && file_get_contents('b') == 'new',
        chmod('c', 0644) && touch('d', 1) && file_get_contents('c') . file_get_contents('d') == 'uploadeduploaded',
        touch('folder/f') && unlink('folder/e') && unlink('folder/f') && rmdir('folder'),
        !is_writable('locked') && !@fopen('locked', 'a'),
    ];";
    assert_eq!(server.evaluate(code), json!([true, true, true, true, true, true]));
    assert_eq!(sftp(&server, CUSTOMER, "put local/file site/a\nput local/file site/c\nrm site/b"), Ok(()));
}

#[test]
fn the_manuals_cron_job_opens_to_php_what_was_uploaded_with_the_customers_own_modes() {
    let server = serve("inherit_acls = true");
    let upload = "put -r local/tree site/tree\nput local/file site/tree/private\nchmod 600 site/tree/private";
    assert_eq!(sftp(&server, CUSTOMER, upload), Ok(()));
    let code = "return [file_get_contents('tree/inner'), @touch('tree/new'), @file_get_contents('tree/private')];";
    assert_eq!(server.evaluate(code), json!(["uploaded", false, false]));

    let mut manual = include_str!("../../docs/guides/customers.md").lines();
    let job = manual.find_map(|line| line.strip_prefix("* * * * * alice ")).unwrap();
    let job = job.replace("/srv/customers/alice/shop", "site").replace("alice", "daemon");
    let mut cron = Command::new("/bin/sh");
    output_of(
        cron.args(["-c", &job]).env("PATH", "/usr/bin:/bin").current_dir(&server.folder).uid(CUSTOMER).gid(GROUP),
    );
    assert_eq!(server.evaluate(code), json!(["uploaded", true, "uploaded"]));
    assert!(!can_read(&server, OTHER_CUSTOMER, "site/tree/private"));
    assert_eq!(server.evaluate("array_map('unlink', glob('tree/*')); return rmdir('tree');"), true);
}

#[test]
fn without_the_setting_phps_modes_decide() {
    let server = serve("");
    server.evaluate(MAKE_FILES);
    assert_denied(sftp(&server, CUSTOMER, "put local/file site/chmodded"));
    assert!(!can_read(&server, CUSTOMER, "site/moved"));
    assert_eq!(sftp(&server, CUSTOMER, "put local/file site/a"), Ok(()));
    assert_eq!(server.evaluate("return is_writable('a') || @fopen('a', 'a');"), false);
}

#[test]
fn moving_a_file_that_is_linked_from_outside_does_not_share_the_original() {
    let server = serve("inherit_acls = true");
    server.write("original", "another tenant's");
    output_of(Command::new("chown").args(["www-data", "original"]).current_dir(&server.folder));
    fs::hard_link(server.folder.path().join("original"), server.folder.path().join("site/link")).unwrap();
    assert_eq!(server.evaluate("return rename('link', 'moved') && chmod('moved', 0666);"), true);
    assert_denied(sftp(&server, CUSTOMER, "put local/file original"));
}

#[test]
fn only_the_customer_who_is_given_a_log_can_read_it() {
    let server = serve("");
    output_of(Command::new("chown").args(["root", "logs"]).current_dir(&server.folder));
    let (is_ok, message) = server.kraal(&["config", "--check", "kraal.toml"]);
    assert!(!is_ok && message.contains("www-data cannot write to"), "{message}");
    let script = "install -d -o www-data -m 750 logs/site && setfacl -m u:daemon:rx,d:u:daemon:r logs/site";
    output_of(Command::new("sh").args(["-ec", script]).current_dir(&server.folder));
    server.evaluate("");
    wait_until("the log", || can_read(&server, CUSTOMER, "logs/site/access.log"));
    assert!(!can_read(&server, OTHER_CUSTOMER, "logs/site/access.log"));
    assert_denied(sftp(&server, CUSTOMER, "put local/file logs/site/access.log"));
}
