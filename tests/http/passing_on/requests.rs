//! What an upstream is sent, and what becomes of its answers.

use super::{ACCEPTANCE, WITH_METRICS, await_close, handshake, mirror, passing_to, reload, send, upstream};
use crate::http::{assert_headers, assert_statuses};
use crate::support::process::{free_address, output_of};
use crate::support::tls::{ECDSA, certificate, curl};
use crate::support::{Server, Tenant, folder_with, kraal_in, metrics, mocks};
use std::io::Read;
use std::os::unix::net::UnixListener;

#[track_caller]
fn assert_lines(text: &str, expected: &[&str]) {
    for line in expected {
        assert!(text.lines().any(|found| found == *line), "no `{line}` in:\n{text}");
    }
}

#[test]
fn the_upstream_hears_of_the_client_from_the_server_alone() {
    let server = passing_to(mocks::tcp(mirror), "");
    let mut request = server.request("/api/a?b=%2F..").header("Connection", "X-Private, X-Forwarded-For");
    for name in ["X-Forwarded-For", "X-Forwarded-Ssl", "X_Real_Ip", "Forwarded", "X-Original-URL", "X-Private", "TE"] {
        request = request.header(name, "forged");
    }
    let request = request.header("X-Url-Scheme", "forged").header("X-Original-Host", "forged");
    let response = request.header("Upgrade", "forged").header("X-Own", "kept").post("text/plain", "the body").send();
    let seen = response.text();
    let id = format!("X-Request-Id: {}", response.header("x-request-id").unwrap());
    assert_lines(&seen, &["POST /api/a?b=%2F.. HTTP/1.1", "Host: classic", "X-Own: kept", &id, "the body"]);
    assert_lines(&seen, &["X-Forwarded-For: 127.0.0.1", "X-Forwarded-Proto: http", "X-Forwarded-Host: classic"]);
    assert!(!seen.contains("forged"), "{seen}");

    assert_eq!(server.await_line("path", "/api/a")["status"], 200);
    let bytes = |flow| metrics::current(&server, &format!("kraal_network_bytes_total flow=\"{flow}\""));
    assert_eq!([bytes("requests"), bytes("responses")], [Some(8.0), Some(seen.len() as f64)]);
    assert_statuses(&server, 404, &["/apis"]);
}

#[test]
fn a_trusted_proxys_client_and_the_trace_are_passed_on_from_http_2() {
    let route = format!("proxy = [{{ paths = ['/api'], to = '{}' }}]", mocks::tcp(mirror));
    let variables = [("TRUSTED_PROXIES", "127.0.0.1"), ("TRACE_CONTEXT", "true")];
    let server = Server::with_variables(&[Tenant::classic().with(&route)], &variables);
    let mut curl = curl(server.address, "http://classic/api");
    curl.args(["--http2-prior-knowledge", "--include", "--data", "a=1", "-H", "Cookie: a=1", "-H", "Cookie: b=2"]);
    curl.args(["-H", "X-Forwarded-For: 192.0.2.1, 192.0.2.2", "-H", "X-Forwarded-Proto: https"]);
    let seen = output_of(&mut curl);
    let trace = seen.lines().find_map(|line| line.strip_prefix("traceparent: ")).unwrap();
    assert_lines(&seen, &["Host: classic", "Cookie: a=1; b=2", "a=1", &format!("Traceparent: {trace}")]);
    assert_lines(&seen, &["X-Forwarded-For: 192.0.2.2", "X-Forwarded-Proto: https", "X-Forwarded-Port: 443"]);
}

#[test]
fn the_sites_rules_come_first_and_see_the_path_that_the_upstream_sees() {
    let keys = "deny = ['/api/secret']\nbasic_auth = { paths = ['/api/staff'], users = { ada = 'pw' } }
        redirects = [{ from = '/api/old', to = '/api/new' }]";
    let server = passing_to(mocks::tcp(mirror), keys);
    server.write("classic/.oxphpdeny", "/api/own\n");
    assert_statuses(&server, 401, &["/api/staff", "//api//Staff/a", "/api%2fstaff", "/api/%73taff"]);
    assert_statuses(&server, 404, &["/api/secret", "/api%2Fsecret/a", "/api/a/../staff", "/api/%2e%2e/a", "/api/own"]);
    assert_statuses(&server, 404, &["/api/a.php/..;/staff", "/api/a%5c..%5cstaff", "/api/./staff"]);
    assert_statuses(&server, 301, &["/api/old"]);
    assert_eq!(handshake(server.request("/api/staff")).send().status, 401);
    assert_eq!(server.request("/api/staff").header("Authorization", "Basic YWRhOnB3").send().status, 200);
    for (asked, sent) in
        [("//api//%61%2fb/", "/api/a/b/"), ("/api/staff;a", "/api/staff%3Ba"), ("/api/%252e%3f", "/api/%252e%3F")]
    {
        assert_lines(&server.get(asked).text(), &[&format!("GET {sent} HTTP/1.1")]);
    }

    let server = passing_to(mocks::tcp(mirror), "rate_limit = 1\nrate_window_seconds = 3600");
    assert_eq!([(); 2].map(|()| server.get("/api").status), [200, 429]);
}

