//! A site's `.htaccess` files. `comparison` checks what Apache does too, and `confinement` what the files must not do.

mod apache;
mod comparison;
mod confinement;
mod user_ini;

use super::{assert_headers, assert_statuses, classic, classic_with, without_manifest, write_file};
use crate::support::process::output_of;
use crate::support::{Server, checkout, debian_path, eventually};
use base64::prelude::*;
use std::process::Command;

const FILES: [(&str, &str); 4] = [("a.txt", "a"), ("b.php", "b"), ("c.css", "c"), ("index.php", "index")];

/// Adds a folder with `FILES` and these rules to the first tenant.
fn add_folder(server: &Server, folder: &str, rules: impl AsRef<[u8]>) {
    for (name, contents) in FILES {
        server.write(&format!("classic/{folder}/{name}"), contents);
    }
    write_file(server, &format!("{folder}/.htaccess"), rules);
}

/// The `Authorization` header for `USER:PASSWORD`.
fn basic(login: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(login))
}

/// The file that WordPress writes for a `single` site, or for a network in `folders` or on `hosts`.
fn wordpress_rules(kind: &str) -> String {
    let script = checkout().join("tests/fixtures/htaccess/wordpress.php");
    output_of(Command::new("php").arg(script).arg(debian_path("usr/share/wordpress")).arg(kind))
}

#[test]
fn a_file_that_php_writes_applies_at_once_and_one_from_another_process_soon() {
    let server = classic("");
    server.write("classic/data/deep/a.txt", "a");
    for _ in 0..5 {
        assert_statuses(&server, 200, &["/data/deep/a.txt", "/data/deep/a.txt"]);
        server.evaluate("file_put_contents('/app/data/.htaccess', 'Deny from all');");
        assert_statuses(&server, 403, &["/data/deep/a.txt"]);
        server.evaluate("file_put_contents('/app/data/.htaccess', 'Deny from 1.2');");
        assert_statuses(&server, 200, &["/data/deep/a.txt"]);
        server.evaluate("unlink('/app/data/.htaccess');");
    }
    assert_statuses(&server, 200, &["/data/deep/a.txt"]);
    write_file(&server, "data/.htaccess", "Require all denied");
    super::static_files::await_revalidation();
    assert_statuses(&server, 403, &["/data/deep/a.txt"]);
}

#[test]
fn a_rule_that_cannot_be_evaluated_denies_and_is_logged_once_with_its_line() {
    let server = classic("");
    let utf16: String = "Deny from all".chars().flat_map(|letter| [letter, '\0']).collect();
    for (folder, rules, line, reason) in [
        ("password", "AuthType Basic\r\n\r\nRequire valid-user\r\n", 3, "`AuthUserFile`"),
        ("digest", "AuthType Digest\nAuthUserFile a\nRequire valid-user", 1, "only `Basic`"),
        ("misspelt", "Options -Indexes\nRequre ip 192.0.2.1", 2, "not supported"),
        ("certificate", "SSLVerifyClient require", 1, "not supported"),
        ("proxy", "RewriteEngine on\nRewriteRule ^ http://backend.invalid/ [P]", 2, "not proxied"),
        ("host", "# Spam\nDeny from spam.example", 2, "host names"),
        ("if", "<If \"%{SSL_CIPHER} == 'a'\">\nRequire all denied\n</If>", 1, "a variable"),
        ("section", "<Location />\nRequire all denied\n</Location>", 1, "kind of section"),
        ("map", "RewriteEngine on\nRewriteCond ${map:a} =1\nRewriteRule ^ /login [R]", 2, "a map"),
        ("pattern", "<FilesMatch (a>\nDeny from all\n</FilesMatch>", 1, "has no `)`"),
        ("unclosed", "\n<Files b.php>\nDeny from all", 2, "never closed"),
        ("pasted", "\u{a0}Deny from all", 1, "invisible"),
        ("utf16", &utf16, 1, "UTF-16"),
        ("large", &"#".repeat((1 << 20) + 1), 1, "at most"),
    ] {
        add_folder(&server, folder, rules);
        assert_statuses(&server, 403, &[&format!("/{folder}/a.txt"), &format!("/{folder}/b.php")]);
        let warning = server.await_line("file", &format!("/app/{folder}/.htaccess"));
        assert_eq!(warning["line"], line, "{warning}");
        assert!(warning["message"].as_str().unwrap().contains(reason), "{warning}");
    }
    super::static_files::await_revalidation();
    assert_statuses(&server, 403, &["/password/a.txt", "/password/c.css"]);
    server.await_line("path", "/password/c.css");
    assert_eq!(server.log_lines("file", "/app/password/").len(), 1);

    add_folder(&server, "moot", "Require valid-user\nRequire local\n<Files b.php>\nSSLRequireSSL\n</Files>");
    assert_eq!(["/moot/a.txt", "/moot/b.php"].map(|path| server.get(path).status), [200, 403]);
}

