//! Shaarli, which keeps everything in files.

use super::super::browser::assert_shows;
use super::{PASSWORD, Site};

#[test]
fn shaarli_installs_logs_in_and_saves_a_note() {
    let site = Site::start("shaarli", "Shaarli", &[]);
    let mut admin = site.browser();
    admin.get("/");
    admin.submit(&[("setlogin", "ada"), ("setpassword", PASSWORD)]);
    assert_shows(admin.submit(&[("login", "ada"), ("password", PASSWORD)]), "/admin/logout");
    site.assert_serves_assets(&admin, ".");
    admin.get("/admin/shaare?post=");
    admin.submit(&[("lf_title", "First light"), ("lf_description", "A *fold* for sites")]);
    assert_shows(site.browser().get("/"), "A <em>fold</em> for sites");

    site.write("data/user.css", "p {}");
    assert_shows(site.browser().get("/data/user.css"), "p {}");
    site.assert_private(&["data/config.json.php", "data/datastore.php", "data/updates.txt", "vendor/autoload.php"]);
    site.assert_runs_no_upload_in(&["cache"]);
}
