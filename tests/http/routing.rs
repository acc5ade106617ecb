//! Routing: from a host name to a tenant, and from a path to a file or a script.

use crate::support::client::Connection;
use crate::support::process::copy_folder;
use crate::support::{KRAAL, Server, Tenant, checkout, write};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

const NOT_FOUND: &str = "404 Not Found";

fn site(keys: &str) -> Server {
    Tenant::new("site", "routing").with("document_root = 'public'").with(keys).serve()
}

#[track_caller]
fn assert_routes(server: &Server, routes: &[(&str, &str)]) {
    for (path, body) in routes {
        assert_eq!(server.get(path).outcome(), (if *body == NOT_FOUND { 404 } else { 200 }, *body), "{path}");
    }
}

#[test]
fn traditional_routing_runs_any_script_and_falls_back_to_the_index() {
    let server = site("");
    assert_routes(
        &server,
        &[
            ("/", "ran /index.php"),
            ("/api.php", "ran /api.php"),
            ("//api%2Ephp", "ran /api.php"),
            ("/LOUD.PHP", "ran /LOUD.PHP"),
            ("/api.php/users/42", "ran /api.php with /users/42"),
            ("/api.php/a%20b.css/", "ran /api.php with /a b.css/"),
            ("/blog/", "ran /blog/index.php"),
            ("/docs/", "file /docs/index.html"),
            ("/style.css", "file /style.css"),
            ("/missing.php", "ran /index.php"),
            ("/missing.css", "ran /index.php"),
            ("/some/page", "ran /index.php"),
        ],
    );
    assert_eq!(server.get("//blog?a").header("location"), Some("/blog/?a"));
    assert_routes(&super::without_manifest(&[], &[]), &[("/blog", "ran /blog/index.php")]);
    fs::remove_file(server.path("public/index.php")).unwrap();
    assert_routes(&server, &[("/some/page", NOT_FOUND)]);
    fs::write(server.path("public/index.html"), "the page").unwrap();
    assert_routes(&server, &[("/some/page", "the page")]);
}

#[test]
fn framework_routing_runs_only_the_entry_script() {
    assert_routes(
        &site("entry = 'index.php'"),
        &[
            ("/api.php", "ran /index.php"),
            ("/LOUD.PHP", "ran /index.php"),
            ("/index.php/news", "ran /index.php with /news"),
            ("/docs/", "ran /index.php"),
            ("/style.css", "file /style.css"),
            ("/missing.css", "ran /index.php"),
        ],
    );
}

#[test]
fn single_page_routing_serves_the_page_for_every_path_without_an_extension() {
    assert_routes(
        &site("entry = 'app.html'"),
        &[
            ("/", "file /app.html"),
            ("/docs/", "file /app.html"),
            ("/api.php", "ran /api.php"),
            ("/missing.php", NOT_FOUND),
            ("/style.css", "file /style.css"),
            ("/missing.css", NOT_FOUND),
        ],
    );
}

#[test]
fn worker_routing_sends_everything_but_static_files_to_the_worker() {
    assert_routes(
        &site("entry = '../worker.php'\nmode = 'worker'"),
        &[("/", "worker"), ("/api.php", "worker"), ("/style.css", "file /style.css"), ("/missing.css", "worker")],
    );
}

#[test]
fn dot_paths_are_not_found_except_for_well_known() {
    for keys in ["", "entry = 'index.php'", "entry = 'app.html'", "entry = '../worker.php'\nmode = 'worker'"] {
        let server = site(keys);
        for path in [
            "/.env",
            "/%2eenv",
            "/../private/secret.txt",
            "/docs/%2e%2e%2f.env",
            "/.well-known/",
            "/.well-known/run.php",
        ] {
            assert_routes(&server, &[(path, NOT_FOUND)]);
        }
        assert_routes(&server, &[("/.well-known/acme/token", "file /.well-known/acme/token")]);
        assert_eq!(server.get("/api.php%00.css").status, 400);
    }
}

#[test]
fn a_hidden_name_after_a_script_is_its_path_info_and_never_a_file() {
    let server = site("");
    server.write("site/public/folder.php/.env", "secret");
    for method in ["GET", "MOVE"] {
        for name in [".notes", "Acme.Inc.zip", "dark.theme.json"] {
            let response = server.request(&format!("/api.php/files/{name}")).method(method).send();
            assert_eq!(response.text(), format!("ran /api.php with /files/{name}"));
        }
    }
    assert_routes(
        &server,
        &[("/folder.php/.env", NOT_FOUND), ("/missing.php/.env", NOT_FOUND), ("/api.php/../.env", NOT_FOUND)],
    );
}

