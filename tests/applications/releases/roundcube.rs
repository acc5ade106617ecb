//! Roundcube on MariaDB and Dovecot.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};
use crate::support::mocks::Relay;
use crate::support::process::{Process, free_address, output_of};
use crate::support::services::Service;
use crate::support::{folder_with, wait_until};
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Starts Dovecot, with one message in the inbox of `ada`.
fn dovecot() -> Service {
    let message = "From: bo@veld.example\nTo: ada@site.example\nSubject: The herd is home\n\nAll forty of them.\n";
    let folder = folder_with(&[("ada/new/1", message), ("ada/cur/", ""), ("ada/tmp/", "")]);
    let address = free_address();
    // Dovecot refuses to handle mail as root.
    let is_root = rustix::process::geteuid().is_root();
    let [user, group] =
        ["-un", "-gn"].map(|option| output_of(Command::new("id").arg(option).args(is_root.then_some("nobody"))));
    let (user, group, path, ip, port) =
        (user.trim(), group.trim(), folder.path().display(), address.ip(), address.port());
    let config = format!(
        "base_dir = {path}/run\nstate_dir = {path}/state\nlog_path = {path}/log\nmail_location = maildir:{path}/%u
        protocols = imap\nlisten = {ip}\nssl = no\ndisable_plaintext_auth = no\nfirst_valid_uid = 1
        default_login_user = {user}\ndefault_internal_user = {user}\ndefault_internal_group = {group}
        passdb {{\n driver = static\n args = password={PASSWORD}\n }}
        userdb {{\n driver = static\n args = uid={user} gid={group}\n }}
        service anvil {{\n chroot =\n }}
        service imap-login {{\n chroot =\n inet_listener imap {{\n port = {port}\n }}\n }}\n"
    );
    fs::write(folder.path().join("dovecot.conf"), config).unwrap();
    output_of(Command::new("chown").args(["-R", &format!("{user}:{group}")]).arg(folder.path()));
    let mut command = Command::new("/usr/sbin/dovecot");
    command.args(["-F", "-c"]).arg(folder.path().join("dovecot.conf")).current_dir(&folder);
    if is_root {
        command.uid(65534).gid(65534);
    }
    Service { process: Process::start_listening(&mut command, address), address, folder }
}

#[test]
fn roundcube_installs_logs_in_reads_a_message_and_answers_it() {
    let (mariadb, dovecot, relay) = (Service::mariadb(), dovecot(), Relay::start());
    let [database, imap, smtp] = [mariadb.address, dovecot.address, relay.address].map(|address| address.to_string());
    let flags = ["--database", &database, "--allow-outbound", &imap, "--allow-outbound", &smtp];
    let site = Site::start("roundcube", "Roundcube", &flags);
    site.sql(&mariadb, "CREATE DATABASE roundcubemail");

    let mut user = site.browser();
    user.get("/installer/?_step=2");
    let servers = [("_dbhost", &*database), ("_imap_host[]", &imap), ("_smtp_host", &smtp)];
    let rest = [("_dbtype", "mysql"), ("_smtp_user", ""), ("_smtp_user_u", ""), ("submit", "CREATE CONFIG")];
    assert_shows(user.submit(&[&servers[..], &rest].concat()), "saved successfully");
    user.get("/installer/index.php?_step=3");
    user.submit(&[("initdb", "Initialize database")]);

    user.get("/");
    assert_shows(user.submit(&[("_user", "ada"), ("_pass", PASSWORD)]), "_task=logout");
    site.assert_serves_assets(&user, ".");
    assert_shows(user.get("/?_task=mail&_action=show&_mbox=INBOX&_uid=1"), "All forty of them.");
    wait_until("the message to be marked as seen", || dovecot.file("ada/cur/1:2,S").exists());
    user.get("/?_task=mail&_action=compose&_mbox=INBOX&_reply_uid=1");
    assert_shows(user.submit(&[("_message", "Close the gate."), ("_framed", "1")]), "sent_successfully");
    let answer = relay.await_message("Close the gate.");
    assert!(
        answer.contains("Subject: Re: The herd is home") && answer.contains("RCPT TO:<bo@veld.example>"),
        "{answer}"
    );

    assert!(site.run(&["bin/cleandb.sh"]).contains("records deleted"));
    site.write("logs/errors", "");
    site.assert_private(&[
        "config/config.inc.php",
        "logs/errors",
        "SQL/mysql.initial.sql",
        "bin/update.sh",
        "CHANGELOG.md",
    ]);
    site.assert_runs_no_upload_in(&["temp"]);
}
