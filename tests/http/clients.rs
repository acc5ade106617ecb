//! Real clients over HTTP/2 and TLS: h2load and Chromium.

use super::classic_with;
use crate::support::Server;
use crate::support::process::{Process, chromium, output_of};
use crate::support::tls::{ECDSA, certificate};
use std::process::{Command, Stdio};
use tempfile::TempDir;

fn secure_server() -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    certificate(folder.path(), "own", "classic", ECDSA);
    let [chain, key] = ["own.crt", "own.key"].map(|name| folder.path().join(name).display().to_string());
    (classic_with("", &[("TLS_CERT", &chain), ("TLS_KEY", &key)]), folder)
}

#[test]
fn h2load_gets_every_response() {
    let (server, _folder) = secure_server();
    let mut h2load = Command::new("h2load");
    h2load.args(["-n", "4000", "-c", "8", "-m", "16", &format!("--connect-to={}", server.address)]);
    let report = output_of(h2load.args(["https://classic/hello.php", "/apps/browser.html"]));
    assert!(report.contains("Application protocol: h2") && report.contains("status codes: 4000 2xx"), "{report}");
}

#[test]
fn chromium_receives_an_event_stream_and_uploads_a_file() {
    let (server, folder) = secure_server();
    let mut chromium = chromium(folder.path(), "classic", server.address);
    chromium.args(["--ignore-certificate-errors", "--remote-debugging-port=0"]);
    let _browser =
        Process::start(chromium.arg("https://classic/apps/browser.html").stdout(Stdio::null()).stderr(Stdio::null()));
    server.await_line("message", "done in h2");
    assert!(std::fs::read_to_string(server.path("data/heard.txt")).unwrap() == "0,1,2".repeat(100_000));
    server.await_line("message", "shutdown function, aborted: 1");
}
