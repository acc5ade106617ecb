//! The manifest's `headers` and `cors`.

use super::{assert_headers, classic, classic_with};
use crate::support::{Request, folder_with, kraal_in, mocks};
use std::time::Duration;

const OWN_HEADERS: &str = "<?php header('X-Set: own'); header('X-Set: again', false); header('X-Add: own');
    header('X-Remove: own'); header('Vary: Cookie'); header('Access-Control-Allow-Origin: *');";

#[test]
fn the_manifests_headers_are_on_every_kind_of_response_and_win() {
    let server = classic(&format!(
        "headers = [{{ set = {{ X-Set = 'set' }}, add = {{ x-add = 'added' }}, remove = ['X-REMOVE', 'Server'] }}]
        redirects = [{{ from = '/old', to = '/new' }}]\nrate_limit = 7\nrate_window_seconds = 3600
        basic_auth = {{ paths = ['/staff'], users = {{ ada = 'pw' }} }}\nproxy = [{{ paths = ['/api'], to = '{}' }}]",
        mocks::http(1, Duration::ZERO)
    ));
    server.write("classic/own.php", OWN_HEADERS);
    server.write("classic/a.css", "a {}");
    server.write("classic/fatal.php", "<?php missing();");
    assert_headers(&server.get("/own.php"), &[("x-set", "set"), ("x-add", "own | added"), ("x-remove", "")]);
    for (path, status) in [
        ("/a.css", 200),
        ("/api", 200),
        ("/old", 301),
        ("/staff", 401),
        ("/.git", 404),
        ("/fatal.php", 500),
        ("/", 429),
    ] {
        let response = server.get(path);
        assert_eq!(response.status, status, "{path}");
        assert_headers(&response, &[("x-set", "set"), ("x-add", "added"), ("server", "")]);
    }
    assert_headers(&server.request_to("unknown", "/").send(), &[("x-set", ""), ("server", "kraal")]);
}

#[test]
fn a_rule_follows_its_paths_in_any_spelling_and_a_later_one_wins() {
    let server = classic(
        "headers = [{ set = { X-A = 'all' } }, { paths = ['/Admin/', '*.woff2'], set = { X-A = 'some' } },
            { paths = ['/admin/open'], remove = ['X-A'] }]",
    );
    for (path, expected) in [
        ("/administer", "all"),
        ("/a?b.woff2", "all"),
        ("/admin", "some"),
        ("//%61dmin%2F.a", "some"),
        ("/fonts/A.WOFF2", "some"),
        ("/admin/open/a", ""),
    ] {
        assert_eq!(server.get(path).header("x-a").unwrap_or_default(), expected, "{path}");
    }
}

#[test]
fn hsts_needs_https_and_no_lifetime_goes_on_an_error_or_lets_a_password_be_skipped() {
    let keys =
        "headers = [{ set = { Strict-Transport-Security = 'max-age=60', Cache-Control = 'public, max-age=60' } }]
        basic_auth = { paths = ['/staff'], users = { ada = 'pw' } }";
    let server = classic_with(keys, &[("TRUSTED_PROXIES", "127.0.0.1")]);
    server.write("classic/staff/a.css", "a {}");
    let expected = [("strict-transport-security", ""), ("cache-control", "public, max-age=60")];
    assert_headers(&server.get("/hello.php"), &expected);
    let missing = server.request("/missing.css").header("X-Forwarded-Proto", "https").send();
    assert_headers(&missing, &[("strict-transport-security", "max-age=60"), ("cache-control", "")]);
    let guarded = server.request("/staff/a.css").header("Authorization", "Basic YWRhOnB3").send();
    assert_headers(&guarded, &[("cache-control", "private, max-age=60")]);
}

#[test]
fn a_rule_for_assets_lets_no_cdn_share_a_visitors_own_page() {
    let server = classic(
        "headers = [{ paths = ['*.css'], set = { Cache-Control = 'max-age=60, S-MaxAge=90', CDN-Cache-Control = 'Public' } },
            { paths = ['*.png'], remove = ['Cache-Control'], add = { Cache-Control = 'public, max-age=60' } }]",
    );
    let ask = |name, own| server.request(&format!("/cached.php/{name}")).header("X-Headers", own);
    let shared = [("cache-control", "max-age=60, S-MaxAge=90"), ("cdn-cache-control", "Public")];
    assert_headers(&ask("a.css", "Cache-Control: no-cache").send(), &shared);
    for request in [
        ask("a.css", "Cache-Control: no-cache, Private"),
        ask("a.css", "Cache-Control: no-store"),
        ask("a.css", "Set-Cookie: a=b"),
        ask("a.css", "X-A: a").header("Authorization", "Bearer 1"),
    ] {
        assert_headers(&request.send(), &[("cache-control", "private, max-age=60"), ("cdn-cache-control", "private")]);
    }
    assert_headers(&ask("a.png", "Cache-Control: private").send(), &[("cache-control", "public, max-age=60")]);
    assert_headers(&ask("a.png", "Set-Cookie: a=b").send(), &[("cache-control", "private, max-age=60")]);
}

