//! ACME, when the certificate authority is busy, asks for a renewal, or cannot reach one of a tenant's hosts.

use super::acme_proxy::{AcmeProxy, NEW_ORDER, RENEWAL_INFO, response};
use super::upgrade::replace;
use crate::support::process::output_of;
use crate::support::tls::{ECDSA, handshake};
use crate::support::{Server, metrics, wait_until};
use serde_json::{Value, json};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

fn enable_acme(server: &Server, hosts: &str) {
    server.edit_manifest(|manifest| manifest.replace("['classic']", &format!("[{hosts}]\ntls = 'acme'")));
    assert!(server.kraal(&["reload"]).0);
}

fn refusal(status: u16, headers: &str) -> String {
    response(status, headers, &json!({ "type": "urn:ietf:params:acme:error:rateLimited", "detail": "not now" }))
}

fn renewal_window(end: &str) -> String {
    response(200, "", &json!({ "suggestedWindow": { "start": "1971-01-01T00:00:00Z", "end": end } }))
}

fn folder_of(proxy: &AcmeProxy) -> String {
    format!("state/acme/{}%3A{}%2Fdir", proxy.address.ip(), proxy.address.port())
}

/// Stores a certificate for `known.test` and `gone.test` that is valid for 30 days from now.
fn store_certificate(server: &Server, proxy: &AcmeProxy) {
    let arguments = format!(
        "req -x509 -newkey {ECDSA} -nodes -keyout - -subj /CN=stored -set_serial 0x87654321 \
         -addext subjectAltName=DNS:known.test,DNS:gone.test"
    );
    let pem = output_of(Command::new("openssl").args(arguments.split(' ')));
    server.write(&format!("{}/classic.pem", folder_of(proxy)), &pem);
}

fn is_from_pebble(server: &Server) -> bool {
    handshake(server.listener("https_address"), "-servername known.test").unwrap().contains("Pebble Intermediate CA")
}

/// Decodes the payload of a JWS request.
fn payload(server: &Server, body: &str) -> Value {
    let signed: Value = serde_json::from_str(body).unwrap();
    let code = format!("return json_decode(base64_decode(strtr({}, '-_', '+/')));", signed["payload"]);
    server.evaluate_in("known.test", &code)
}

#[test]
fn acme_honours_retry_after_even_across_a_reload() {
    let (proxy, server) = AcmeProxy::with_server(|path, before| {
        (path == NEW_ORDER && before == 0).then(|| refusal(429, "Retry-After: 2\r\n"))
    });
    enable_acme(&server, "'known.test'");
    assert_eq!(server.await_line("event", "certificate_failed")["retry_in"], "2s");
    assert!(server.kraal(&["reload"]).0);
    server.await_line("event", "certificate_obtained");
    let orders = proxy.requests(NEW_ORDER);
    assert!(orders[1].at - orders[0].at >= Duration::from_secs(2));
}

#[test]
fn acme_keeps_polling_an_authority_that_is_busy() {
    let is_polled = |path: &str| path.starts_with("/my-order/") || path.starts_with("/certZ/");
    let (proxy, server) = AcmeProxy::with_server(move |path, before| {
        (is_polled(path) && before == 0).then(|| refusal(503, "Retry-After: 1\r\n"))
    });
    enable_acme(&server, "'known.test'");
    assert_eq!(server.await_line("event", "certificate_")["event"], "certificate_obtained");
    let polls = proxy.requests("/my-order/");
    assert!(polls[1].at - polls[0].at >= Duration::from_secs(1) && proxy.requests(NEW_ORDER).len() == 1);
}

#[test]
fn acme_abandons_an_order_at_an_upgrade_and_the_new_server_obtains_the_certificate() {
    // Pebble does not hear of the first challenge, so that order stays pending.
    let has_stalled = AtomicBool::new(false);
    let (proxy, mut old) = AcmeProxy::with_server(move |path, _| {
        let challenge = json!({ "type": "http-01", "url": path, "token": "token", "status": "processing" });
        (path.starts_with("/chalZ/") && !has_stalled.swap(true, Relaxed)).then(|| response(200, "", &challenge))
    });
    enable_acme(&old, "'known.test'");
    wait_until("the order to be polled", || proxy.requests("/authZ/").len() > 1);

    let trusted = [("SSL_CERT_FILE", proxy.trusted.as_str())];
    let new = replace(&old, &trusted);
    assert!(old.process.wait().success() && old.log_lines("event", "certificate_").is_empty());
    assert_eq!(new.await_line("event", "certificate_")["event"], "certificate_obtained");
    assert!(is_from_pebble(&replace(&old, &trusted)));
    assert_eq!([NEW_ORDER, "/sign-me-up"].map(|path| proxy.requests(path).len()), [2, 1]);
}

