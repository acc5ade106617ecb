//! Whose forwarding headers are trusted, and what PHP then sees. The addresses here appear only as text in headers.

use super::{Pairs, classic_with};
use crate::support::Server;

const X_FORWARDED: Pairs =
    &[("X-Forwarded-For", "192.0.2.1"), ("X-Forwarded-Proto", "https"), ("X-Forwarded-Host", "shop.example")];

fn behind(proxies: &str) -> Server {
    classic_with("", &[("TRUSTED_PROXIES", proxies), ("ACCESS_LOG", "all")])
}

/// Sends these headers, and returns the `$_SERVER` values of the space-separated `names`. `-` stands for an unset one.
fn server_variables(server: &Server, headers: Pairs, names: &str) -> String {
    let request =
        headers.iter().fold(server.request("/sapi/describe.php"), |request, (name, value)| request.header(name, value));
    let variables = &request.send().json()["server"];
    names.split(' ').map(|name| variables[name].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

const ORIGIN: &str = "REMOTE_ADDR HTTPS REQUEST_SCHEME SERVER_NAME SERVER_PORT";

#[test]
fn forwarding_headers_apply_only_from_a_trusted_peer_and_stay_visible() {
    assert_eq!(server_variables(&behind("10.0.0.0/8"), X_FORWARDED, ORIGIN), "127.0.0.1 - http classic 80");
    let server = behind("Private");
    assert_eq!(server_variables(&server, X_FORWARDED, ORIGIN), "192.0.2.1 on https shop.example 443");
    server.await_line("remote_ip", "192.0.2.1");
    assert_eq!(server_variables(&server, X_FORWARDED, "HTTP_X_FORWARDED_FOR HTTP_HOST"), "192.0.2.1 classic");
}

#[test]
fn only_the_family_of_headers_that_the_operator_names_is_read() {
    let forwarded = ("Forwarded", "for=\"[2001:db8::1]:99\";host=\"a.example:81\"");
    let both = [X_FORWARDED, &[forwarded]].concat();
    let server = behind("private");
    assert_eq!(server_variables(&server, &both, ORIGIN), "192.0.2.1 on https shop.example 443");
    assert_eq!(server_variables(&server, &[forwarded], ORIGIN), "127.0.0.1 - http classic 80");
    let server = classic_with("", &[("TRUSTED_PROXIES", "private"), ("FORWARDING_HEADERS", "Forwarded")]);
    assert_eq!(
        server_variables(&server, &both, &format!("{ORIGIN} REMOTE_PORT")),
        "2001:db8::1 - http a.example 81 99"
    );
    assert_eq!(server_variables(&server, X_FORWARDED, ORIGIN), "127.0.0.1 - http classic 80");
}

#[test]
fn the_chain_is_walked_from_the_right_to_the_first_address_that_is_not_trusted() {
    let server = behind("private");
    for (lines, client) in [
        (&["192.0.2.9, 192.0.2.1:77", "10.0.0.1"][..], "192.0.2.1 77"),
        (&["192.0.2.9, 100.64.0.1"], "100.64.0.1 0"),
        (&["10.0.0.2, 10.0.0.1"], "10.0.0.2 0"),
        (&["192.0.2.9, unknown, 10.0.0.1"], "10.0.0.1 0"),
        (&["192.0.2.9", "é, 192.0.2.8", "10.0.0.1"], "10.0.0.1 0"),
    ] {
        let headers: Vec<_> = lines.iter().map(|line| ("X-Forwarded-For", *line)).collect();
        assert_eq!(server_variables(&server, &headers, "REMOTE_ADDR REMOTE_PORT"), client, "{lines:?}");
    }
    assert_eq!(server_variables(&server, &[("X-Forwarded-For", "unknown")], "REMOTE_ADDR"), "127.0.0.1");
}

#[test]
fn the_forwarded_port_overrides_the_port_of_the_forwarded_host() {
    let server = behind("private");
    let host = ("X-Forwarded-Host", "a.example:81");
    assert_eq!(server_variables(&server, &[host], "SERVER_PORT"), "81");
    assert_eq!(server_variables(&server, &[host, ("X-Forwarded-Port", "82")], "SERVER_PORT"), "82");
}

#[test]
fn cloudflare_names_the_client_only_if_the_request_came_through_it() {
    let server = behind("private, cloudflare");
    let client = |hop| {
        server_variables(
            &server,
            &[("X-Forwarded-For", hop), ("CF-Connecting-IP", "192.0.2.1")],
            "REMOTE_ADDR REMOTE_PORT",
        )
    };
    assert_eq!(["104.16.0.1", "192.0.2.9"].map(client), ["192.0.2.1 0", "192.0.2.9 0"]);
}
