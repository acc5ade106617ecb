//! WordPress on MariaDB.

use super::browser::{Browser, assert_shows, input_value};
use super::run_as;
use crate::support::mocks::Relay;
use crate::support::{Server, in_parallel};
use serde_json::Value;

const HOST: &str = "blog.example";

/// The example's cron job, which the test enables last. WordPress keeps all its events in one option and writes it
/// without a lock, so a cron run can erase an event that a request has just added.
pub const CRON: &str = r#"cron = [{ schedule = "* * * * *", run = "wp-cron.php" }]"#;

pub fn install_and_use(server: &Server, relay: &Relay) {
    run_as(server, "wordpress", &["-r", "(new mysqli('localhost'))->query('CREATE DATABASE wordpress');"]);
    let mut admin = Browser::new(server, HOST);
    assert_shows(admin.get("/"), "Installation");
    let account = [
        ("user_name", "ada"),
        ("admin_password", "pw"),
        ("admin_password2", "pw"),
        ("admin_email", "ada@blog.example"),
    ];
    assert_shows(
        admin.post("/wp-admin/install.php?step=2", &[&account[..], &[("weblog_title", "Kraal")]].concat()),
        "Success!",
    );
    relay.await_message("Subject: New WordPress Site");
    admin.get("/wp-login.php");
    assert_shows(admin.post("/wp-login.php", &[("log", "ada"), ("pwd", "pw")]), "Dashboard");
    for (page, text) in
        [("", "Dashboard"), ("/post-new.php", "Maximum upload file size"), ("/site-health.php", "</html>")]
    {
        assert_shows(admin.get(&format!("/wp-admin{page}")), text);
    }

    let form = admin.get("/wp-admin/options-permalink.php").text();
    let links = [
        ("selection", "/%postname%/"),
        ("permalink_structure", "/%postname%/"),
        ("_wpnonce", input_value(&form, "_wpnonce")),
    ];
    assert_eq!(admin.post("/wp-admin/options-permalink.php", &links).status, 200);

    let nonce = admin.get("/wp-admin/admin-ajax.php?action=rest-nonce").text();
    let mut api = |route: &str, media_type: &str, body: &[u8]| -> Value {
        let response = admin.send(&format!("/wp-json/wp/v2/{route}?_wpnonce={nonce}"), |request| {
            request.header("Content-Disposition", "attachment; filename=photo.jpg").post(media_type, body)
        });
        assert!(response.status < 300, "{route}: {}", response.outcome().1);
        serde_json::from_slice(&response.body).unwrap()
    };
    let post =
        api("posts", "application/json", br#"{"title": "First light", "content": "On the veld", "status": "publish"}"#);
    let link = post["link"].as_str().unwrap();
    assert!(link.ends_with("/first-light/") && !link.contains("index.php"), "{link}");
    let mut reader = Browser::new(server, HOST);
    assert_shows(reader.get(link), "On the veld");

    run_as(server, "wordpress", &["-r", "imagejpeg(imagecreatetruecolor(1600, 1200), 'wp-content/photo.jpg');"]);
    let media = api("media", "image/jpeg", &reader.get("/wp-content/photo.jpg").body);
    let thumbnail = media["media_details"]["sizes"]["thumbnail"]["source_url"].as_str().unwrap();
    assert!(thumbnail.ends_with("photo-150x150.jpg") && reader.get(thumbnail).body.starts_with(b"\xff\xd8"));

    api("plugins/probe", "application/json", br#"{"status": "active"}"#);

    let every_instance_shows = |text| in_parallel(3, |_| assert_shows(server.request_to(HOST, "/").send(), text));
    every_instance_shows("first edition");
    let editor = admin.get("/wp-admin/plugin-editor.php?plugin=probe.php").text();
    let source = server.read("wordpress/wp-content/plugins/probe.php").replace("first edition", "second edition");
    let edit = [
        ("action", "edit-theme-plugin-file"),
        ("plugin", "probe.php"),
        ("file", "probe.php"),
        ("newcontent", &source),
        ("nonce", input_value(&editor, "nonce")),
    ];
    assert_shows(admin.post("/wp-admin/admin-ajax.php", &edit), "\"success\":true");
    every_instance_shows("second edition");
}

/// Enables the cron job, and waits for the event that the plugin scheduled when it was activated.
pub fn run_cron(server: &Server, relay: &Relay) {
    let manifest = "wordpress.tenant.toml";
    let each_second = CRON.replace("* * * * *", "* * * * * *");
    server.write(manifest, &server.read(manifest).replace(&format!("#{CRON}"), &each_second));
    assert!(server.kraal(&["reload"]).0);
    relay.await_message("Subject: Cron has run");
}
