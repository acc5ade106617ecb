//! Real applications and libraries from Debian's packages, and the repository's examples.

mod browser;
mod frameworks;
mod html;
mod mediawiki;
mod releases;
mod tools;
mod wordpress;
mod worker_scripts;

use crate::support::mocks::Relay;
use crate::support::process::{copy_folder, output_of};
use crate::support::server::in_every_mode;
use crate::support::services::Service;
use crate::support::{Server, Tenant, checkout, current_uid, debian_path};
use serde_json::json;
use std::fs;
use std::process::Command;

const DEBIAN_LIBRARIES: &str = "mounts = [{ host = '/usr/share/php', guest = '/usr/share/php' }]";

#[test]
fn twig_renders_a_page() {
    in_every_mode(DEBIAN_LIBRARIES, |server| {
        for _ in ["compiling the templates", "from their cache"] {
            let page = server.get("/apps/twig.php?items[]=one&items[]=%3Ctwo%3E").text();
            assert_eq!(page, "<main><p>1 One</p><p>2 &lt;Two&gt;</p></main>");
        }
    });
}

#[test]
fn slim_serves_a_form_and_a_session() {
    // This version of Slim predates PHP 8.4, which reports deprecations in it.
    let server = Tenant::new("slim", "slim")
        .with(DEBIAN_LIBRARIES)
        .with("entry = 'index.php'\nworkers = 1\nini.error_reporting = 'E_ALL & ~E_DEPRECATED'")
        .serve();
    let posted = server.request("/greet/Hello").form("name=Ada").send();
    assert_eq!((posted.status, posted.header("location")), (303, Some("/message")));
    assert_eq!(server.get("/message").json(), json!({"message": null}));
    assert_eq!(
        server.request("/message").header("Cookie", posted.cookie()).send().json(),
        json!({"message": "Hello, Ada"})
    );
    assert_eq!(server.get("/no-such-route").status, 404);
}

#[test]
fn the_examples_serve() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("examples"), &folder.path().join("examples"));
    let server = Server::start(folder, &["examples/kraal.toml"], &[]);
    let signed = server.request_to("localhost", "/").form("name=%3Cb%3EAda").send();
    let page = server.request_to("localhost", "/").header("Cookie", signed.cookie()).send().text();
    assert!(page.contains("Hello, &lt;b&gt;Ada"), "{page}");
    assert_eq!(server.request_to("localhost", "/style.css").send().header("content-type"), Some("text/css"));
    for count in 1..=2 {
        assert_eq!(server.request_to("worker.localhost", "/?sleep=0.01").send().json()["served"], count);
    }
}

/// Runs a PHP command as one of the server's tenants, and asserts that it succeeds.
#[track_caller]
fn run_as(server: &Server, tenant: &str, command: &[&str]) -> String {
    let ours = ["run", "--user", &current_uid(), "-m", "kraal.toml", "-t", tenant];
    let (succeeded, output) = server.kraal(&[&ours, command].concat());
    assert!(succeeded, "{command:?}: {output}");
    output
}

#[test]
fn wordpress_laravel_symfony_and_mediawiki_run_as_tenants_of_one_server() {
    let mariadb = Service::mariadb();
    let postgres = Service::postgres();
    let relay = Relay::start();
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("examples/applications/."), folder.path());
    for name in ["wordpress", "mediawiki"] {
        output_of(Command::new("cp").arg("-RL").arg(debian_path("usr/share").join(name)).arg(folder.path()));
    }
    for name in ["wordpress", "laravel", "symfony"] {
        copy_folder(&checkout().join("tests/fixtures").join(name), folder.path());
    }
    fs::write(folder.path().join("laravel.key"), "k".repeat(32)).unwrap();
    let changes = [
        ("/run/mysqld/mysqld.sock", mariadb.file("socket").display().to_string()),
        ("127.0.0.1:5432", postgres.address.to_string()),
        ("127.0.0.1:25", relay.address.to_string()),
        ("host = \"/usr/share/php", format!("host = \"{}", debian_path("usr/share/php").display())),
        (wordpress::CRON, format!("#{}", wordpress::CRON)),
        // On a busy machine, WordPress's installation takes longer than a request may by default.
        ("smtp = ", "limits = { request_time = '1min', request_cpu = '1min', cpu = 2 }\nsmtp = ".into()),
        // With these settings, a changed file takes effect only through `opcache_invalidate()`.
        (
            "upload_max_filesize",
            "opcache.validate_timestamps = 0, opcache.file_update_protection = 0, upload_max_filesize".into(),
        ),
    ];
    for name in ["wordpress", "laravel", "symfony"] {
        let file = folder.path().join(format!("{name}.tenant.toml"));
        let manifest =
            changes.iter().fold(fs::read_to_string(&file).unwrap(), |text, (from, to)| text.replace(from, to));
        fs::write(file, manifest).unwrap();
    }
    let server = Server::start(folder, &["kraal.toml"], &[]);
    std::thread::scope(|scope| {
        scope.spawn(|| wordpress::install_and_use(&server, &relay));
        scope.spawn(|| mediawiki::install_and_edit(&server));
        scope.spawn(|| frameworks::serve_in_every_mode(&server));
    });
    wordpress::run_cron(&server, &relay);
}
