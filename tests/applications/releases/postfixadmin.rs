//! PostfixAdmin on MariaDB.

use super::super::browser::assert_shows;
use super::{HOST, PASSWORD, Site};
use crate::support::services::Service;

#[test]
fn postfixadmin_installs_logs_in_and_adds_a_domain() {
    let mariadb = Service::mariadb();
    let site = Site::start("postfixadmin", "PostfixAdmin", &["--database", &mariadb.address.to_string()]);
    site.sql(&mariadb, "CREATE DATABASE postfix");
    // Its manual says to write this file before opening the installer.
    let hash = site.run(&["-r", "echo password_hash($argv[1], PASSWORD_BCRYPT, ['cost' => 4]);", PASSWORD]);
    let (ip, port) = (mariadb.address.ip(), mariadb.address.port());
    let settings = format!(
        "<?php $CONF = ['configured' => true, 'database_host' => '{ip}', 'database_port' => {port},
        'setup_password' => '{hash}', 'emailcheck_resolve_domain' => 'NO'] + $CONF;"
    );
    site.write("config.local.php", &settings);

    let mut admin = site.browser();
    admin.get("/setup.php");
    admin.submit(&[("setup_password", PASSWORD), ("submit", "setuppw")]);
    let account = [("username", "ada@site.example"), ("password", PASSWORD), ("password2", PASSWORD)];
    let created = admin.submit(&[&account[..], &[("setup_password", PASSWORD), ("submit", "createadmin")]].concat());
    assert_shows(created, "has been added");

    admin.get("/");
    assert_shows(admin.submit(&[("fUsername", "ada@site.example"), ("fPassword", PASSWORD)]), "Logged in as");
    site.assert_serves_assets(&admin, "public");
    admin.get("/edit.php?table=domain");
    admin.submit(&[("value[domain]", "veld.example")]);
    assert_eq!(site.sql(&mariadb, "SELECT domain FROM postfix.domain WHERE domain != 'ALL'"), "veld.example");

    // These are outside the document root, so its index answers in their place.
    for target in ["/config.local.php", "/../config.local.php", "/postfixadmin.my.cnf"] {
        let response = site.server.request_to(HOST, target).send();
        assert!(response.status != 200, "{target} gives {}", response.text());
    }
}
