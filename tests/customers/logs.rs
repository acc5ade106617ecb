//! `log_dir`: each site's own access log and error log.

use crate::support::client::Connection;
use crate::support::process::output_of;
use crate::support::{Request, Server, Tenant, eventually, folder_with, kraal_in, wait_until};
use regex_lite::Regex;
use serde_json::Value;
use std::fs;
use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

/// Serves tenants that all have the same `log_dir`, and the same files. Each of `tenants` is a name and its keys.
fn serve(tenants: &[(&str, &str)]) -> Server {
    let table = |(name, keys): &(&str, &str)| format!("[tenants.{name}]\nhosts = ['{name}']\ndir = 'site'\n{keys}\n");
    let manifest = format!("defaults.log_dir = 'logs'\n{}", String::from_iter(tenants.iter().map(table)));
    let folder = folder_with(&[
        ("kraal.toml", &manifest),
        ("logs/", ""),
        ("site/a.txt", "four"),
        ("site/evaluate.php", include_str!("../fixtures/site/evaluate.php")),
    ]);
    Server::start(folder, &["kraal.toml"], &[("ACCESS_LOG", "all")])
}

fn path(server: &Server, log: &str) -> PathBuf {
    server.folder.path().join("logs").join(log)
}

fn fetch(server: &Server, host: &str, target: &str) {
    assert_eq!(server.request_to(host, target).send().text(), "four");
}

#[track_caller]
fn await_text(server: &Server, log: &str, text: &str) -> String {
    eventually(text, || fs::read_to_string(path(server, log)).ok().filter(|log| log.contains(text)))
}

#[test]
fn the_access_log_has_apaches_combined_format_and_goaccess_reads_it() {
    let mut server = serve(&[("shop", ""), ("blog", "")]);
    let request = |target| server.request_to("shop", target);
    let browser = request("/a.txt?q=1").header("Referer", "https://a.example/").header("User-Agent", "Browser/1 (X)");
    browser.header("Authorization", "Basic YWRhOnNlY3JldA==").send();
    request("/a.txt").method("HEAD").send();
    request("/evaluate.php").post("text/plain", "http_response_code(201); echo 'a'; flush(); echo 'bc';").send();
    let mut hostile = Connection::open(server.address);
    // The user's name is "a b\n".
    hostile.write_bytes(b"GET /a.txt?\\ HTTP/1.0\r\nHost: shop\r\nAuthorization: Basic YSBiCjo=\r\n");
    hostile.write_bytes(b"User-Agent: \" 200\t\xff\\\r\n\r\n");
    hostile.await_close();
    fetch(&server, "blog", "/a.txt?blog");
    // The last lines are written before the server exits.
    server.process.terminate();
    assert!(server.process.wait().success());

    let log = server.read("logs/shop/access.log");
    let time = Regex::new(r"\[\d\d/[A-Z][a-z]{2}/\d{4}:\d\d:\d\d:\d\d \+0000\]").unwrap();
    let mut lines = Vec::from_iter(log.lines().map(|line| time.replace(line, "[T]")));
    lines.sort();
    let expected = [
        r#"127.0.0.1 - - [T] "HEAD /a.txt HTTP/1.1" 200 - "-" "-""#,
        r#"127.0.0.1 - - [T] "POST /evaluate.php HTTP/1.1" 201 7 "-" "-""#,
        r#"127.0.0.1 - a\x20b\n [T] "GET /a.txt?\\ HTTP/1.0" 200 4 "-" "\" 200\t\xff\\""#,
        r#"127.0.0.1 - ada [T] "GET /a.txt?q=1 HTTP/1.1" 200 4 "https://a.example/" "Browser/1 (X)""#,
    ];
    assert_eq!(lines, expected);
    assert_eq!(server.read("logs/blog/access.log").lines().count(), 1);

    let mut goaccess = Command::new("goaccess");
    goaccess.arg(path(&server, "shop/access.log")).args(["--log-format=COMBINED", "--no-progress", "-o", "json"]);
    let summary = serde_json::from_str::<Value>(&output_of(&mut goaccess)).unwrap()["general"].take();
    assert_eq!([&summary["valid_requests"], &summary["failed_requests"], &summary["bandwidth"]], [4, 0, 15]);
}

