//! WordPress on MariaDB, from its first page to a network of sites.

use super::super::browser::{Browser, assert_shows};
use super::super::html;
use super::{PASSWORD, Site};
use crate::support::mocks::Relay;
use crate::support::process::free_address;
use crate::support::services::Service;
use crate::support::{checkout, kraal_in, write};
use serde_json::json;
use std::fs;

#[test]
fn wordpress_installs_updates_itself_and_becomes_a_network() {
    let (mariadb, relay) = (Service::mariadb(), Relay::start());
    let address = free_address();
    let mirror = format!("listen {address}; root .; index index.json;");
    let mirror = Service::nginx(tempfile::tempdir().unwrap(), address, "", &mirror);
    let database = format!("unix:{}", mariadb.file("socket").display());
    let smtp = format!("smtp://{}", relay.address);
    let flags = ["--database", &database, "--smtp", &smtp, "--allow-outbound", &address.to_string()];
    let site = Site::start("wordpress", "WordPress", &flags);
    site.sql(&mariadb, "CREATE DATABASE wordpress");
    let plugin = fs::read_to_string(checkout().join("tests/fixtures/wordpress-tools/must-use.php")).unwrap();
    site.write("wp-content/mu-plugins/test.php", &plugin.replace("MIRROR", &address.to_string()));

    let mut admin = site.browser();
    install(&site, &mut admin);
    relay.await_message("Subject: New WordPress Site");
    assert_has_plain_permalinks(&site, &mut admin);
    update(&site, &mut admin, &mirror);
    make_network(&site, &mut admin);
    run_cron_for_each_site(&site, &relay);

    site.write("wp-content/debug.log", "");
    site.assert_private(&["wp-config.php", ".htaccess", "wp-content/debug.log"]);
    site.assert_runs_no_upload_in(&["wp-content/uploads"]);
    assert_eq!(admin.get("/second/wp-content/uploads/upload.php").status, 404);
    site.write("wp-content/uploads/.htaccess", "AddHandler application/x-httpd-php .jpg");
    site.write("wp-content/uploads/photo.jpg", "<?php echo 'it ', 'ran';");
    assert!(site.server.kraal(&["restart", site.name]).0);
    admin.get("/wp-content/uploads/photo.jpg");
    assert!(!admin.page.contains("it ran"));
}

fn install(site: &Site, admin: &mut Browser) {
    admin.get("/");
    admin.click("step=1");
    assert_shows(admin.submit(&[("dbname", "wordpress"), ("uname", "ada"), ("pwd", "")]), "Run the installation");
    assert!(site.read("wp-config.php").contains("'DB_HOST', 'localhost'"));
    admin.click("install.php");
    let account = [("user_name", "ada"), ("admin_password", PASSWORD), ("admin_password2", PASSWORD)];
    let rest = [("admin_email", "ada@site.example"), ("weblog_title", "Kraal")];
    assert_shows(admin.submit(&[&account[..], &rest].concat()), "Success!");
    log_in(admin);
    site.assert_serves_assets(admin, ".");
}

fn log_in(admin: &mut Browser) {
    admin.get("/wp-login.php");
    assert_shows(admin.submit(&[("log", "ada"), ("pwd", PASSWORD)]), "Dashboard");
}

