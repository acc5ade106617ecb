//! A site that is written for Debian's php.ini works with no `ini`. `native.rs` compares the values themselves.

use crate::support::server::in_every_mode;
use crate::support::{Server, Tenant, folder_with, kraal_in};
use serde_json::json;

#[test]
fn a_header_may_follow_a_little_output() {
    in_every_mode("", |server| {
        let response = server.get("/sapi/late-header.php");
        assert_eq!((response.header("x-late"), &*response.text()), (Some("1"), " "));
    });
}

#[test]
fn flushing_reaches_past_the_default_buffer_but_not_into_the_scripts_own() {
    in_every_mode("", |server| {
        for way in ["flush", "nested", "implicit"] {
            let _ = std::fs::remove_file(server.path("data/go"));
            let mut connection = server.request(&format!("/sapi/buffered-stream.php?way={way}")).begin();
            assert_eq!((connection.head().status, connection.chunk().unwrap()), (200, b"a".to_vec()), "{way}");
            server.release_scripts();
            assert_eq!(connection.rest_of_stream().unwrap(), b"b", "{way}");
        }
    });
}

#[test]
fn sessions_work_in_debians_folder_which_is_the_tenants_own_tmp() {
    let server = Server::of(&[Tenant::classic(), Tenant::classic().named("other")]);
    server.evaluate("file_put_contents('/tmp/sess_older', 'n|i:1;');");
    let visit = "session_id('older'); session_start(); $_SESSION['n'] = ($_SESSION['n'] ?? 0) + 1;
        return [$_SESSION['n'], session_save_path(), is_writable(session_save_path()), session_gc()];";
    let visits = ["classic", "classic", "other"].map(|host| server.evaluate_in(host, visit));
    assert_eq!(visits, [2, 3, 1].map(|count| json!([count, "/var/lib/php/sessions", true, 0])));
    let escapes =
        "return [scandir('/var/lib/php/sessions/..'), @touch('/var/lib/php/a'), @rmdir(session_save_path())];";
    assert_eq!(server.evaluate(escapes), json!([[".", "..", "sessions"], false, false]));
}

#[test]
fn sections_of_php_ini_apply_to_their_host_or_folder_only() {
    let script = "<?php echo ini_get('precision'), ' ', ini_get('user_agent');";
    let folder = folder_with(&[
        ("public/index.php", script),
        ("public/admin/index.php", script),
        ("public/admin/.user.ini", "precision = 9"),
        ("public/administrator/index.php", script),
    ]);
    let root = folder.path().canonicalize().unwrap().display().to_string();
    let ini =
        format!("user_agent = all\n[PATH={root}/public/admin]\nprecision = 5\n[HOST=Shop.test]\nuser_agent = shop\n");
    std::fs::write(folder.path().join("php.ini"), ini).unwrap();
    let server = Server::start(folder, &["public"], &[("PHPRC", &format!("{root}/php.ini")), ("PHP_WORKERS", "1")]);
    for (host, path, expected) in [
        ("SHOP.test:80", "/admin/", "5 shop"),
        ("other.test", "/administrator/", "14 all"),
        ("shop.test", "/", "14 shop"),
        // PHP keeps sections and directives in one table.
        ("user_agent", "/admin/", "5 all"),
    ] {
        assert_eq!(server.request_to(host, path).send().text(), expected, "{host}{path}");
    }
}

#[test]
fn an_xml_declaration_is_text_and_other_short_tags_are_code() {
    let page = "<?xml version='1.0'?>\n<?xml-stylesheet href='a'?><? echo 1 ?><?xml_parser_create(); echo 2 ?>";
    let folder = folder_with(&[("feed.php", page)]);
    let printed = "<?xml version='1.0'?>\n<?xml-stylesheet href='a'?>12";
    assert_eq!(kraal_in(folder.path(), &["run", "feed.php"]), (true, printed.into()));
}

#[test]
fn a_command_that_hides_errors_still_logs_them_and_without_php_ini_has_phps_own_defaults() {
    let folder = folder_with(&[]);
    let (_, printed) = kraal_in(folder.path(), &["run", "-r", "ini_set('display_errors', 0); missing();"]);
    assert_eq!(printed.matches("undefined function missing()").count(), 1, "{printed}");
    let code = "echo ini_get('memory_limit'), ini_get('zend.assertions'), ini_get('display_errors');";
    assert_eq!(kraal_in(folder.path(), &["run", "-n", "-r", code]).1, "128M11");
}