#[test]
fn a_folder_in_which_php_is_switched_off_serves_files_but_no_script() {
    let server = classic("");
    for (number, (rules, status)) in [
        ("<IfModule mod_php7.c>\nphp_flag engine off\n</IfModule>", 403),
        ("<Files *>\nSetHandler Do_Not_Run\n</Files>", 403),
        ("<FilesMatch \\.php$>\nRequire all denied\n</FilesMatch>", 403),
        ("RemoveHandler .php .phtml", 403),
        ("AddHandler cgi-script .pl .php\nOptions -ExecCGI", 403),
        ("AddType text/plain php", 403),
        ("RemoveHandler .php\nAddHandler application/x-httpd-ea-php83 .php\nAddType text/html .php", 200),
        ("<FilesMatch \\.php$>\nSetHandler \"proxy:unix:/run/a.sock|fcgi://localhost\"\n</FilesMatch>", 200),
    ]
    .into_iter()
    .enumerate()
    {
        add_folder(&server, &number.to_string(), rules);
        write_file(&server, &format!("{number}/loud.PHP"), "loud");
        let statuses = ["a.txt", "b.php", "loud.PHP", ""].map(|name| server.get(&format!("/{number}/{name}")).status);
        assert_eq!(statuses, [200, status, status, status], "{rules}");
    }
}

#[test]
fn a_directive_that_guards_nothing_is_ignored_and_logged_once_with_its_line() {
    let server = classic("");
    add_folder(&server, "old", "FileETag None\nCheckSpelling On\nHeader set Content-Length 1000\nHeader set X-A 1");
    for _ in 0..2 {
        let response = server.get("/old/a.txt");
        assert_eq!((response.outcome(), response.header("x-a")), ((200, "a"), Some("1")));
        server.evaluate("touch('/app/data/changed');");
    }
    assert_statuses(&server, 404, &["/.htaccess"]);
    let warnings = server.await_lines(2, "event", "htaccess_ignored");
    assert_eq!(Vec::from_iter(warnings.iter().map(|warning| &warning["line"])), [2, 3]);
}

#[test]
fn what_is_remembered_about_a_file_holds_only_for_a_request_that_agrees_in_all_that_the_rules_read() {
    let server = classic_with("", &[("TRUSTED_PROXIES", "private")]);
    let rules = "Deny from 192.0.2.1\nSetEnvIf X-Kind (.+) KIND=$1\nHeader set X-A %{KIND}e env=KIND\nRewriteEngine on
        RewriteCond %{QUERY_STRING} =old [OR]\nRewriteCond %{HTTP_REFERER} other\nRewriteRule ^ - [G]";
    add_folder(&server, "hot", rules);
    for _ in 0..3 {
        let with = |name, value| server.request("/hot/c.css").header(name, value).send();
        assert_headers(&server.get("/hot/c.css"), &[("x-a", ""), ("cache-control", "public, max-age=2592000")]);
        assert_eq!([with("X-Forwarded-For", "192.0.2.1").status, with("Referer", "other").status], [403, 410]);
        assert_eq!(server.get("/hot/c.css?old").status, 410);
        assert_eq!(with("X-Kind", "new").header("x-a"), Some("new"));
    }
}

