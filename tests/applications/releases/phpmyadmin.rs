//! phpMyAdmin, on MariaDB's Unix socket.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};
use crate::support::services::Service;

#[test]
fn phpmyadmin_logs_in_and_creates_a_table() {
    let mariadb = Service::mariadb();
    let site = Site::start("phpmyadmin", "phpMyAdmin", &["--database", mariadb.file("socket").to_str().unwrap()]);
    let mut admin = site.browser();
    admin.get("/");
    assert_shows(admin.submit(&[("pma_username", "ada"), ("pma_password", PASSWORD)]), "Database server");
    site.assert_serves_assets(&admin, ".");
    admin.get("/index.php?route=/server/sql");
    admin.submit(&[("sql_query", "CREATE DATABASE veld; CREATE TABLE veld.herd SELECT 'nguni' breed")]);
    assert_eq!(site.sql(&mariadb, "SELECT breed FROM veld.herd"), "nguni");
    assert_shows(admin.get("/index.php?route=/sql&db=veld&table=herd"), ">nguni<");
    assert!(site.path("tmp/twig").is_dir(), "it has not cached its templates");

    site.write("config.inc.php", "<?php");
    site.assert_private(&["config.inc.php", "libraries/config.default.php", "templates/header.twig", "composer.lock"]);
    site.assert_runs_no_upload_in(&["tmp"]);
}
