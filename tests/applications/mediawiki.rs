//! MediaWiki on SQLite.

use super::browser::{Visitor, assert_shows, input};
use super::run_as;
use crate::support::Server;

pub fn is_installed_and_edited(server: &Server) {
    let install = "maintenance/run.php install --dbtype sqlite --dbpath /app/data --confpath /app/data \
        --server http://wiki.example --scriptpath= --skins Vector --pass a-long-password Wiki Ada";
    run_as(server, "mediawiki", &install.split(' ').collect::<Vec<_>>());
    let settings = server.read("mediawiki/data/LocalSettings.php");
    // Debian's default is under /var.
    server.write("mediawiki/LocalSettings.php", &format!("{settings}$wgCacheDirectory = '/app/cache';"));

    let mut visitor = Visitor::new(server, "wiki.example");
    assert_shows(visitor.get("/"), "MediaWiki has been installed");
    let form = visitor.get("/index.php?title=Kraal&action=edit").text();
    let hidden = ["wpEditToken", "wpUnicodeCheck"].map(|name| (name, input(&form, name)));
    let fields = [&hidden[..], &[("wpTextbox1", "A ''fold'' for sites"), ("wpUltimateParam", "1")]].concat();
    assert_shows(visitor.post("/index.php?title=Kraal&action=submit", &fields), "A <i>fold</i> for sites");
    assert_eq!(visitor.get("/data/my_wiki.sqlite").status, 404);
}