#[test]
fn an_index_may_end_in_htm_and_a_download_may_have_a_word_like_inc() {
    let server = site("");
    for name in ["old/index.htm", "Acme.Inc.zip", "Acme.Inc.xlsx", "dark.theme.json"] {
        server.write(&format!("site/public/{name}"), "file");
        assert_routes(&server, &[(&format!("/{}", name.trim_end_matches("index.htm")), "file")]);
    }
    assert_eq!(server.get("/old").header("location"), Some("/old/"));
}

#[test]
fn a_symlink_serves_nothing_outside_the_root_and_no_php_source() {
    let server = site("");
    for (target, link) in [
        ("style.css", "alias.css"),
        ("/app/public/style.css", "absolute.css"),
        ("../private/secret.txt", "out.txt"),
        ("api.php", "source.txt"),
        ("uploads/photo.txt", "photo.php"),
    ] {
        symlink(target, server.path("public").join(link)).unwrap();
    }
    assert_routes(&server, &[("/alias.css", "file /style.css"), ("/absolute.css", "file /style.css")]);
    assert_routes(&server, &[("/out.txt", NOT_FOUND), ("/source.txt", NOT_FOUND), ("/photo.php", NOT_FOUND)]);
}

#[test]
fn a_script_in_a_writable_folder_runs_only_if_allowed() {
    let uploads = "writable = ['public/uploads']";
    let refused = [
        ("/uploads/shell.php", NOT_FOUND),
        ("/uploads/shell.php/x", NOT_FOUND),
        ("/uploads/photo.txt", "file /uploads/photo.txt"),
    ];
    assert_routes(&site(uploads), &refused);
    assert_routes(
        &site(&format!("{uploads}\nallow_php_in_writable = true")),
        &[("/uploads/shell.php", "ran /uploads/shell.php")],
    );
    assert_routes(&site("writable = ['.']"), &[("/api.php", "ran /api.php")]);
}

#[test]
fn a_file_comes_with_its_type_and_length() {
    let server = site("");
    let large: Vec<u8> = (0..=250).cycle().take(5 << 20).collect();
    fs::write(server.path("public/large.unknown-type"), &large).unwrap();
    let response = server.get("/large.unknown-type");
    assert!(response.body == large && response.header("content-type") == Some("application/octet-stream"));
    let head = server.request("/app.js").method("HEAD").send();
    assert_eq!((head.header("content-type"), head.header("content-length")), (Some("text/javascript"), Some("12")));
    assert_eq!(server.request("/app.js").form("a=1").send().status, 405);
}

#[test]
fn the_most_specific_host_wins() {
    let folder = tempfile::tempdir().unwrap();
    let mut manifest = String::new();
    for (name, hosts) in [
        ("exact", "'www.shop.example'"),
        ("below", "'*.shop.example'"),
        ("deep", "'*.eu.shop.example'"),
        ("gone", "'gone'"),
    ] {
        manifest += &format!("[tenants.{name}]\nhosts = [{hosts}]\ndir = '{name}'\n");
        if name != "gone" {
            fs::create_dir(folder.path().join(name)).unwrap();
            fs::write(folder.path().join(name).join("index.html"), name).unwrap();
        }
    }
    fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
    let server = Server::start(folder, &["kraal.toml"], &[]);
    for (host, outcome) in [
        ("WWW.Shop.Example.:8080", (200, "exact")),
        ("a.b.shop.example", (200, "below")),
        ("a.eu.shop.example", (200, "deep")),
        ("shop.example", (404, NOT_FOUND)),
        ("gone", (503, "503 Service Unavailable")),
    ] {
        assert_eq!(server.request_to(host, "/").send().outcome(), outcome, "{host}");
    }
    assert_eq!(server.await_line("event", "tenant_disabled")["tenant"], "gone");
}

#[test]
fn a_request_must_name_exactly_one_host() {
    let server = site("");
    for head in [
        "/ HTTP/1.1",
        "/ HTTP/1.1\r\nHost: site\r\nHost: other",
        "/ HTTP/1.1\r\nHost: x@site",
        &format!("/ HTTP/1.1\r\nHost: {}site", "a.".repeat(200)),
        "http://other/ HTTP/1.1\r\nHost: site",
    ] {
        let mut connection = Connection::open(server.address);
        connection.write_bytes(format!("GET {head}\r\n\r\n").as_bytes());
        assert_eq!(connection.response().status, 400, "{head}");
    }
}

