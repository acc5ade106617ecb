//! The environment variables that the manual lists: each is read, and is also a key in the manifest.

use super::{routing_folder, startup_error, without_manifest};
use crate::support::process::output_of;
use crate::support::{KRAAL, Server, Tenant, checkout, current_uid};
use serde_json::json;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

fn documented_variables() -> Vec<String> {
    let page = std::fs::read_to_string(checkout().join("docs/reference/variables.md")).unwrap();
    let cells = page.lines().filter_map(|line| line.strip_prefix("| `")?.split(" |").next());
    cells.flat_map(|cell| cell.split(['`', ',', ' '])).filter(|name| !name.is_empty()).map(str::to_owned).collect()
}

#[test]
fn each_variable_of_the_reference_is_read_and_a_malformed_value_stops_the_start_with_its_name() {
    let names = documented_variables();
    let folder = routing_folder(&[]);
    assert!(names.len() > 50);
    for name in &names {
        let mut kraal = Command::new(KRAAL);
        kraal.args(["config", "--check"]).current_dir(&folder).env_clear().env("DOCUMENT_ROOT", "public");
        let report = String::from_utf8(kraal.env(name, OsStr::from_bytes(b"\xff")).output().unwrap().stdout).unwrap();
        assert!(report.contains(&format!("{name}: write it in UTF-8")), "{name}: {report}");
        // Any text is a valid e-mail address or folder name, and missing error pages are only a warning.
        if !["ACME_EMAIL", "CORE_DUMP_DIR", "ERROR_PAGES_DIR", "KUBERNETES_ACCOUNT_DIR"].contains(&name.as_str()) {
            let message = startup_error(&[], &[(name, if name.ends_with("COOKIES") { "=" } else { "[" })]);
            assert!(message.contains(&format!("{name}: ")), "{name}: {message}");
        }
    }
}

#[test]
fn config_shows_what_each_variable_has_set() {
    let settings = [
        ("MAX_CONNECTIONS", "4321", json!(4321)),
        ("TOKIO_WORKERS", "2", json!(2)),
        ("HEADER_TIMEOUT_SECONDS", "11", json!(11)),
        ("BODY_TIMEOUT_SECONDS", "12", json!(12)),
        ("WRITE_TIMEOUT_SECONDS", "13", json!(13)),
        ("DRAIN_TIMEOUT_SECONDS", " 14 ", json!(14)),
        ("PHP_WORKERS", "1:3", json!("1:3")),
        ("WORKER_MAX_MEMORY_MIB", "15", json!(15)),
        ("SUPERGLOBALS_ENABLED", "No", json!(false)),
        ("RUNTIME_HOOKS", "sleep, streams", json!(["sleep", "streams"])),
        ("QUEUE_CAPACITY", "16", json!(16)),
        ("QUEUE_WAIT_TIMEOUT_MS", "17", json!(17)),
        ("QUEUE_MAX_WAITING", "18", json!(18)),
        ("QUEUE_MAX_WAITING_BYTES", "19", json!(19)),
        ("MAX_QUERY_BODY", "20", json!(20)),
        ("RATE_LIMIT", "21", json!(21)),
        ("RATE_WINDOW_SECONDS", "22", json!(22)),
        ("STATIC_MAX_AGE", "2m", json!(120)),
        ("STATIC_REVALIDATE", "YES", json!(true)),
        ("TRUSTED_PROXIES", "private", json!(true)),
        ("TLS_MIN_VERSION", "1.3", json!("1.3")),
        ("ACCESS_LOG", "error", json!("error")),
        ("LOG_LEVEL", "Warn", json!("warn")),
    ];
    let levels = [
        ("COMPRESSION_BROTLI_LEVEL", "1"),
        ("COMPRESSION_ZSTD_LEVEL", "2"),
        ("COMPRESSION_GZIP_LEVEL", "3"),
        ("INTERNAL_ADDR", "0"),
    ];
    let variables: Vec<_> = settings.iter().map(|(name, text, _)| (*name, *text)).chain(levels).collect();
    let config = without_manifest(&[], &variables).internal("/config").json();
    for (name, _, expected) in &settings {
        assert_eq!(&config[name.to_lowercase()], expected, "{name}");
    }
    assert_eq!(["brotli_level", "zstd_level", "gzip_level"].map(|key| &config[key]), [1, 2, 3]);
}

#[test]
fn a_deprecated_variable_works_with_a_warning_and_its_successor_wins() {
    let deprecated = [
        ("WORKER_FILE", "../worker.php"),
        ("STATIC_CACHE", "off"),
        ("COMPRESSION_LEVEL", "9"),
        ("STATIC_CACHE_TTL", "1h"),
    ];
    let server = without_manifest(&[], &[&deprecated[..], &[("STATIC_MAX_AGE", "5"), ("INTERNAL_ADDR", "0")]].concat());
    let config = server.internal("/config").json();
    assert_eq!(
        json!([config["static_revalidate"], config["brotli_level"], config["static_max_age"]]),
        json!([true, 9, 5])
    );
    assert_eq!(
        (server.get("/").text(), server.await_lines(4, "message", "it is deprecated").len()),
        ("worker".into(), 4)
    );
    let server = without_manifest(&[], &[("INDEX_FILE", "app.html"), ("PHP_DENY_DIRS", "api.php")]);
    assert_eq!(
        [server.get("/").outcome(), server.get("/api.php").outcome()],
        [(200, "file /app.html"), (404, "404 Not Found")]
    );
}

#[test]
fn a_tenants_key_overrides_the_variable_which_overrides_the_servers_key() {
    let preamble = "[server]\ninternal_addr = 0\nrate_limit = 1\nrate_window_seconds = 1\nmax_query_body = 1";
    let server = Server::with_preamble(
        preamble,
        &[Tenant::classic().with("rate_limit = 3")],
        &[("RATE_LIMIT", "2"), ("RATE_WINDOW_SECONDS", "2")],
    );
    let config = server.internal("/config?tenant=classic").json();
    assert_eq!(["rate_limit", "rate_window_seconds", "max_query_body"].map(|key| &config[key]), [3, 2, 1]);
}

#[test]
fn queues_that_could_take_every_connection_are_a_warning_that_fails_no_check() {
    let folder = routing_folder(&[]);
    let check = |connections| {
        let mut kraal = Command::new(KRAAL);
        kraal.args(["config", "--check", "--user", &current_uid()]).current_dir(&folder).env_clear();
        output_of(kraal.envs([("DOCUMENT_ROOT", "public"), ("PHP_WORKERS", "7"), ("MAX_CONNECTIONS", connections)]))
    };
    assert!(check("1000").starts_with("config: OK\n  ! 1403 requests"), "{}", check("1000"));
    assert_eq!(check("1800"), "config: OK\n");
}

#[test]
fn the_default_command_is_serve_and_an_unknown_first_word_is_a_script() {
    let server = Server::start_as(
        Command::new(KRAAL).arg(format!("--user={}", current_uid())),
        routing_folder(&[]),
        &[("DOCUMENT_ROOT", "public")],
    );
    assert_eq!(server.get("/").text(), "ran /index.php");
    server.write("args.php", "<?php echo implode(' ', $argv);");
    assert_eq!(server.kraal(&["args.php", "-v", "--help"]), (true, "args.php -v --help".into()));
    assert!(server.kraal(&["-v"]).1.starts_with("kraal "));
}
