//! Laravel on SQLite, and Symfony on PostgreSQL.

use super::browser::{Browser, assert_shows, input_value};
use super::run_as;
use crate::support::{Server, wait_until};

pub fn serve_in_every_mode(server: &Server) {
    server.write("laravel/storage/database.sqlite", "");
    assert!(run_as(server, "laravel", &["artisan", "migrate", "--force"]).contains("DONE"));
    assert!(run_as(server, "symfony", &["bin/console", "debug:router"]).contains("/notes"));
    let files = ["laravel.tenant.toml", "symfony.tenant.toml"];
    let manifests = files.map(|name| server.read(name));
    for mode in ["classic", "worker", "snapshot"] {
        for (name, manifest) in files.iter().zip(&manifests).filter(|_| mode != "classic") {
            // Visitors must not inherit the session of Laravel's warm-up. Symfony's form needs a database connection,
            // so its warm-up requests another page.
            let path = if name.starts_with("laravel") { "/notes" } else { "/shop" };
            server.write(name, &format!("{manifest}mode = '{mode}'\nworkers = 1\nwarmup = ['{path}']\n"));
            assert!(server.kraal(&["reload"]).0);
        }
        // On a busy machine, building a snapshot takes longer than a request may wait in the queue.
        for host in ["laravel.example", "symfony.example"] {
            wait_until("a first page", || server.request_to(host, "/shop").send().status != 529);
        }
        assert_note_is_saved(server, "laravel.example", "_token", 419, mode);
        server.await_line("message", &format!("the queue has done <{mode}>"));
        assert_note_is_saved(server, "symfony.example", "note[_token]", 422, mode);
    }
}

/// Posts a note with the CSRF token in the field `token`. Another user who posts that token must get `csrf_status`.
pub fn assert_note_is_saved(server: &Server, host: &'static str, token: &str, csrf_status: u16, mode: &str) {
    let mut author = Browser::new(server, host);
    let mut other_user = Browser::new(server, host);
    let page = author.get("/notes").text();
    let text = format!("<{mode}>");
    let fields = [("note[text]", &*text), (token, input_value(&page, token))];
    assert_eq!(other_user.post("/notes", &fields).status, csrf_status, "{host} as {mode}");
    assert_shows(author.post("/notes", &fields), "Saved");
    let page = other_user.get("/notes").text();
    assert!(page.contains(&format!("<li>&lt;{mode}&gt;</li>")) && !page.contains("Saved"), "{page}");
    assert_shows(author.get("/shop"), "product &lt;20&gt;");
    assert_eq!(author.get("/no-such-route").status, 404);
}
