//! A tenant writes its `.htaccess` files, so they must not undo what the operator has said, or reach past the tenant.

use super::{add_folder, assert_headers, assert_statuses, basic, classic, classic_with, write_file};
use crate::support::process::output_of;
use crate::support::{Server, Tenant};
use serde_json::json;
use std::process::Command;

fn entry(arguments: &[&str]) -> String {
    output_of(Command::new("htpasswd").arg("-nb").args(arguments))
}

#[test]
fn the_operators_rules_apply_to_whatever_the_files_lead_to() {
    let server = classic(
        "deny = ['/secret.txt']\nphp_deny_paths = ['in/b.php', 'in/*.page']
        basic_auth = { paths = ['/staff'], users.ada = 'one' }",
    );
    add_folder(&server, "staff", "Require all granted\nSatisfy any");
    for name in ["secret.txt", "debug.log", ".env", "data/upload.php", "data/upload.page"] {
        write_file(&server, name, "secret");
    }
    for (number, (target, status)) in [
        ("/secret.txt", 404),
        ("/debug.log", 404),
        ("/.env", 404),
        ("/in/b.php", 404),
        ("/data/upload.php", 404),
        ("/staff/a.txt", 401),
        ("/../kraal.toml", 400),
        ("/%2e%2e/kraal.toml", 400),
    ]
    .into_iter()
    .enumerate()
    {
        add_folder(&server, "in", "");
        let escaped = target.replace('%', "\\%");
        add_folder(&server, &format!("rewrite{number}"), format!("RewriteEngine on\nRewriteRule ^ {escaped}"));
        assert_eq!(server.get(&format!("/rewrite{number}/a.txt")).status, status, "{target}");
        for (directive, path) in [("DirectoryIndex", ""), ("FallbackResource", "none"), ("ErrorDocument 404", "none")] {
            let folder = format!("{}{number}", &directive[..1]);
            add_folder(&server, &folder, format!("{directive} {target}"));
            let response = server.get(&format!("/{folder}/{path}"));
            let (status, body) = response.outcome();
            assert!(status >= 400 && body.starts_with(&status.to_string()), "{directive} {target}: {body}");
        }
    }
    write_file(&server, "in/a.page", "secret");
    write_file(&server, ".htaccess", "AddHandler application/x-httpd-php .page .log\nDirectoryIndex secret.txt");
    super::super::static_files::await_revalidation();
    assert_statuses(&server, 404, &["/", "/debug.log", "/in/a.page", "/data/upload.page"]);
}

#[test]
fn the_manifests_routing_wins() {
    let server =
        classic("redirects = [{ from = '/old', to = '/new' }]\nrewrites = [{ from = '/hi', to = '/hello.php' }]");
    write_file(&server, ".htaccess", "Redirect /old /other\nRewriteEngine on\nRewriteRule ^h sapi/describe.php [L]");
    assert_eq!((server.get("/old").header("location"), &*server.get("/hi").text()), (Some("/new"), "hello"));
    assert_eq!(server.get("/hello.php").json()["server"]["SCRIPT_NAME"], "/sapi/describe.php");
}

#[test]
fn a_program_is_never_sent_as_source() {
    let server = classic("");
    let rules = "AddType application/x-httpd-php .html\nAddHandler cgi-script .pl\nAddHandler fcgid-script .fcgi
        AddHandler markdown .md\nAction markdown /render.php\n<Files off.html>\nphp_flag engine off\n</Files>";
    add_folder(&server, "site", rules);
    for name in ["a.html", "A.HTML", "a.html.bak", "a.html.jpg", "off.html", "a.pl", "a.fcgi", "a.md"] {
        write_file(&server, &format!("site/{name}"), "<?= 6 * 7;");
    }
    std::os::unix::fs::symlink("a.html", server.path("site/link.txt")).unwrap();
    let bodies = ["a.html", "a.html", "A.HTML", "a.html.jpg"].map(|name| server.get(&format!("/site/{name}")).text());
    assert_eq!(bodies, ["42", "42", "42", "<?= 6 * 7;"]);
    for name in ["a.html.bak", "off.html", "link.txt", "a.pl", "a.fcgi", "a.md"] {
        assert_eq!(server.get(&format!("/site/{name}")).status, 403, "{name}");
    }
    // Running a hidden file would print it.
    add_folder(&server, "all.php", "SetHandler application/x-httpd-php");
    write_file(&server, "all.php/.env", "secret");
    write_file(&server, "all.php/.old.php", "secret");
    assert_statuses(&server, 404, &["/all.php/.env", "/all.php/.env/more", "/all.php/.old.php/more"]);
}

