//! MediaWiki on SQLite.

use super::browser::{Browser, assert_shows, input_value};
use super::run_as;
use crate::support::Server;

pub fn install_and_edit(server: &Server) {
    let install = "maintenance/run.php install --dbtype sqlite --dbpath /app/data --confpath /app/data \
        --server http://wiki.example --scriptpath= --skins Vector --pass a-long-password Wiki Ada";
    run_as(server, "mediawiki", &install.split(' ').collect::<Vec<_>>());
    let settings = server.read("mediawiki/data/LocalSettings.php");
    // Debian's default cache folder is under /var, which the tenant cannot see.
    server.write("mediawiki/LocalSettings.php", &format!("{settings}$wgCacheDirectory = '/app/cache';"));

    let mut browser = Browser::new(server, "wiki.example");
    assert_shows(browser.get("/"), "MediaWiki has been installed");
    let form = browser.get("/index.php?title=Kraal&action=edit").text();
    let hidden = ["wpEditToken", "wpUnicodeCheck"].map(|name| (name, input_value(&form, name)));
    let fields = [&hidden[..], &[("wpTextbox1", "A ''fold'' for sites"), ("wpUltimateParam", "1")]].concat();
    assert_shows(browser.post("/index.php?title=Kraal&action=submit", &fields), "A <i>fold</i> for sites");
    assert_eq!(browser.get("/data/my_wiki.sqlite").status, 404);
}