#[test]
fn the_longest_prefix_chooses_among_a_socket_a_name_and_a_server_with_tls() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("http.sock");
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || listener.incoming().flatten().for_each(mirror));
    certificate(folder.path(), "known", "known.test", ECDSA);
    let [chain, key] = ["known.crt", "known.key"].map(|name| folder.path().join(name).display().to_string());
    let secure = crate::http::without_manifest(&[("a.txt", "secure")], &[("TLS_CERT", &chain), ("TLS_KEY", &key)]);
    let (plain, secure_port) = (mocks::tcp(mirror).port(), secure.address.port());
    let routes = format!(
        "proxy = [{{ paths = ['/api'], to = 'unix:{}' }},
            {{ paths = ['/api/v2'], to = 'http://known.test:{plain}', strip_prefix = true, host = 'inner.test' }},
            {{ paths = ['/tls'], to = 'https://known.test:{secure_port}', strip_prefix = true }},
            {{ paths = ['/impostor'], to = 'https://known-other.test:{secure_port}' }}]",
        socket.display()
    );
    let resolver = mocks::Resolver::start(1).address.to_string();
    let variables = [("RESOLVERS", &*resolver), ("SSL_CERT_FILE", &chain)];
    let server = Server::with_variables(&[Tenant::classic().with(&routes)], &variables);

    assert_lines(&server.get("/api/v20").text(), &["GET /api/v20 HTTP/1.1", "Host: classic"]);
    let expected = ["GET /?a HTTP/1.1", "Host: inner.test", "X-Forwarded-Prefix: /api/v2", "X-Forwarded-Host: classic"];
    assert_lines(&server.get("/api/v2?a").text(), &expected);
    assert_eq!(server.get("/tls/a.txt").text(), "secure");
    assert_eq!(server.get("/impostor").status, 502);
    server.await_line("message", "certificate");
}

