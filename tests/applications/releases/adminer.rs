//! Adminer on MariaDB.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};
use crate::support::services::Service;

#[test]
fn adminer_logs_in_and_creates_a_table() {
    let mariadb = Service::mariadb();
    let address = mariadb.address.to_string();
    let site = Site::start("adminer", "Adminer", &["--database", &address]);
    let mut admin = site.browser();
    admin.get("/");
    let login = [("auth[server]", &*address), ("auth[username]", "ada"), ("auth[password]", PASSWORD)];
    assert_shows(admin.submit(&login), "Create database");
    admin.click("sql=");
    assert_shows(
        admin.submit(&[("query", "CREATE DATABASE veld; CREATE TABLE veld.herd SELECT 'nguni' breed")]),
        "executed OK",
    );
    assert_eq!(site.sql(&mariadb, "SELECT breed FROM veld.herd"), "nguni");

    site.write("veld.sql", "-- A dump that is to be imported");
    site.assert_private(&["veld.sql"]);
}