#[test]
fn the_access_log_has_the_bytes_that_were_sent_to_a_client_that_left() {
    let server = serve(&[("shop", "")]);
    fs::File::create(server.folder.path().join("site/large.bin")).unwrap().set_len(1 << 30).unwrap();
    let mut download = server.request_to("shop", "/large.bin").begin();
    download.head();
    download.stream.read_exact(&mut [0; 100_000]).unwrap();
    drop(download);
    let line = await_text(&server, "shop/access.log", "\n");
    let bytes: u64 = line.split(' ').nth(9).unwrap().parse().unwrap();
    assert!((100_000..100 << 20).contains(&bytes), "{line}");
}

#[test]
fn the_error_log_has_phps_errors_and_the_refusals_of_its_own_tenant_each_on_one_line() {
    let server = serve(&[("shop", "limits.body = 200"), ("blog", "")]);
    server.evaluate_in("blog", "error_log('of the blog');");
    server.evaluate_in("shop", r#"error_log("one\nforged \e[2J"); echo $unset;"#);
    let post = |code: String| server.request_to("shop", "/evaluate.php").post("text/plain", code).send().status;
    assert_eq!([post("throw new Exception('broken');".to_owned()), post(" ".repeat(201))], [500, 413]);

    let log = await_text(&server, "shop/error.log", "limits.body");
    for text in [r"one\nforged \u{1b}[2J", "Undefined variable $unset", "broken"] {
        assert!(log.contains(text), "{log}");
    }
    let line = Regex::new(r"^\d{4}-\d\d-\d\dT[\d:.]+Z +(INFO|WARN|ERROR) ").unwrap();
    assert!(log.lines().all(|text| line.is_match(text)), "{log}");
    assert!(["of the blog", "request completed", "instance"].iter().all(|text| !log.contains(text)), "{log}");
    await_text(&server, "blog/error.log", "of the blog");
}

#[test]
fn logrotate_needs_no_signal_and_loses_no_line() {
    let server = serve(&[("shop", "")]);
    let pattern = path(&server, "*/*.log");
    server.write("rotate.conf", &format!("{} {{\nrotate 9\nnocreate\nmissingok\n}}\n", pattern.display()));
    for round in 0..3 {
        fetch(&server, "shop", &format!("/a.txt?round{round}"));
        assert_eq!(await_text(&server, "shop/access.log", &format!("round{round}")).lines().count(), 1);
        output_of(Command::new("/usr/sbin/logrotate").current_dir(&server.folder).args([
            "-f",
            "-s",
            "status",
            "rotate.conf",
        ]));
    }
    assert!(server.read("logs/shop/access.log.3").contains("round0"));
}

#[test]
fn a_log_that_reaches_its_limit_replaces_the_one_before_it() {
    let server = serve(&[("shop", "limits.log_size = 1000")]);
    for round in 0..3 {
        fetch(&server, "shop", &format!("/a.txt?round{round}&{}", "x".repeat(1000)));
        await_text(&server, "shop/access.log", &format!("round{round}"));
    }
    let old = server.read("logs/shop/access.log.old");
    assert!(old.contains("round1") && old.lines().count() == 1, "{old}");
    assert_eq!(fs::read_dir(path(&server, "shop")).unwrap().count(), 2);
}

#[test]
fn no_link_or_fifo_among_the_logs_redirects_or_stalls_them() {
    let names = ["file", "folder", "hard", "fifo", "plain"];
    let server = serve(&names.map(|name| (name, "")));
    for name in ["logs/file/", "logs/hard/", "logs/fifo/", "outside/access.log"] {
        server.write(name, "");
    }
    let outside = server.folder.path().join("outside/access.log");
    symlink(&outside, path(&server, "file/access.log")).unwrap();
    symlink("../outside", path(&server, "folder")).unwrap();
    fs::hard_link(&outside, path(&server, "hard/access.log")).unwrap();
    output_of(Command::new("mkfifo").arg(path(&server, "fifo/access.log")));
    for name in names {
        fetch(&server, name, "/a.txt");
    }
    server.await_lines(4, "event", "log_file_failed");
    await_text(&server, "plain/access.log", "/a.txt");
    assert_eq!(server.read("outside/access.log"), "");

    fs::remove_file(path(&server, "file/access.log")).unwrap();
    fetch(&server, "file", "/a.txt?mended");
    await_text(&server, "file/access.log", "mended");
}

#[test]
fn a_log_dir_that_a_tenant_could_change_or_serve_or_that_is_out_of_reach_is_refused() {
    let folder = folder_with(&[("sites/shop/data/logs/", ""), ("sites/blog/", ""), ("logs/", "")]);
    symlink("../../../logs", folder.path().join("sites/shop/data/link")).unwrap();
    for (server, log_dir, reason) in [
        ("", "sites/shop/data/logs", "could change"),
        ("", "sites/shop/data/link", "could change"),
        ("", "sites", "only for logs"),
        ("", "sites/shop", "name something else"),
        ("", "missing", "create it"),
        ("server.roots = ['sites']", "logs", "outside `roots`"),
        ("", "logs", "config: OK"),
    ] {
        let manifest = format!(
            "{server}\n[tenants.shop]\nhosts = ['shop']\ndir = 'sites/shop'\nwritable = ['data']
            [tenants.blog]\nhosts = ['blog']\ndir = 'sites/blog'\nlog_dir = '{log_dir}'"
        );
        fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
        let (is_ok, message) = kraal_in(folder.path(), &["config", "--check", "--user", "root", "kraal.toml"]);
        assert!(message.contains(reason) && is_ok == (reason == "config: OK"), "{log_dir}: {message}");
    }
}

#[test]
fn a_log_dir_is_hidden_from_a_mount_that_holds_it_and_may_be_far_from_the_manifest() {
    let far = folder_with(&[("logs/", ""), ("other", "")]);
    let keys =
        format!("log_dir = {:?}\nmounts = [{{ host = {:?}, guest = '/far' }}]", far.path().join("logs"), far.path());
    let server = Tenant::classic().with(&keys).serve();
    assert_eq!(server.get("/hello.php").text(), "hello");
    wait_until("the log", || far.path().join("logs/classic/access.log").exists());
    let code = "return [file_exists('/far/other'), file_exists('/far/logs/classic/access.log')];";
    assert_eq!(server.evaluate(code), serde_json::json!([true, false]));
}

#[test]
fn a_new_site_under_an_old_name_has_other_logs() {
    let server = serve(&[("shop", "")]);
    fetch(&server, "shop", "/a.txt?old");
    server.write("new/a.txt", "four");
    server.edit_manifest(|text| text.replace("['shop']", "['new']").replace("'site'", "'new'"));
    assert!(server.kraal(&["reload"]).0);
    fetch(&server, "new", "/a.txt?new");
    assert!(!await_text(&server, "shop~2/access.log", "?new").contains("?old"));
    assert!(!await_text(&server, "shop/access.log", "?old").contains("?new"));
}

#[test]
fn logs_that_have_been_written_hold_no_descriptor() {
    let names = Vec::from_iter((0..200).map(|number| format!("site{number}")));
    let server = serve(&Vec::from_iter(names.iter().map(|name| (name.as_str(), ""))));
    for name in &names {
        assert_eq!(Request::new(server.address, name, "/a.txt").send().status, 200);
    }
    for name in &names {
        await_text(&server, &format!("{name}/access.log"), "/a.txt");
    }
    wait_until("the logs to be closed", || {
        server.process.open_files().all(|file| !file.starts_with(path(&server, "")))
    });
}
