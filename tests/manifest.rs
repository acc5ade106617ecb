//! How manifests are read, and what is said about a wrong one.

use crate::support::{KRAAL, Server, checkout};
use std::fs;
use std::process::Command;

/// Each input is paired with its message. `BLESS=1` writes the messages anew.
#[test]
fn a_wrong_manifest_is_refused_with_its_line_and_the_fix() {
    let folder = checkout().join("tests/fixtures/manifests");
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let manifests: Vec<_> = paths.filter(|path| path.extension().unwrap() == "toml").collect();
    assert!(!manifests.is_empty());
    for manifest in manifests {
        let mut kraal = Command::new(KRAAL);
        let output = kraal.current_dir(&folder).arg("serve").arg(manifest.file_name().unwrap()).output().unwrap();
        let (message, expected) = (String::from_utf8(output.stderr).unwrap(), manifest.with_extension("txt"));
        if std::env::var_os("BLESS").is_some() {
            fs::write(&expected, &message).unwrap();
        }
        assert_eq!((output.status.code(), message), (Some(1), fs::read_to_string(expected).unwrap()));
    }
}

#[test]
fn a_manifest_from_a_windows_editor_reads_the_same() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("site")).unwrap();
    fs::write(folder.path().join("site/app.php"), "<?php oxphp_worker(fn () => print ini_get('max_execution_time'));")
        .unwrap();
    let manifest =
        "\u{feff}\n[tenants.site]\n\nhosts = ['LocalHost']\ndir = './site/'\nentry = 'app.php'\nmode = 'WORKER'
        workers = ' 1 : 2 '\nlimits = { memory = '64mib', request_time = '7S' }\n\n";
    fs::write(folder.path().join("kraal.toml"), manifest.replace('\n', "\r\n")).unwrap();
    assert_eq!(Server::start(folder, &["kraal.toml"], &[]).get("/").text(), "7");
}

#[test]
fn a_malformed_variable_stops_the_start_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for name in [
        "LISTEN_ADDR",
        "INTERNAL_ADDR",
        "RESOLVERS",
        "LOG_LEVEL",
        "ENTRY_FILE",
        "WORKER_MODE_ENABLED",
        "PHP_WORKERS",
        "PHP_WORKERS_IDLE_SECONDS",
        "WORKER_MAX_FIBERS",
        "WORKER_MAX_MEMORY_MIB",
        "RUNTIME_HOOKS",
        "SUPERGLOBALS_ENABLED",
    ] {
        let mut kraal = Command::new(KRAAL);
        let output = kraal.arg("serve").arg(folder.path()).env_clear().env(name, "nonsense").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.starts_with(&format!("kraal: {name} ")), "{name}: {message}");
    }
}

#[test]
fn a_tenant_that_could_change_the_manifest_is_not_served() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kraal.toml"), "[tenants.site]\nhosts = ['*']\ndir = '.'\nwritable = ['.']").unwrap();
    let output = Command::new(KRAAL)
        .current_dir(&folder)
        .args(["serve", "kraal.toml"])
        .env("LISTEN_ADDR", ":0")
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && message.contains("move that out of its writable folders"), "{message}");
}