fn assert_has_plain_permalinks(site: &Site, admin: &mut Browser) {
    assert_shows(admin.get("/wp-admin/options-permalink.php"), r#"type="radio" value="/%postname%/""#);
    assert!(!admin.page.contains("/index.php/"), "the installer has found that it needs /index.php/");
    admin.submit(&[("selection", "/%postname%/")]);
    assert!(site.read(".htaccess").contains("RewriteRule . /index.php"));
    assert_shows(site.browser().get("/hello-world/"), "Welcome to WordPress");
}

/// Has the mirror offer new versions of a plugin and of WordPress, and takes both from the dashboard.
fn update(site: &Site, admin: &mut Browser, mirror: &Service) {
    let plugin = |version| format!("<?php\n/*\nPlugin Name: Probe\nVersion: {version}\n*/");
    site.write("wp-content/plugins/probe/probe.php", &plugin(1));
    let folder = mirror.folder.path();
    write(folder, "probe/probe/probe.php", &plugin(2));
    // Like the package of a minor release, this has only some of the files.
    write(
        folder,
        "core/wordpress/wp-includes/version.php",
        &(site.read("wp-includes/version.php") + "$wp_version = '99.0';"),
    );
    for file in ["readme.html", "wp-admin/includes/update-core.php"] {
        write(folder, &format!("core/wordpress/{file}"), &site.read(file));
    }
    let zip = "foreach (['probe', 'core'] as $name) (new PharData(\"$name.zip\"))->buildFromDirectory($name);";
    assert_eq!(kraal_in(folder, &["run", "-r", zip]), (true, String::new()));
    let url = |name| format!("https://downloads.wordpress.org/{name}.zip");
    let offer = json!({
        "response": "upgrade", "current": "99.0", "version": "99.0", "locale": "en_US", "download": url("core"),
        "packages": { "full": url("core"), "partial": false, "no_content": false, "new_bundled": false, "rollback": false },
        "php_version": "8.0", "mysql_version": "5.5.5", "new_bundled": "6.7", "partial_version": false,
    });
    write(folder, "core/version-check/1.7/index.json", &json!({ "offers": [offer], "translations": [] }).to_string());
    let offer = json!({ "slug": "probe", "plugin": "probe/probe.php", "new_version": "2", "package": url("probe") });
    let offers = json!({ "plugins": { "probe/probe.php": offer }, "translations": [], "no_update": [] });
    write(folder, "plugins/update-check/1.1/index.json", &offers.to_string());

    admin.get("/wp-admin/update-core.php?force-check=1");
    admin.get("/wp-admin/plugins.php");
    assert_shows(admin.click("action=upgrade-plugin"), "Plugin updated successfully");
    assert_eq!(site.read("wp-content/plugins/probe/probe.php"), plugin(2));
    admin.get("/wp-admin/update-core.php");
    assert_shows(admin.submit(&[("version", "99.0"), ("upgrade", "1")]), "WordPress updated successfully");
    assert_shows(site.browser().get("/feed/"), "?v=99.0");
}

/// Follows WordPress's own instructions, which are to paste lines into two of its files.
fn make_network(site: &Site, admin: &mut Browser) {
    let add_settings = |lines: &str| {
        site.write("wp-config.php", &site.read("wp-config.php").replacen("<?php", &format!("<?php\n{lines}"), 1));
        assert!(site.server.kraal(&["restart", site.name]).0);
    };
    add_settings("define('WP_ALLOW_MULTISITE', true);");
    admin.get("/wp-admin/network.php");
    assert_shows(admin.submit(&[("sitename", "Kraal"), ("subdomain_install", "0")]), "Enabling the Network");
    let tags = html::tags(&admin.page);
    let text_of = |id| html::unescape(tags.iter().find(|tag| tag.attribute("id").as_deref() == Some(id)).unwrap().text);
    site.write(".htaccess", &text_of("network-htaccess-rules"));
    add_settings(&text_of("network-wpconfig-rules"));

    log_in(admin);
    admin.get("/wp-admin/network/site-new.php");
    let second = [("blog[domain]", "second"), ("blog[title]", "Second fold"), ("blog[email]", "ada@site.example")];
    assert_shows(admin.submit(&second), "Site added");
    assert_shows(admin.get("/second/wp-admin"), "Dashboard &lsaquo; Second fold");
    assert_shows(admin.get("/second/wp-includes/css/dashicons.css"), "dashicons");
    assert_shows(site.browser().get("/second/"), "<title>Second fold");
}

fn run_cron_for_each_site(site: &Site, relay: &Relay) {
    let tools = tempfile::tempdir().unwrap();
    let source = checkout().join("tests/fixtures/wordpress-tools");
    let build =
        ["run", "--dir", source.to_str().unwrap(), "-d", "phar.readonly=0", &format!("{}/build.php", source.display())];
    assert_eq!(kraal_in(tools.path(), &build), (true, String::new()));
    let phar = tools.path().join("wp-cli.phar");
    for url in ["site.example/", "site.example/second/"] {
        let output =
            site.run(&[phar.to_str().unwrap(), &format!("--url={url}"), "launch", "update-option", "wants_event", "1"]);
        assert_eq!(output, format!("Updated wants_event of http://{url}\n"));
    }

    // Only the schedule changes, so that the test does not wait for the next minute.
    site.server.edit_manifest(|manifest| manifest.replace("* * * * *", "*/2 * * * * *"));
    assert!(site.server.kraal(&["reload"]).0);
    relay.await_message("cli has run the event of http://site.example/\n");
    relay.await_message("cli has run the event of http://site.example/second/\n");
    assert!(site.server.log_lines("event", "job_failed").is_empty());
}
