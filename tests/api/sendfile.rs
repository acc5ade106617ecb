//! A script has the server send a file, with `X-Sendfile` or `X-Accel-Redirect`.

use crate::support::server::in_every_mode;
use crate::support::{Request, Server, Tenant};
use std::os::unix::fs::symlink;

const FILE: &str = "X-Sendfile:/app/data/report.pdf";

/// A request whose script sends these header lines, and prints `body`.
fn sending(server: &Server, lines: &[&str]) -> Request {
    let query: String = lines.iter().map(|line| format!("h[]={line}&")).collect();
    server.request(&format!("/sapi/headers.php?{query}"))
}

fn with_report(keys: &str) -> Server {
    let server = Tenant::classic().with(keys).serve();
    server.write("classic/data/report.pdf", "0123456789");
    server
}

#[test]
fn the_file_replaces_the_output_and_keeps_the_scripts_headers() {
    in_every_mode("deny = ['/data/']", |server| {
        std::fs::write(server.path("data/a b.sql"), "dump").unwrap();
        for named in ["X-Sendfile:/app/sapi/../data/a+b.sql", "x-accel-redirect:/data/a%2520b.sql%3Fv=1"] {
            let own = ["Set-Cookie:a=1", "Set-Cookie:b=2", "Content-Type:text/x-own", "Content-Length:900"];
            let response = sending(server, &[&own[..], &[named]].concat()).send();
            assert_eq!(response.outcome(), (200, "dump"));
            assert_eq!(response.header_values("set-cookie"), ["a=1", "b=2"]);
            assert!(response.header("content-type").unwrap().starts_with("text/x-own"));
            assert_eq!(response.header("cache-control"), Some("private, no-cache"));
            assert_eq!([response.header("x-sendfile"), response.header("x-accel-redirect")], [None, None]);
        }
        assert_eq!(server.get("/data/a%20b.sql").status, 404);
    });
}

#[test]
fn ranges_and_conditional_requests_apply_to_the_file() {
    let server = with_report("");
    let request = || sending(&server, &[FILE, "Content-Type:", "Cache-Control:max-age=7"]);
    let part = request().header("Range", "bytes=2-4").send();
    assert_eq!((part.outcome(), part.header("content-range")), ((206, "234"), Some("bytes 2-4/10")));
    assert_eq!([part.header("content-type"), part.header("cache-control")], ["application/pdf", "max-age=7"].map(Some));
    let tag = part.header("etag").unwrap();
    assert_eq!(request().header("If-None-Match", tag).send().outcome(), (304, ""));
    assert_eq!(request().header("Range", "bytes=10-").send().status, 416);
    assert_eq!(request().method("HEAD").send().header("content-length"), Some("10"));
    assert_eq!(request().header("If-None-Match", tag).form("a=1").send().text(), "0123456789");
    server.evaluate("return file_put_contents('/app/data/report.pdf', str_repeat('x', 3 << 20));");
    assert_eq!(request().header("If-None-Match", tag).send().body.len(), 3 << 20);
}

#[test]
fn a_script_that_fails_sends_no_file_and_no_path() {
    let server = with_report("");
    let failed = server.request("/evaluate.php").post("text/plain", format!("header('{FILE}'); fail();")).send();
    let denied = sending(&server, &[FILE, "Status:403"]).send();
    assert_eq!([failed.outcome(), denied.outcome()], [(500, ""), (403, "body")]);
    assert_eq!([failed.header("x-sendfile"), denied.header("x-sendfile")], [None, None]);
}

#[test]
fn htaccess_cannot_pass_the_headers_to_a_proxy() {
    let server = Tenant::classic().serve();
    server.write("classic/sapi/.htaccess", "Header set X-Accel-Redirect /internal\nHeader set X-Other 1");
    let response = sending(&server, &[]).send();
    assert_eq!([response.header("x-accel-redirect"), response.header("x-other")], [None, Some("1")]);
}

#[test]
fn only_the_tenants_own_files_are_sent_and_neither_source_nor_hidden_ones() {
    let server = with_report("");
    let outside = server.folder.path().join("kraal.toml");
    symlink(&outside, server.path("data/outside")).unwrap();
    symlink("../hello.php", server.path("data/source")).unwrap();
    server.write("classic/.env", "secret");
    let refused = [
        &format!("X-Sendfile:{}", outside.display()),
        "X-Sendfile:/app/../kraal.toml",
        "X-Sendfile:/app/data/outside",
        "X-Sendfile:/app/data/source",
        "X-Sendfile:/app/.env",
        "X-Sendfile:/app/data",
        "X-Sendfile:/dev/zero",
        "X-Accel-Redirect:/hello.php",
        "X-Accel-Redirect:/sapi/%252e%252e/data/report.pdf",
        "X-Accel-Redirect:/data/report.pdf%2500",
    ];
    for named in refused {
        assert_eq!(sending(&server, &[named]).send().outcome(), (404, "404 Not Found"), "{named}");
    }
    server.await_lines(refused.len(), "event", "sendfile_refused");
}

#[test]
fn a_link_in_the_document_root_stands_for_an_internal_location() {
    let server = with_report("document_root = 'sapi'");
    symlink("../data", server.path("sapi/protected")).unwrap();
    assert_eq!(server.get("/headers.php?h[]=X-Accel-Redirect:/protected/report.pdf").text(), "0123456789");
    assert_eq!(server.get("/protected/report.pdf").status, 404);
}
