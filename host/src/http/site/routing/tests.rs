//! The routing rules, on a tree that exists only in memory.

use super::route::{Route, Script};
use super::strategy::{Entry, Found, Lookup, Strategy, route};
use crate::config::is_php;
use crate::http::request::url_path::UrlPath;
use crate::http::site::disk::Stop;
use crate::property;
use proptest::prelude::*;
use std::path::Path;

/// The names of a site's files. One that starts with `forbidden` must not be served, and `slow.txt` is not cached.
struct Tree<'a>(&'a [&'a str]);

impl Lookup for Tree<'_> {
    fn look_up(&self, name: &Path) -> Result<Found, Stop> {
        let text = name.to_string_lossy();
        let resolved = Path::new("/app").join(name);
        Ok(match &*text {
            "slow.txt" => return Err(Stop::WouldBlock),
            _ if !self.0.contains(&&*text) && self.0.iter().any(|file| Path::new(file).starts_with(name)) => {
                Found::Folder
            }
            _ if !self.0.contains(&&*text) => Found::Missing,
            _ if text.starts_with("forbidden") => Found::Forbidden,
            _ if is_php(name) => Found::Route(Route::Script(Script::new(resolved, name))),
            _ => Found::Route(Route::File { name: name.to_owned(), resolved }),
        })
    }
}

const SITE: Tree = Tree(&[
    "index.php",
    "a.php",
    "a.css",
    "blog/index.php",
    "blog/index.html",
    "docs/index.html",
    "old/index.htm",
    "lib.php/.env",
    "forbidden.txt",
    ".well-known/token",
    ".well-known/a/index.php",
]);

fn entry(name: &str) -> Entry {
    Entry { resolved: Path::new("/app").join(name), name: name.into() }
}

fn parsed(path: &str) -> UrlPath {
    UrlPath::parse(path).expect("the path is valid")
}

fn assert_routes(strategy: &Strategy, cases: &[(&str, &str)]) {
    for (path, expected) in cases {
        let actual = match route(strategy, &SITE, &parsed(path)) {
            Ok(Some(route)) if route.is_index_of(&parsed(path)) => "add a slash".to_owned(),
            Ok(Some(Route::Script(script))) => {
                format!("run {} {}", script.name.escape_ascii(), script.path_info.escape_ascii())
            }
            Ok(Some(file)) => format!("send {}", file.names().0.display()),
            Ok(None) => "nothing".to_owned(),
            Err(stop) => format!("{stop:?}"),
        };
        assert_eq!(actual.trim_end(), *expected, "{path}");
    }
}

#[test]
fn a_traditional_site_tries_the_file_its_index_a_script_on_the_way_and_the_root_index() {
    let cases = [
        ("/a.css", "send a.css"),
        ("/a.php", "run /a.php"),
        ("/blog/", "run /blog/index.php"),
        ("/docs/", "send docs/index.html"),
        ("/blog", "add a slash"),
        ("/old/", "send old/index.htm"),
        ("/old", "add a slash"),
        ("/a.php/files/.notes", "run /a.php /files/.notes"),
        ("/lib.php/.env", "nothing"),
        ("/a.php/b/c.php", "run /a.php /b/c.php"),
        ("/a.css/b.php", "run /index.php"),
        ("/missing", "run /index.php"),
        ("/.well-known/a/", "run /index.php"),
        ("/forbidden.txt", "nothing"),
        ("/slow.txt", "WouldBlock"),
    ];
    assert_routes(&Strategy::Traditional, &cases);
}

#[test]
fn a_front_controller_takes_all_but_static_files() {
    let cases = [
        ("/a.css", "send a.css"),
        ("/.well-known/token", "send .well-known/token"),
        ("/a.php", "run /index.php"),
        ("/blog/", "run /index.php"),
        ("/missing.css", "run /index.php"),
        ("/index.php/users/", "run /index.php /users/"),
        ("/lib.php/.env", "run /index.php"),
        ("/forbidden.txt", "nothing"),
    ];
    assert_routes(&Strategy::FrontController(entry("index.php")), &cases);
}

#[test]
fn a_single_page_takes_the_paths_that_have_no_extension() {
    let cases = [
        ("/a.css", "send a.css"),
        ("/a.php", "run /a.php"),
        ("/users/1", "send app.html"),
        ("/missing.css", "nothing"),
    ];
    assert_routes(&Strategy::SinglePage(entry("app.html")), &cases);
}

#[test]
fn only_the_entry_or_an_existing_file_is_routed_and_no_script_is_sent_as_a_file() {
    const NAME: &str = "(a/|b\\.php/){0,2}(a|a\\.css|b\\.php|index\\.php|index\\.html)";
    let paths = format!("/({NAME}/?)?");
    property::check((prop::collection::vec(NAME, 0..12), paths.as_str()), |(names, path)| {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        let path = parsed(&path);
        for strategy in
            [Strategy::Traditional, Strategy::FrontController(entry("e.php")), Strategy::SinglePage(entry("e.html"))]
        {
            let has_front_controller = matches!(strategy, Strategy::FrontController(_));
            let Some(found) = route(&strategy, &Tree(&names), &path).expect("no file is slow") else {
                prop_assert!(!has_front_controller);
                continue;
            };
            let name = found.names().0;
            prop_assert!(names.iter().chain(&["e.php", "e.html"]).any(|known| name == Path::new(known)));
            prop_assert_eq!(is_php(name), matches!(found, Route::Script(_)));
            if let Route::Script(script) = &found {
                prop_assert!(!has_front_controller || script.name == b"/e.php");
                let url = [&script.name[..], &script.path_info].concat();
                prop_assert!(script.path_info.is_empty() || url == path.absolute());
            }
        }
        Ok(())
    });
}