#[test]
fn no_file_changes_the_operators_settings_or_the_framing() {
    let server = classic("workers = 1\nini = { memory_limit = '32M', precision = 9 }\nenv.STAGE = 'live'");
    let rules = "php_value memory_limit 1G\nphp_admin_value user_agent admin\nphp_value disable_functions none
        php_value max_input_vars 7\nSetEnv STAGE test\nSetEnv REMOTE_ADDR 192.0.2.1\nSetEnv =precision 3
        Header set Transfer-Encoding chunked\nHeader set Connection upgrade\nHeader unset Content-Length
        SetEnvIf Request_URI php/(.*) REST=$1\nHeader set X-A %{REST}e";
    write_file(&server, "files/.htaccess", rules);
    write_file(&server, "files/.user.ini", "precision = 4\nmax_input_nesting_level = 8");
    let names = ["memory_limit", "user_agent", "precision", "max_input_vars", "max_input_nesting_level"];
    assert_eq!(names.map(|name| server.call("ini_get", &[name])), ["32M", "", "9", "7", "8"]);
    assert_eq!(["STAGE", "REMOTE_ADDR"].map(|name| server.call("getenv", &[name])), ["live", "127.0.0.1"]);
    assert_eq!(server.evaluate("return ini_get('max_input_vars');"), "1000");
    let response = server.get("/files/call.php/a%0D%0AX-B:%201?f=pi");
    assert_headers(&response, &[("transfer-encoding", ""), ("connection", ""), ("x-a", "a  X-B: 1"), ("x-b", "")]);
    assert_eq!(response.header("content-length"), Some(&*response.body.len().to_string()));
}

#[test]
fn the_files_see_only_the_tenants_own_disk() {
    let server = Server::of(&[Tenant::classic(), Tenant::site("neighbour")]);
    server.write("neighbour/.htpasswd", &entry(&["-s", "ada", "one"]));
    let outside = server.folder.path().join("neighbour/.htpasswd").display().to_string();
    std::os::unix::fs::symlink(&outside, server.path(".link")).unwrap();
    for (number, path) in
        [&*outside, "/app/../neighbour/.htpasswd", "../../neighbour/.htpasswd", "/app/.link"].iter().enumerate()
    {
        add_folder(&server, &number.to_string(), format!("AuthType Basic\nAuthUserFile {path}\nRequire valid-user"));
        let response = server.request(&format!("/{number}/a.txt")).header("Authorization", basic("ada:one")).send();
        assert_eq!(response.status, 403, "{path}");
        assert_eq!(server.await_line("file", &format!("/app/{number}/.htaccess"))["line"], 2);
    }
    add_folder(&server, "peek", "RewriteEngine on\nRewriteCond %{QUERY_STRING} -f\nRewriteRule ^ - [G]");
    assert_eq!([&*outside, "/app/hello.php"].map(|path| server.get(&format!("/peek/a.txt?{path}")).status), [200, 410]);
}

#[test]
fn a_changed_password_applies_at_once_and_an_unusable_one_is_logged() {
    let server = classic("");
    add_folder(&server, "club", "AuthType Basic\nAuthUserFile ../data/.htpasswd\nRequire valid-user");
    let write = |text: String| server.evaluate(&format!("file_put_contents('/app/data/.htpasswd', '{text}');"));
    let get = |login| server.request("/club/c.css").header("Authorization", basic(login)).send();
    write(entry(&["-s", "ada", "one"]));
    assert_headers(&get("ada:one"), &[("cache-control", "private, max-age=2592000")]);
    assert_eq!([get("ada:one").status, server.get("/club/c.css").status], [200, 401]);
    write(format!("{}\nbob:$2y$31${}", entry(&["-s", "ada", "two"]).trim(), "a".repeat(53)));
    assert_eq!(["ada:one", "ada:two", "bob:one"].map(|login| get(login).status), [401, 200, 403]);
    assert_eq!(server.await_line("file", "data/.htpasswd")["line"], 2);
}

