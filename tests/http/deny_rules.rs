//! `PHP_DENY_PATHS`, `.oxphpdeny` and a manifest's `deny`.

use super::{assert_statuses, startup_error, without_manifest};
use crate::support::{KRAAL, Server, Tenant};

const FALLBACK: (&str, &str) =
    ("denied.php", "<?php echo $_SERVER['OXPHP_DENIED_PATH'], ' by ', $_SERVER['OXPHP_DENIED_PATTERN'];");

/// Serves a site with these rules in `.oxphpdeny`. A denied path gets 403, and any other falls back to the index.
fn with_rules(rules: &str) -> Server {
    without_manifest(&[(".oxphpdeny", rules)], &[("PHP_DENY_FALLBACK", "403")])
}

#[test]
fn php_deny_paths_are_anchored_exact_globs_that_stop_only_scripts() {
    let server = without_manifest(
        &[],
        &[("PHP_DENY_PATHS", "/uploads/**, {api,b?}.php, [x-z]/*.php"), ("PHP_DENY_FALLBACK", "403")],
    );
    assert_statuses(
        &server,
        403,
        &["/uploads/shell.php", "/uploads/no/such.php", "/api.php/more", "/b1.php", "/y/a.php"],
    );
    assert_statuses(&server, 200, &["/uploads/photo.txt", "/Uploads/shell.php", "/blog/api.php", "/y/deeper/a.php"]);
}

#[test]
fn php_deny_paths_are_tested_again_on_the_resolved_script_and_the_fallback_may_be_a_script() {
    let server = without_manifest(&[FALLBACK], &[("PHP_DENY_PATHS", "/blog/*"), ("PHP_DENY_FALLBACK", "/denied.php")]);
    std::os::unix::fs::symlink("blog/index.php", server.folder.path().join("public/link.php")).unwrap();
    assert_eq!(
        ["/blog/", "/link.php"].map(|path| server.get(path).text()),
        ["/blog/ by blog/*", "/link.php by blog/*"]
    );
}

#[test]
fn php_deny_paths_are_ignored_with_a_warning_where_only_an_entry_runs() {
    let server = without_manifest(&[], &[("PHP_DENY_PATHS", "**"), ("ENTRY_FILE", "index.php")]);
    assert_statuses(&server, 200, &["/", "/index.php"]);
    assert_eq!(server.await_line("message", "PHP_DENY_PATHS: it is ignored")["level"], "WARN");
}

#[test]
fn a_fallback_script_must_exist_and_not_be_denied_and_is_refused_in_worker_mode() {
    let files = [FALLBACK, (".oxphpdeny", "a")];
    let worker = [("ENTRY_FILE", "../worker.php"), ("WORKER_MODE_ENABLED", "1")];
    for (script, more) in
        [("/missing.php", &[][..]), ("/denied.php", &[("PHP_DENY_PATHS", "*.php")]), ("/denied.php", &worker)]
    {
        assert!(
            startup_error(&files, &[&[("PHP_DENY_FALLBACK", script)], more].concat()).contains("PHP_DENY_FALLBACK")
        );
    }
    assert_statuses(&without_manifest(&[], &[("PHP_DENY_FALLBACK", "/missing.php")]), 200, &["/"]);
}

#[test]
fn a_deny_file_skips_a_bom_comments_blank_lines_and_trailing_spaces() {
    let server = with_rules("\u{feff}style.css  \r\n\r\n# api.php\r\n\\#a\r\n\\!b\r\n\\>c\r\nd\\ \r\n/\r\n");
    assert_statuses(&server, 403, &["/style.css", "/%23a", "/!b", "/%3Ec", "/d%20"]);
    assert_statuses(&server, 200, &["/", "/api.php", "/d"]);
}

#[test]
fn a_slash_anchors_a_rule_and_a_trailing_one_means_a_folder() {
    let server = with_rules("any\n/top\nin/ner\nadmin/\n");
    assert_statuses(&server, 403, &["/x/any", "/any/x", "/top", "/top/", "/in/ner", "/admin/", "/x/admin/y"]);
    assert_statuses(&server, 200, &["/x/top", "/x/in/ner", "/admin", "/many"]);
}

#[test]
fn wildcards_stay_in_a_segment_and_only_a_whole_double_star_leaves_it() {
    let server = with_rules("/a*z\n/b?\n/c[a-c][!0-9][^0-9]\n/\\{d,e}\n**/f/g\n/h/**/i\n/j/**\n/k**z\n");
    assert_statuses(
        &server,
        403,
        &["/abcz", "/b1", "/cbxx", "/%7Bd,e%7D", "/1/2/f/g", "/h/i", "/h/1/2/i", "/j/1/2", "/k1z"],
    );
    assert_statuses(&server, 200, &["/a/z", "/b%C3%A9", "/cb1x", "/d", "/j", "/k/z"]);
}

#[test]
fn the_last_match_wins_but_nothing_is_allowed_again_below_a_denied_folder() {
    let server = with_rules("*.txt\n!good.txt\nprivate/\n!private/a.css\n");
    assert_statuses(&server, 403, &["/bad.txt", "/private/a.css", "/private/good.txt"]);
    assert_statuses(&server, 200, &["/good.txt"]);
}

#[test]
fn a_deny_ignores_case_and_folds_look_alikes_and_an_allow_is_exact() {
    let server = with_rules("*.key\nclass\nfile\n!public.key\n");
    assert_statuses(
        &server,
        403,
        &["/A.KEY", "/a.%E2%84%AAey", "/cla%C3%9F", "/cla%C5%BFs", "/%EF%AC%81le", "/PUBLIC.key"],
    );
    assert_statuses(&server, 200, &["/public.key"]);
}

