//! DokuWiki, which keeps everything in files.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};

#[test]
fn dokuwiki_installs_logs_in_and_saves_a_page() {
    let site = Site::start("dokuwiki", "DokuWiki", &[]);
    let mut admin = site.browser();
    admin.get("/install.php");
    let installed = admin.submit(&[
        ("d[title]", "Kraal"),
        ("d[superuser]", "ada"),
        ("d[fullname]", "Ada"),
        ("d[email]", "ada@site.example"),
        ("d[password]", PASSWORD),
        ("d[confirm]", PASSWORD),
        ("d[policy]", "1"),
        ("submit", ""),
    ]);
    assert_shows(installed, "The configuration was finished successfully");

    admin.get("/doku.php?do=login");
    assert_shows(admin.submit(&[("u", "ada"), ("p", PASSWORD)]), "Logged in as");
    site.assert_serves_assets(&admin, ".");
    admin.get("/doku.php?id=veld&do=edit");
    admin.submit(&[("wikitext", "A //fold// for sites"), ("do[save]", "1")]);
    assert_shows(site.browser().get("/doku.php?id=veld"), "A <em>fold</em> for sites");

    site.assert_private(&["data/pages/veld.txt", "conf/users.auth.php", "conf/mime.conf", "bin/dwpage.php", "VERSION"]);
    site.assert_runs_no_upload_in(&["data/media", "lib/plugins"]);
}