#[test]
fn guessed_passwords_wait_for_each_other_and_hold_up_nothing_else() {
    let server = classic_with("", &[("TOKIO_WORKERS", "1")]);
    add_folder(&server, "club", "AuthType Basic\nAuthUserFile .htpasswd\nRequire valid-user");
    write_file(&server, "club/.htpasswd", format!("ada:$2y$12${}", ".".repeat(53)));
    assert_eq!(server.get("/hello.php").text(), "hello");
    let guess = |number| server.request("/club/a.txt").header("Authorization", basic(&format!("ada:{number}"))).begin();
    let mut guesses = Vec::from_iter((0..40).map(guess));
    assert_eq!(server.get("/hello.php").text(), "hello");
    let is_waiting = |guess: &mut crate::support::client::Connection| {
        guess.stream.get_ref().set_nonblocking(true).unwrap();
        guess.stream.get_ref().peek(&mut [0]).is_err()
    };
    assert!(guesses.iter_mut().map(is_waiting).filter(|is_waiting| *is_waiting).count() > 20);
}

#[test]
fn the_manifests_user_is_told_to_php_only_where_it_was_checked() {
    let server = classic("basic_auth = { paths = ['/sapi'], users.ada = 'one' }");
    let get = |path| server.request(path).header("Authorization", basic("ada:one")).send().json();
    let seen = &get("/sapi/describe.php")["server"];
    assert_eq!([&seen["REMOTE_USER"], &seen["AUTH_TYPE"]], ["ada", "Basic"]);
    assert_eq!(get("/files/call.php?f=getenv&a[]=REMOTE_USER"), json!(false));
}

#[test]
fn a_rewrite_that_guards_scripts_holds_for_every_spelling() {
    let server = classic("");
    for (number, (rule, expected)) in [
        ("^loud\\.php$ a.txt [L]", "a"),
        ("^ a.txt [END]", "a"),
        ("^loud\\.php$ - [END]\nRewriteRule ^loud a.txt", "a"),
        ("^loud\\.php$ loud.PHP [L]", "loud"),
    ]
    .into_iter()
    .enumerate()
    {
        add_folder(&server, &number.to_string(), format!("RewriteEngine on\nRewriteRule {rule}"));
        write_file(&server, &format!("{number}/loud.PHP"), "loud");
        assert_eq!(server.get(&format!("/{number}/loud.PHP")).text(), expected, "{rule}");
    }
}

#[test]
fn path_info_does_not_lead_past_a_rule_that_denies_only_files() {
    let server = classic("deny = ['*.page', '!*/', '!open.page']");
    add_folder(&server, "site", "AddHandler application/x-httpd-php .page");
    for name in ["open.page", "shut.page"] {
        write_file(&server, &format!("site/{name}"), "ran");
    }
    assert_eq!(server.get("/site/open.page/more").text(), "ran");
    assert_statuses(&server, 404, &["/site/shut.page", "/site/shut.page/more"]);
}

#[test]
fn the_files_cannot_make_the_server_hold_a_large_message_query_or_cookie() {
    let server = classic("");
    let many = "%{QUERY_STRING}".repeat(200);
    for (folder, rule, status) in [
        ("message", format!("ErrorDocument 403 \"No {many}\"\nRequire all denied"), 403),
        ("query", format!("RewriteRule ^a b.php?{many} [END]"), 200),
        ("cookie", format!("RewriteRule ^ - [CO=a:{many}:localhost]"), 200),
    ] {
        add_folder(&server, folder, format!("RewriteEngine on\n{rule}"));
        let statuses = [1, 1000].map(|length| server.get(&format!("/{folder}/a.txt?{}", "a".repeat(length))).status);
        assert_eq!(statuses, [status, 500], "{folder}");
    }
    server.await_lines(3, "event", "htaccess_too_large");
}

#[test]
fn a_request_with_a_trailing_slash_does_not_open_the_file_without_one() {
    let server = classic("entry = 'app.html'");
    write_file(&server, "app.html", "page");
    write_file(&server, ".htaccess", "RewriteEngine on\nRewriteCond %{REQUEST_URI} html$\nRewriteRule ^ - [F]");
    for _ in 0..3 {
        assert_eq!(server.get("/app.html/").outcome(), (200, "page"));
        assert_eq!(server.get("/app.html").status, 403);
    }
}