#[test]
fn rules_apply_to_the_request_path_and_to_the_script_or_index_that_it_resolves_to() {
    let server = with_rules("/blog/index.php\n/api.php\ndocs/\n/index.php");
    assert_statuses(&server, 403, &["/blog/index.php", "/api.php/rest", "//api%2ephp", "/blog/", "/blog", "/docs"]);
    assert_statuses(&server, 200, &["/", "/some/page"]);
    let server = without_manifest(&[(".oxphpdeny", "/admin")], &[("ENTRY_FILE", "index.php")]);
    assert_statuses(&server, 404, &["/admin", "/index.php/admin", "/index.phpadmin/users"]);
    assert_statuses(&server, 200, &["/index.php/news"]);
}

#[test]
fn a_route_rule_sends_a_file_to_the_entry_unless_it_is_denied() {
    let files = [
        (".oxphpdeny", "secret.txt\n> uploads/\n!uploads/photo.txt"),
        ("index.php", "<?php echo $_SERVER['REQUEST_URI'];"),
    ];
    let server = without_manifest(&files, &[("ENTRY_FILE", "index.php")]);
    assert_eq!(server.get("/uploads/photo.txt?a").text(), "/uploads/photo.txt?a");
    assert_statuses(&server, 404, &["/uploads/secret.txt"]);
}

#[test]
fn the_deny_file_overrides_php_deny_paths_and_reports_its_rule_as_written() {
    let variables = [("PHP_DENY_PATHS", "api.php"), ("PHP_DENY_FALLBACK", "/denied.php")];
    assert_eq!(
        without_manifest(&[FALLBACK, (".oxphpdeny", "/API.*")], &variables).get("/api.php").text(),
        "/api.php by /API.*"
    );
}

#[test]
fn a_path_too_long_to_match_is_not_found() {
    let server = with_rules("secret");
    assert_statuses(&server, 200, &[&"/a".repeat(64)]);
    assert_statuses(&server, 404, &[&"/a".repeat(65), &format!("/{}", "a".repeat(99)).repeat(40)]);
}

#[test]
fn a_malformed_deny_file_stops_the_start_with_its_line() {
    let long = "a".repeat(129);
    for rule in [
        "!>x",
        ">",
        " x",
        "x\t",
        "a//b",
        "a\0",
        "a\\/b",
        "[a/]",
        "[a\\]]",
        "[[:alpha:]]",
        "[é]",
        "[z-a]",
        "[a-c-e]",
        "[!a]",
        "> x",
        &long,
    ] {
        let message = startup_error(&[(".oxphpdeny", &format!("fine\n{rule}\n"))], &[]);
        assert!(message.contains("/public/.oxphpdeny: line 2: "), "{rule}: {message}");
    }
    for file in [(".oxphpdeny", &*"a\n".repeat(257)), (".oxphpdeny", &"#".repeat((1 << 20) + 1)), (".oxphpdeny/", "")] {
        assert!(startup_error(&[file], &[]).contains(".oxphpdeny: "));
    }
}

#[test]
fn a_rule_in_the_syntax_of_another_program_is_refused_with_its_line_and_the_fix() {
    for (rule, fix) in [
        ("*.key # keys", "a line of its own"),
        ("*.{key,pem}", "a rule for each"),
        ("*.key, *.pem", "a rule for each"),
        ("./vendor/", "start with `/`"),
        ("vendor\\x", "write `/`"),
        ("vendor\\*", "write `/`"),
        ("\"*.key\"", "remove the quotes"),
        ("\\.key$", "not a regular expression"),
    ] {
        let mut kraal = std::process::Command::new(KRAAL);
        let folder = super::routing_folder(&[(".oxphpdeny", &format!("fine\n{rule}\n"))]);
        kraal.args(["config", "--check"]).current_dir(&folder).env_clear().env("DOCUMENT_ROOT", "public");
        let report = String::from_utf8(kraal.output().unwrap().stdout).unwrap();
        assert!(report.contains(".oxphpdeny: line 2: ") && report.contains(fix), "{rule}: {report}");
    }
}

#[test]
fn an_edit_to_the_deny_file_applies_at_once_if_php_makes_it_and_otherwise_soon() {
    let server = Tenant::new("classic", "site").with("writable = ['.']").serve();
    assert_statuses(&server, 200, &["/hello.php"]);
    for (rule, status) in [("hello.php", 404), ("other.php", 200), ("a//b", 503)] {
        server.evaluate(&format!("file_put_contents('/app/.oxphpdeny', '{rule}');"));
        assert_statuses(&server, status, &["/hello.php"]);
    }
    server.await_line("message", ".oxphpdeny: line 1: ");
    server.write("classic/.oxphpdeny", "other.php");
    assert_statuses(&server, 200, &["/hello.php"]);
    server.write("classic/.oxphpdeny", "hello.php");
    super::static_files::await_revalidation();
    assert_statuses(&server, 404, &["/hello.php"]);
}

#[test]
fn manifest_rules_override_the_deny_file_and_an_invalid_file_affects_only_its_tenant() {
    let mut server = Server::of(&[Tenant::classic().with("deny = ['hello.php']"), Tenant::worker()]);
    server.write("classic/.oxphpdeny", "!hello.php\n/sapi/");
    server.write("worker/.oxphpdeny", "a//b");
    server.restart_process();
    assert_statuses(&server, 404, &["/hello.php", "/sapi/headers.php"]);
    assert_eq!(server.call("strlen", &["ab"]), 2);
    assert_eq!(server.request_to("worker", "/hello.php").send().status, 503);
}