#[test]
fn bodies_stream_in_both_directions_at_once() {
    let echo = upstream(|_, stream| {
        send(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
        let mut output = stream.get_ref().try_clone().unwrap();
        let _ = std::io::copy(stream, &mut output);
    });
    let server = passing_to(echo, "");
    let mut client = server.request("/api").method("PUT").header("Transfer-Encoding", "chunked").begin();
    assert_eq!(client.head().status, 200);
    for word in ["one", "two"] {
        client.write_bytes(format!("3\r\n{word}\r\n").as_bytes());
        assert_eq!(client.chunk().unwrap(), word.as_bytes());
    }
    client.write_bytes(b"0\r\n\r\n");
    assert_eq!(client.rest_of_stream().unwrap(), b"");
}

#[test]
fn a_broken_answer_is_a_502_or_an_abort_and_never_a_second_response() {
    let broken = upstream(|path, stream| {
        let ok = "HTTP/1.1 200 OK\r\n";
        let answer = match path.trim_start_matches("/api/") {
            "huge" => format!("{ok}X-A: {}\r\n\r\n", "a".repeat(100_000)),
            "many" => format!("{ok}{}\r\n", "X-A: a\r\n".repeat(1000)),
            "lengths" => format!("{ok}Content-Length: 1\r\nContent-Length: 2\r\n\r\nab"),
            "coding" => format!("{ok}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n"),
            "garbage" => "220 ready\r\n\r\n".into(),
            "switch" => ACCEPTANCE.into(),
            "wrong-key" => ACCEPTANCE.replace("s3pP", "AAAA"),
            "short" => format!("{ok}Content-Length: 10\r\n\r\nabc"),
            "bad-chunk" => format!("{ok}Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\nzz\r\n"),
            "twice" => format!(
                "HTTP/1.1 103 Early Hints\r\n\r\n{ok}Content-Length: 1\r\nX-Sendfile: /app/hello.php\r\n\
                X-Accel-Redirect: /a\r\nConnection: X-A\r\nX-A: a\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\n\r\na{ok}\r\n"
            ),
            _ => String::new(),
        };
        send(stream, &answer);
    });
    let server = passing_to(broken, "");
    for path in ["huge", "many", "lengths", "coding", "garbage", "switch", "nothing"] {
        assert_eq!(server.get(&format!("/api/{path}")).status, 502, "{path}");
    }
    assert_eq!(handshake(server.request("/api/wrong-key")).send().status, 502);
    assert_eq!(
        server.request("/api/switch").header("Connection", "Upgrade").header("Upgrade", "h2c").send().status,
        502
    );
    assert_eq!(server.await_lines(9, "event", "upstream_failed")[0]["upstream"], broken.to_string());

    let mut client = server.request("/api/short").begin();
    assert_headers(&client.head(), &[("content-length", "10")]);
    assert!(client.stream.read_exact(&mut [0; 10]).is_err());
    let mut client = server.request("/api/bad-chunk").begin();
    assert_eq!(client.head().status, 200);
    assert!(client.rest_of_stream().is_err());

    let mut client = server.request("/api/twice").begin();
    let response = client.response();
    assert_eq!(response.outcome(), (200, "a"));
    assert_headers(
        &response,
        &[("x-sendfile", ""), ("x-accel-redirect", ""), ("x-a", ""), ("set-cookie", "a=1 | b=2")],
    );
    client.write(&server.request("/api/twice").method("HEAD"));
    assert_headers(&client.response(), &[("content-length", "1")]);
    client.write(&server.request("/missing.txt"));
    assert_eq!(client.response().status, 404);
}

#[test]
fn a_route_reaches_neither_the_internal_listener_nor_itself() {
    let server = Server::with_variables(&[Tenant::classic()], WITH_METRICS);
    let (internal, own, closed) = (server.listener("internal_address").port(), server.address, free_address());
    let routes = format!(
        "proxy = [{{ paths = ['/metrics'], to = '127.0.0.1:{internal}' }}, {{ paths = ['/loop'], to = '{own}' }},
            {{ paths = ['/config'], to = '[::ffff:127.0.0.1]:{internal}' }}, {{ paths = ['/down'], to = '{closed}' }}]"
    );
    reload(&server, |manifest| manifest + &routes);
    assert_statuses(&server, 502, &["/metrics", "/config", "/down"]);
    server.await_lines(2, "message", "it is the server's internal listener");
    assert_eq!(server.request("/loop").header("Connection", "CDN-Loop").send().status, 508);
    assert_eq!(server.await_lines(2, "path", "/loop").len(), 2);
}

#[test]
fn a_request_in_progress_ends_when_its_tenant_is_disabled() {
    let server = passing_to(upstream(|_, stream| await_close(stream)), "limits.request_time = '10min'");
    let mut client = server.request("/api").begin();
    super::await_usage(&server, "connections", 1);
    reload(&server, |manifest| manifest + "enabled = false");
    assert_eq!(client.response().status, 503);
}

#[test]
fn a_route_that_cannot_work_or_would_open_the_server_is_refused_at_load() {
    for (route, message) in [
        ("paths = ['/a']", "either `to` or `daemon`"),
        ("paths = ['/a'], to = 'a:1', daemon = 1", "either `to` or `daemon`"),
        ("paths = ['/a/*'], daemon = 1", "write a plain, decoded path"),
        ("paths = ['/a', '/a/'], to = 'a:1'", "`/a` is passed on twice"),
        ("paths = ['/a'], to = 'http://a/b'", "with no path"),
        ("paths = ['/a'], to = '127.0.0.1:9090'", "`internal_addr`"),
        ("paths = ['/a'], to = 'unix:HERE/state/control.sock'", "control socket"),
        ("paths = ['/a'], to = 'unix:HERE/site/data/a.sock'", "the socket"),
    ] {
        let folder = folder_with(&[("site/data/", "")]);
        let route = route.replace("HERE", &folder.path().display().to_string());
        let manifest = format!(
            "server.internal_addr = 9090\n[tenants.a]\nhosts = ['a']\ndir = 'site'\nwritable = ['data']
            proxy = [{{ {route} }}]"
        );
        crate::support::write(folder.path(), "kraal.toml", &manifest);
        let (is_valid, output) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
        assert!(!is_valid && output.contains(message) && output.contains("kraal.toml:6"), "{route}: {output}");
    }
}