#[test]
fn acme_tries_again_at_a_reload() {
    let (_proxy, server) =
        AcmeProxy::with_server(|path, before| (path == NEW_ORDER && before == 0).then(|| refusal(500, "")));
    enable_acme(&server, "'known.test'");
    assert_eq!(server.await_line("event", "certificate_failed")["retry_in"], "120s");
    assert!(server.kraal(&["reload"]).0);
    server.await_line("event", "certificate_obtained");
}

#[test]
fn acme_follows_changes_to_one_tenant() {
    let (_proxy, server) = AcmeProxy::with_server(|_, _| None);
    let tenant = |command: &str| assert!(server.kraal(&Vec::from_iter(command.split(' '))).0, "{command}");
    server.write("shop/", "");
    tenant("tenant add shop hosts=gone.test dir=shop tls=acme");
    assert_eq!(server.await_line("event", "certificate_failed")["host"], "gone.test");
    // New hosts end the pause after a failure.
    tenant("tenant set shop hosts=known.test");
    server.await_line("event", "certificate_obtained");
    assert!(is_from_pebble(&server));
    tenant("tenant remove shop");
    assert_eq!(handshake(server.listener("https_address"), "-servername known.test"), None);
}

#[test]
fn acme_keeps_its_keys_in_private_folders() {
    let (proxy, server) = AcmeProxy::with_server(|_, _| None);
    enable_acme(&server, "'known.test'");
    server.await_line("event", "certificate_obtained");
    let file = server.folder.path().join(folder_of(&proxy)).join("classic.pem");
    let modes: Vec<_> = file.ancestors().take(3).map(|path| path.metadata().unwrap().mode() & 0o777).collect();
    assert_eq!(modes, [0o600, 0o700, 0o700]);
}

#[test]
fn acme_renews_when_the_authority_says_and_names_the_certificate_that_it_replaces() {
    let (proxy, server) = AcmeProxy::with_server(|path, _| {
        path.starts_with(RENEWAL_INFO).then(|| renewal_window("1972-01-01T00:00:00Z"))
    });
    store_certificate(&server, &proxy);
    enable_acme(&server, "'known.test', 'gone.test'");
    server.await_line("event", "certificate_obtained");
    assert!(is_from_pebble(&server));
    let renewal_path = proxy.requests(RENEWAL_INFO).remove(0).path;
    // The serial number is that of RFC 9773's example.
    assert!(renewal_path.ends_with(".AIdlQyE"), "{renewal_path}");
    let order = payload(&server, &proxy.requests(NEW_ORDER)[0].body);
    assert_eq!(format!("{RENEWAL_INFO}/{}", order["replaces"].as_str().unwrap()), renewal_path);
}

#[test]
fn acme_serves_the_other_hosts_when_one_does_not_resolve_and_names_that_one() {
    let (_proxy, server) = AcmeProxy::with_server(|_, _| None);
    enable_acme(&server, "'gone.test', 'known.test'");
    let line = server.await_line("event", "certificate_failed");
    assert!(line["host"] == "gone.test" && is_from_pebble(&server), "{line}");
    let failing =
        |host| metrics::current(&server, &format!(r#"kraal_certificate_failing tenant="classic" host="{host}""#));
    assert_eq!([failing("gone.test"), failing("known.test")], [Some(1.0), None]);
}

#[test]
fn acme_drops_no_host_from_a_certificate_while_there_is_time_to_retry() {
    let end = (chrono::Utc::now() + Duration::from_secs(600)).to_rfc3339();
    let (proxy, server) =
        AcmeProxy::with_server(move |path, _| path.starts_with(RENEWAL_INFO).then(|| renewal_window(&end)));
    store_certificate(&server, &proxy);
    enable_acme(&server, "'known.test', 'gone.test'");
    assert_eq!(server.await_line("event", "certificate_failed")["host"], "gone.test");
    assert!(!is_from_pebble(&server));
}
