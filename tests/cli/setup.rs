//! Setting up a deployment: `--version`, `completions`, `health` and `watch_manifest`.

use crate::support::process::{free_address, output_of};
use crate::support::{Server, Tenant, checkout, folder_with, kraal_in, wait_until};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

const HELLO: &str = "<?php echo 'hello';";

#[test]
fn the_version_includes_those_of_php_and_wasmtime() {
    let php = kraal_in(&checkout(), &["run", "-r", "echo PHP_VERSION;"]).1;
    let version = kraal_in(&checkout(), &["--version"]).1;
    assert!(version.contains(&format!("\nPHP {php}\n")), "{version}");
    let wasmtime = version.split_once("Wasmtime ").unwrap().1.trim();
    assert!(
        fs::read_to_string(checkout().join("Cargo.lock"))
            .unwrap()
            .contains(&format!("\"wasmtime\"\nversion = \"{wasmtime}\""))
    );
}

#[test]
fn bash_completes_a_command() {
    let script = kraal_in(&checkout(), &["completions", "bash"]).1;
    let complete = "COMP_WORDS=(kraal resta); COMP_CWORD=1; _kraal kraal resta kraal; echo ${COMPREPLY[@]}";
    assert_eq!(output_of(Command::new("bash").args(["-c", &format!("{script}\n{complete}")])), "restart\n");
}

#[test]
fn health_says_whether_the_server_is_ready() {
    let mut server =
        Server::with_preamble(&format!("server.internal_addr = '{}'", free_address()), &[Tenant::classic()], &[]);
    assert_eq!(server.kraal(&["health", "-m", "kraal.toml"]), (true, "ready\n".to_owned()));
    assert!(server.kraal(&["health"]).1.contains("no internal listener"));
    server.process.terminate();
    server.process.wait();
    assert!(!server.kraal(&["health", "-m", "kraal.toml"]).0);
}

#[test]
fn a_manifest_that_is_watched_is_reloaded_when_kubernetes_swaps_it() {
    let manifest = |host| {
        format!(
            "server = {{ watch_manifest = true, state_dir = '../state' }}\n[tenants.a]\nhosts = ['{host}']\ndir = '../a'"
        )
    };
    let folder = folder_with(&[("map/..1/kraal.toml", &manifest("old")), ("a/index.php", HELLO)]);
    let map = folder.path().join("map");
    symlink("..1", map.join("..data")).unwrap();
    symlink("..data/kraal.toml", map.join("kraal.toml")).unwrap();
    let server = Server::start(folder, &["map/kraal.toml"], &[]);
    for (version, text) in [("..2", "[broken".to_owned()), ("..3", manifest("new"))] {
        assert_eq!(server.request_to("old", "/").send().status, 200);
        server.write(&format!("map/{version}/kraal.toml"), &text);
        symlink(version, map.join("..next")).unwrap();
        fs::rename(map.join("..next"), map.join("..data")).unwrap();
        server.await_line("event", "reload_failed");
    }
    wait_until("the reload", || server.request_to("new", "/").send().status == 200);
    assert_eq!(server.log_lines("event", "reload_failed").len(), 1);
}
