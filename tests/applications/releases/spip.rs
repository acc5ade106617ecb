//! SPIP on SQLite.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};

#[test]
#[ignore = "too slow for CI: run `tests/run applications:: --include-ignored`"]
fn spip_installs_logs_in_and_renames_the_site() {
    let site = Site::start("spip", "SPIP", &[]);
    let mut admin = site.browser();
    admin.get("/ecrire/?exec=install");
    admin.submit(&[("etape", "chmod")]);
    admin.submit(&[("server_db", "sqlite3")]);
    admin.submit(&[("table_new", "spip"), ("choix_db", "new_spip")]);
    let account = [("nom", "Ada"), ("email", "ada@site.example"), ("login", "ada-admin")];
    admin.submit(&[&account[..], &[("pass", PASSWORD), ("pass_verif", PASSWORD)]].concat());
    admin.submit(&[("etape", "fin")]);

    let mut admin = site.browser();
    admin.get("/ecrire/");
    assert_shows(admin.submit(&[("var_login", "ada-admin"), ("password", PASSWORD)]), "action=logout");
    site.assert_serves_assets(&admin, ".");
    admin.get("/ecrire/?exec=configurer_identite");
    admin.submit(&[("nom_site", "A fold for sites")]);
    assert_shows(site.browser().get("/"), "<title>A fold for sites");

    site.assert_private(&["config/bases/spip.sqlite", "config/connect.php", "config/cles.php", "tmp/meta_cache.php"]);
    site.assert_runs_no_upload_in(&["IMG", "local"]);
}