const CORS: &str = "basic_auth = { paths = ['/api/staff'], users = { ada = 'pw' } }
    cors = [
        { paths = ['/api'], origins = ['https://app.example'], credentials = true, expose_headers = ['X-Total'] },
        { paths = ['*.woff2'], origins = ['*'], methods = ['get', 'HEAD'], request_headers = ['Range'], max_age = '1h' },
    ]";

#[test]
fn cors_grants_only_the_listed_origins_whatever_the_site_says() {
    let server = classic(CORS);
    server.write("classic/api/own.php", OWN_HEADERS);
    server.write("classic/own.php", OWN_HEADERS);
    let check = |request: Request, [origin, credentials, exposed, vary]: [&str; 4]| {
        let expected = [
            ("access-control-allow-origin", origin),
            ("access-control-allow-credentials", credentials),
            ("access-control-expose-headers", exposed),
            ("vary", vary),
        ];
        assert_headers(&request.send(), &expected);
    };
    let from = |origin, path| server.request(path).header("Origin", origin);
    check(from("https://app.example", "/api/own.php"), ["https://app.example", "true", "x-total", "Cookie | Origin"]);
    check(from("https://app.example", "/api/staff"), ["https://app.example", "true", "x-total", "Origin"]);
    for origin in ["http://app.example", "https://app.example.evil.test", "https://app.example:8443", "null"] {
        check(from(origin, "/api/own.php"), ["", "", "", "Cookie | Origin"]);
    }
    check(server.request("/api/own.php"), ["", "", "", "Cookie | Origin"]);
    check(server.request("/a.woff2"), ["*", "", "", ""]);
    check(from("https://app.example", "/own.php"), ["*", "", "", "Cookie"]);
}

#[test]
fn a_preflight_is_answered_without_php_or_a_password() {
    let server = classic(CORS);
    let ask = |origin, path| {
        let request = server.request(path).method("OPTIONS").header("Origin", origin);
        request.header("Access-Control-Request-Method", "PUT").header("Access-Control-Request-Headers", "a,b").send()
    };
    for (path, [origin, methods, headers, age]) in [
        ("/api/staff", ["https://app.example", "PUT", "a,b", "600"]),
        ("/a.woff2", ["*", "GET, HEAD", "range", "3600"]),
    ] {
        let response = ask("https://app.example", path);
        assert_eq!(response.outcome(), (204, ""));
        assert_headers(&response, &[("access-control-allow-origin", origin), ("access-control-max-age", age)]);
        assert_headers(
            &response,
            &[("access-control-allow-methods", methods), ("access-control-allow-headers", headers)],
        );
    }
    let refused = ask("https://evil.test", "/api/staff");
    assert_eq!((refused.status, refused.header("access-control-allow-origin")), (403, None));
    assert_eq!(server.request("/api/staff").method("OPTIONS").send().status, 401);
    assert_eq!(ask("https://app.example", "/hello.php").status, 200);
}

#[test]
fn a_rule_that_would_break_responses_or_expose_visitors_is_refused_at_load() {
    for (keys, message) in [
        ("headers = [{ set = { Content-Length = 1 } }]", "cannot set `Content-Length`"),
        ("headers = [{ add = { transfer-encoding = 'gzip' } }]", "cannot add `transfer-encoding`"),
        ("headers = [{ remove = ['Connection'] }]", "cannot remove `connection`"),
        ("headers = [{ set = { Vary = 'Origin' } }]", "use `add`"),
        ("headers = [{ set = { 'X A' = 'a' } }]", "write a header's name"),
        (r#"headers = [{ set = { X-A = "a\r\nX-B: b" } }]"#, "on one line"),
        ("headers = [{ paths = [], set = { X-A = 'a' } }]", "name a path"),
        ("headers = { X-A = 'a' }", "a rule needs `set`"),
        ("cors = [{ origins = ['*'], credentials = true }]", "list the origins"),
        ("cors = [{ origins = ['app.example'] }]", "write a scheme and a host"),
        ("cors = [{ origins = ['https://*'], credentials = true }]", "write a scheme and a host"),
        ("cors = [{ paths = ['/api'] }]", "a rule needs `origins`"),
    ] {
        let manifest = format!("[tenants.a]\nhosts = ['a']\ndir = 'site'\n{keys}");
        let folder = folder_with(&[("site/", ""), ("kraal.toml", &manifest)]);
        let (is_valid, output) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
        assert!(!is_valid && output.contains(message) && output.contains("kraal.toml:4"), "{keys}: {output}");
    }
}

#[test]
fn a_cached_page_gets_the_headers_once() {
    let server = classic(&format!("{CORS}\npage_cache = 'on'\nheaders = [{{ add = {{ X-Add = 'added' }} }}]"));
    server.write("classic/api/page.php", "<?php header('Cache-Control: s-maxage=600'); echo uniqid('', true);");
    let [first, hit] = [(); 2].map(|()| server.request("/api/page.php").header("Origin", "https://app.example").send());
    assert_eq!(first.text(), hit.text());
    assert_headers(&hit, &[("x-add", "added"), ("access-control-allow-origin", "https://app.example")]);
}
