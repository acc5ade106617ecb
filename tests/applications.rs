//! Code that nobody here wrote, from Debian's packages, and the examples.

use crate::support::process::copy_folder;
use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, checkout};
use serde_json::json;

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

fn posts_a_form_and_keeps_it_in_a_session(tenant: Tenant) {
    // These versions are older than PHP 8.4, which has notices for them.
    let server = tenant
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
fn slim_serves_a_form_and_a_session() {
    posts_a_form_and_keeps_it_in_a_session(Tenant::new("slim", "slim"));
}

#[test]
fn symfony_serves_a_form_and_a_session() {
    posts_a_form_and_keeps_it_in_a_session(Tenant::new("symfony", "symfony"));
}

#[test]
fn symfony_serves_a_form_and_a_session_from_a_worker() {
    posts_a_form_and_keeps_it_in_a_session(Tenant::new("symfony", "symfony").with("mode = 'worker'"));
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
