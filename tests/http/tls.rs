//! TLS, with the server's certificate, a tenant's own, or one from ACME.

use super::{assert_headers, startup_error, without_manifest};
use crate::support::client::Connection;
use crate::support::mocks::Resolver;
use crate::support::process::{free_address, output_of};
use crate::support::services::Service;
use crate::support::tls::{ECDSA, certificate, curl, handshake};
use crate::support::{Server, Tenant, eventually, wait_until};
use tempfile::TempDir;

/// Starts a server with a new certificate. The returned folder holds it as `own.crt` and `own.key`.
fn with_own_certificate(kind: &str, variables: super::Pairs) -> (Server, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    certificate(folder.path(), "own", "localhost", kind);
    let [chain, key] = ["own.crt", "own.key"].map(|name| folder.path().join(name).display().to_string());
    let files = [(
        "https.php",
        "<?php echo $_SERVER['HTTPS'], ' ', $_SERVER['SERVER_PROTOCOL'], ' ', $_SERVER['SERVER_PORT'];",
    )];
    (without_manifest(&files, &[&[("TLS_CERT", &*chain), ("TLS_KEY", &key)], variables].concat()), folder)
}

#[test]
fn the_listener_speaks_tls_with_any_usual_key_and_alpn_chooses_the_protocol() {
    for kind in [ECDSA, "rsa:2048", "ed25519"] {
        let (server, folder) = with_own_certificate(kind, &[]);
        for (option, expected) in [("--http2", "on HTTP/2 443"), ("--http1.1", "on HTTP/1.1 443")] {
            let mut curl = curl(server.address, "https://localhost/https.php");
            assert_eq!(output_of(curl.args([option, "--cacert", "own.crt"]).current_dir(&folder)), expected);
        }
    }
}

#[test]
fn only_tls_1_2_and_1_3_with_aead_suites_are_offered() {
    let (server, _folder) = with_own_certificate("rsa:2048", &[]);
    let offers =
        ["-tls1_3", "-tls1_2", "-tls1_2 -cipher ECDHE-RSA-AES128-SHA256", "-tls1_1 -cipher DEFAULT@SECLEVEL=0"];
    assert_eq!(offers.map(|options| handshake(server.address, options).is_some()), [true, true, false, false]);
    let (server, _folder) = with_own_certificate(ECDSA, &[("TLS_MIN_VERSION", "1.3")]);
    assert_eq!(["-tls1_3", "-tls1_2"].map(|options| handshake(server.address, options).is_some()), [true, false]);
}

#[test]
fn a_handshake_that_never_comes_is_timed_out() {
    let (server, _folder) = with_own_certificate(ECDSA, &[("HEADER_TIMEOUT_SECONDS", "1")]);
    Connection::open(server.address).await_close();
    server.await_line("message", "a TLS handshake took too long");
}

#[test]
fn a_key_without_a_certificate_stops_the_start_and_empty_settings_are_a_warning() {
    assert!(startup_error(&[], &[("TLS_KEY", "a.key")]).contains("TLS_KEY: it needs TLS_CERT"));
    let server = without_manifest(&[], &[("TLS_CERT", ""), ("TLS_KEY", ""), ("TLS_MIN_VERSION", "1.3")]);
    assert_eq!((server.await_lines(3, "message", "there is no TLS").len(), server.get("/").status), (3, 200));
}

/// Starts a server in which `classic` and `worker` each have a certificate, and `frankenphp` has none.
fn with_tenants_certificates(keys: &str) -> Server {
    let own = |name| format!("tls = {{ cert = '{name}.crt', key = '{name}.key' }}\n{keys}");
    let tenants =
        [Tenant::classic().with(&own("classic")), Tenant::worker().with(&own("worker")), Tenant::frankenphp()];
    let mut server = Server::with_preamble("server.https_addr = 0", &tenants, &[]);
    for name in ["classic", "worker"] {
        certificate(server.folder.path(), name, name, ECDSA);
    }
    server.restart_process();
    server
}

fn leaf_certificate(server: &Server, name: &str) -> Option<String> {
    let report = handshake(server.listener("https_address"), &format!("-servername {name}"))?;
    Some(report.split("CERTIFICATE-----").nth(1)?.to_owned())
}