#[test]
fn the_fallback_stays_unless_the_files_say_what_a_missing_path_gets() {
    for (rules, status) in [
        ("Header set X-A 1\nRewriteEngine on\nRewriteRule ^old /new [R]", 200),
        ("RewriteEngine on\nRewriteRule ^old api.php", 404),
        ("ErrorDocument 404 \"Not here\"", 404),
    ] {
        assert_statuses(&without_manifest(&[(".htaccess", rules)], &[]), status, &["/some/page", "/missing.css"]);
    }
    let server = without_manifest(&[(".htaccess", "Options +MultiViews")], &[]);
    assert_eq!(server.get("/api/users").text(), "ran /api.php with /users");
}

#[test]
fn a_frameworks_rules_lead_to_its_entry_in_every_mode() {
    crate::support::server::in_every_mode("", |server| {
        let rules = "Header set X-A 1\nSetEnv KIND live\nphp_value precision 3\nRewriteEngine on
            RewriteRule ^(.+)/$ /$1 [R=301,L]\nRewriteRule ^sapi/(describe) /sapi/$1.php?page=$1 [END]";
        write_file(server, ".htaccess", rules);
        let response = server.get("/sapi/describe.php");
        let seen = response.json();
        assert_eq!(
            [&seen["get"]["page"], &seen["server"]["KIND"], &seen["server"]["REDIRECT_URL"]],
            ["describe", "live", "/sapi/describe.php"]
        );
        assert_eq!((response.header("x-a"), server.get("/page/a/").status), (Some("1"), 301));
        let is_classic = server.path("").ends_with("classic");
        assert_eq!(server.call("ini_get", &["precision"]), if is_classic { "3" } else { "14" });
        if !is_classic {
            assert_eq!(server.await_line("event", "htaccess_ignored")["line"], 3);
        }
    });
}

#[test]
fn access_rules_apply_in_every_routing_mode_unless_they_are_switched_off() {
    let files =
        [("docs/.htaccess", "Require all denied"), (".htaccess", "<Files worker.php>\nDeny from all\n</Files>")];
    let worker = [("ENTRY_FILE", "../worker.php"), ("WORKER_MODE_ENABLED", "1")];
    for variables in [&[][..], &[("ENTRY_FILE", "index.php")], &[("ENTRY_FILE", "app.html")], &worker] {
        let server = without_manifest(&files, variables);
        assert_statuses(&server, 403, &["/docs/index.html", "/docs/", "/docs/route"]);
        assert_statuses(&server, 200, &["/", "/style.css", "/route"]);
    }
    assert_statuses(&without_manifest(&files, &[("HTACCESS", "off")]), 200, &["/docs/index.html"]);
}

#[test]
fn address_rules_match_the_client_behind_a_trusted_proxy() {
    let server = classic_with("", &[("TRUSTED_PROXIES", "private")]);
    add_folder(&server, "office", "Require ip 192.0.2.0/24");
    let status = |address| server.request("/office/a.txt").header("X-Forwarded-For", address).send().status;
    assert_eq!(["192.0.2.7", "198.51.100.7", "192.0.2.8"].map(status), [200, 403, 200]);
}

#[test]
fn a_long_list_is_evaluated_and_catastrophic_backtracking_blocks_no_http_thread() {
    let server = classic_with("", &[("TOKIO_WORKERS", "1"), ("INTERNAL_ADDR", ":0")]);
    let banned: String =
        (0..20_000).map(|number| format!("Deny from 10.0.{}.{}\n", number / 256, number % 256)).collect();
    add_folder(&server, "list", format!("{banned}<Files b.php>\nDeny from 127.0.0.1\n</Files>"));
    assert_eq!(["/list/a.txt", "/list/b.php"].map(|path| server.get(path).status), [200, 403]);

    add_folder(&server, "slow", "RewriteEngine on\nRewriteCond %{QUERY_STRING} ^(a+)+$\nRewriteRule ^ - [G]");
    let mut slow = server.request(&format!("/slow/a.txt?{}b", "a".repeat(60))).begin();
    eventually("the evaluation to be abandoned", || {
        assert_eq!(server.internal("/healthz").status, 200);
        server.log_lines("event", "htaccess_too_costly").pop()
    });
    assert_eq!(slow.response().status, 403);
    assert_eq!(["/slow/a.txt?aa", "/slow/a.txt?ab"].map(|path| server.get(path).status), [410, 200]);
}
