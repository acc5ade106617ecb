//! Laravel on SQLite, and Symfony on PostgreSQL.

use super::browser::{Visitor, assert_shows, input};
use super::run_as;
use crate::support::{Server, eventually};

pub fn serve_in_every_mode(server: &Server) {
    server.write("laravel/storage/database.sqlite", "");
    assert!(run_as(server, "laravel", &["artisan", "migrate", "--force"]).contains("DONE"));
    assert!(run_as(server, "symfony", &["bin/console", "debug:router"]).contains("/notes"));
    let files = ["laravel.tenant.toml", "symfony.tenant.toml"];
    let manifests = files.map(|name| server.read(name));
    for mode in ["classic", "worker", "snapshot"] {
        for (name, manifest) in files.iter().zip(&manifests).filter(|_| mode != "classic") {
            // The warm-up's session must not become the visitors'. Symfony's form needs a connection.
            let path = if name.starts_with("laravel") { "/notes" } else { "/shop" };
            server.write(name, &format!("{manifest}mode = '{mode}'\nworkers = 1\nwarmup = ['{path}']\n"));
            assert!(server.kraal(&["reload"]).0);
        }
        // On a busy machine, a snapshot takes longer to make than a visitor may wait.
        for host in ["laravel.example", "symfony.example"] {
            eventually("a first page", || (server.request_to(host, "/shop").send().status != 529).then_some(()));
        }
        keeps_a_note(server, "laravel.example", "_token", 419, mode);
        server.await_line("message", &format!("the queue has done <{mode}>"));
        keeps_a_note(server, "symfony.example", "note[_token]", 422, mode);
    }
}

pub fn keeps_a_note(server: &Server, host: &'static str, token: &str, refusal: u16, mode: &str) {
    let (mut author, mut stranger) = (Visitor::new(server, host), Visitor::new(server, host));
    let (page, text) = (author.get("/notes").text(), format!("<{mode}>"));
    let fields = [("note[text]", &*text), (token, input(&page, token))];
    assert_eq!(stranger.post("/notes", &fields).status, refusal, "{host} as {mode}");
    assert_shows(author.post("/notes", &fields), "Saved");
    let page = stranger.get("/notes").text();
    assert!(page.contains(&format!("<li>&lt;{mode}&gt;</li>")) && !page.contains("Saved"), "{page}");
    assert_shows(author.get("/shop"), "product &lt;20&gt;");
    assert_eq!(author.get("/no-such-route").status, 404);
}