#[test]
fn a_folder_is_served_with_no_manifest() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/routing/public"), &folder.path().join("public"));
    fs::write(folder.path().join("php.ini"), "precision = 3").unwrap();
    fs::write(
        folder.path().join("public/write.php"),
        "<?php echo file_put_contents(__DIR__ . '/note', M_PI), getenv('NAME');",
    )
    .unwrap();
    let ini = folder.path().join("php.ini").display().to_string();
    let server = Server::start(folder, &["public"], &[("NAME", " the host's"), ("PHPRC", &ini)]);
    assert_routes(&server, &[("/api.php/1", "ran /api.php with /1"), ("/write.php", "4 the host's")]);
    assert_eq!(server.read("public/note"), "3.14");
}

#[test]
fn variables_describe_a_worker_site_with_no_manifest() {
    let folder = tempfile::tempdir().unwrap();
    copy_folder(&checkout().join("tests/fixtures/routing"), &folder.path().join("site"));
    let variables = [
        ("DOCUMENT_ROOT", "site/public"),
        ("ENTRY_FILE", "../worker.php"),
        ("WORKER_MODE_ENABLED", " Yes "),
        ("INTERNAL_ADDR", ":0"),
    ];
    let server = Server::start(folder, &[], &variables);
    assert_routes(&server, &[("/anything", "worker"), ("/style.css", "file /style.css")]);
    assert_eq!(server.internal("/readyz").text(), "readiness");
}

#[test]
fn symlinks_may_point_to_an_allowed_file_or_into_an_allowed_folder() {
    // The server refuses to allow any path below /tmp.
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let at = |name: &str| outside.path().join(name).display().to_string();
    let names = ["shared/a.txt", "shared-not/a.txt", "one.txt", "one.txt.txt"];
    for name in names {
        write(outside.path(), name, "outside");
    }
    let server =
        super::without_manifest(&[], &[("SYMLINK_ALLOW_PATHS", &format!("{}, {}", at("shared"), at("one.txt")))]);
    fs::remove_file(server.folder.path().join("public/index.php")).unwrap();
    for (number, (name, status)) in names.into_iter().zip([200, 404, 200, 404]).enumerate() {
        symlink(at(name), server.folder.path().join(format!("public/{number}.txt"))).unwrap();
        assert_eq!(server.get(&format!("/{number}.txt")).status, status, "{name}");
    }
    for path in ["/", "/var", "/etc/ssl", "/usr/share", "/no/such/folder"] {
        assert!(super::startup_error(&[], &[("SYMLINK_ALLOW_PATHS", path)]).contains("SYMLINK_ALLOW_PATHS"));
    }
}

#[test]
fn php_source_is_never_served_as_a_file() {
    let server = site("");
    for name in
        ["a.inc", "a.phtml", "a.php.bak", "a.php~", "a.PHP.old.1", "a.php_bak", "a.php.txt", "a.php5", "a.module"]
    {
        super::write_file(&server, &format!("public/{name}"), "<?php $password = 1;");
        assert_routes(&server, &[(&format!("/{name}"), NOT_FOUND)]);
    }
    super::write_file(&server, "public/prism.php.min.js", "asset");
    assert_routes(&server, &[("/prism.php.min.js", "asset")]);
}

#[test]
fn a_script_that_is_deleted_after_routing_is_not_found_and_an_unreadable_one_is_an_error() {
    let server = super::classic("workers = 1");
    let _held = server.request("/faults/hold.php").begin();
    server.await_line("message", "holding");
    let mut late = server.request("/hello.php").header("Content-Length", 1).header("Expect", "100-continue").begin();
    assert_eq!(late.head().status, 100);
    fs::remove_file(server.path("hello.php")).unwrap();
    late.write_bytes(b"x");
    server.release_scripts();
    assert_eq!(late.response().status, 404);

    let folder = super::routing_folder(&[]);
    let set_mode = |name, mode| fs::set_permissions(folder.path().join(name), PermissionsExt::from_mode(mode)).unwrap();
    set_mode("", 0o755);
    set_mode("public/api.php", 0);
    let server = Server::start_as(std::process::Command::new(KRAAL).args(["serve", "public"]), folder, &[]);
    assert_eq!([server.get("/api.php").status, server.get("/index.php").status], [500, 200]);
}