#[test]
fn sni_chooses_the_certificate_and_another_tenants_host_gets_421() {
    let server = with_tenants_certificates("");
    let get = |name: &str, host: &str| {
        let mut curl = curl(server.listener("https_address"), &format!("https://{name}/hello.php"));
        output_of(
            curl.args(["--cacert", &format!("{name}.crt"), "--header", &format!("Host: {host}")])
                .current_dir(&server.folder),
        )
    };
    assert_eq!([get("classic", "classic"), get("worker", "worker")], ["hello"; 2]);
    assert_eq!([get("classic", "worker"), get("classic", "frankenphp")], ["421 Misdirected Request"; 2]);
    assert_eq!([leaf_certificate(&server, "frankenphp"), leaf_certificate(&server, "nobody")], [None, None]);
}

#[test]
fn a_reload_replaces_a_certificate_keeps_the_instances_and_survives_a_broken_one() {
    let server = with_tenants_certificates("");
    let instance = || server.worker_id_in("worker");
    let old = leaf_certificate(&server, "worker").unwrap();
    let before = instance();
    certificate(server.folder.path(), "worker", "worker", ECDSA);
    assert!(server.kraal(&["reload"]).0);
    let new = leaf_certificate(&server, "worker").unwrap();
    assert!(new != old && instance() == before);

    server.write("worker.key", "half a file");
    server.kraal(&["reload"]);
    server.await_line("message", "cannot use the certificate: there is no key");
    assert_eq!(leaf_certificate(&server, "worker").unwrap(), new);
}

#[test]
fn plain_http_can_be_redirected_to_https() {
    let server = with_tenants_certificates("https_redirect = true");
    let response = server.get("/a%20b?c");
    assert_eq!((response.status, response.header("location")), (301, Some("https://classic/a%20b?c")));
    let response = server.request_to("classic:8080", "/").form("a=1").send();
    assert_eq!(response.status, 308);
    assert_headers(
        &response,
        &[("location", &format!("https://classic:{}/", server.listener("https_address").port()))],
    );
    assert_eq!(
        output_of(curl(server.listener("https_address"), "https://classic/hello.php").arg("--insecure")),
        "hello"
    );
}

/// Starts Pebble, and a server that requests a certificate for `host`. Pebble's resolver knows only `known.test`.
fn with_acme(host: &str, seconds: u32) -> (Server, Service) {
    let folder = tempfile::tempdir().unwrap();
    let address = free_address();
    certificate(folder.path(), "own", &address.ip().to_string(), ECDSA);
    let preamble =
        format!("[server]\nhttps_addr = 0\nacme_directory = 'https://{address}/dir'\nacme_email = 'a@known.test'");
    let trusted = folder.path().join("own.crt").display().to_string();
    let server = Server::with_preamble(
        &preamble,
        &[Tenant::classic().with("https_redirect = true")],
        &[("SSL_CERT_FILE", &trusted)],
    );
    let pebble = Service::pebble(folder, address, Resolver::start(1).address, server.address.port(), seconds);
    server.edit_manifest(|manifest| manifest.replace("['classic']", &format!("['{host}']\ntls = 'ACME'")));
    assert!(server.kraal(&["reload"]).0);
    (server, pebble)
}

#[test]
fn acme_obtains_a_certificate_and_keeps_it_for_the_next_start() {
    let (mut server, pebble) = with_acme("known.test", 86400);
    server.await_line("event", "certificate_obtained");
    let report = handshake(server.listener("https_address"), "-servername known.test").unwrap();
    assert!(report.contains("issuer=CN = Pebble Intermediate CA"), "{report}");
    let obtained = leaf_certificate(&server, "known.test");
    drop(pebble);
    server.restart_process();
    assert_eq!(leaf_certificate(&server, "known.test"), obtained);
    assert_eq!(
        output_of(curl(server.listener("https_address"), "https://known.test/hello.php").arg("--insecure")),
        "hello"
    );
}

#[test]
fn acme_renews_a_certificate_when_two_thirds_of_its_life_are_over() {
    let (server, _pebble) = with_acme("known.test", 12);
    let first = eventually("a certificate", || leaf_certificate(&server, "known.test"));
    wait_until("another", || leaf_certificate(&server, "known.test").unwrap() != first);
}

#[test]
fn acme_says_which_host_failed_and_backs_off() {
    let (server, _pebble) = with_acme("stranger.test", 86400);
    let line = server.await_line("event", "certificate_failed");
    assert!(
        line["message"].as_str().unwrap().contains("stranger.test must lead to") && line["retry_in"] == "120s",
        "{line}"
    );
}
