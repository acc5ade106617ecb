//! phpPgAdmin on PostgreSQL.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};
use crate::support::services::Service;

#[test]
fn phppgadmin_logs_in_and_creates_a_table() {
    let postgres = Service::postgres();
    let (ip, port) = (postgres.address.ip(), postgres.address.port());
    let site = Site::start("phppgadmin", "phpPgAdmin", &["--database", &postgres.address.to_string()]);
    // It has no installer: its manual says to copy this file and to name the server.
    let settings = site.read("conf/config.inc.php-dist").replacen("['host'] = ''", &format!("['host'] = '{ip}'"), 1);
    site.write("conf/config.inc.php", &settings.replacen("= 5432", &format!("= {port}"), 1));

    let mut admin = site.browser();
    admin.get("/servers.php");
    admin.click("subject=server");
    let password = format!("loginPassword_{}", site.run(&["-r", &format!("echo md5('{ip}:{port}:allow');")]));
    assert_shows(admin.submit(&[("loginUsername", "app"), (&password, PASSWORD)]), "You are logged in as");
    site.assert_serves_assets(&admin, ".");
    let database = format!("server={ip}:{port}:allow&database=postgres");
    assert_shows(
        admin.post(&format!("/sql.php?{database}"), &[("query", "CREATE TABLE herd AS SELECT 'nguni' AS breed")]),
        "SQL executed",
    );
    assert_shows(admin.get(&format!("/display.php?{database}&schema=public&subject=table&table=herd")), "nguni");

    site.assert_private(&["conf/config.inc.php", "conf/config.inc.php-dist", "libraries/adodb/adodb.inc.php"]);
}
