//! What the server adds to a site's response, or sends in its place: security headers, error pages and the rate limit.

use super::{assert_headers, assert_statuses, classic, classic_with, without_manifest, write_file};
use crate::support::{Server, Tenant, folder_with, wait_until};

#[test]
fn frame_options_choose_both_framing_headers() {
    for (value, option, policy) in [
        ("SameOrigin", "SAMEORIGIN", "frame-ancestors 'self'"),
        ("deny", "DENY", "frame-ancestors 'none'"),
        ("", "", ""),
    ] {
        let server = without_manifest(&[], &[("FRAME_OPTIONS", value)]);
        for path in ["/", "/style.css", "/.env"] {
            let expected = [
                ("x-frame-options", option),
                ("content-security-policy", policy),
                ("x-content-type-options", "nosniff"),
            ];
            assert_headers(&server.get(path), &expected);
        }
    }
}

#[test]
fn an_applications_security_headers_stay_and_are_not_contradicted() {
    let server = classic("frame_options = 'SAMEORIGIN'");
    for (own, option, policy) in [
        ("X-Frame-Options:DENY", "DENY", ""),
        ("Content-Security-Policy:img-src+*;+Frame-Ancestors+*", "", "img-src *; Frame-Ancestors *"),
        ("Content-Security-Policy:img-src+*", "SAMEORIGIN", "img-src *"),
    ] {
        let response = server.get(&format!("/sapi/headers.php?h[]={own}&h[]=X-Content-Type-Options:own"));
        assert_headers(
            &response,
            &[("x-frame-options", option), ("content-security-policy", policy), ("x-content-type-options", "own")],
        );
    }
}

#[test]
fn the_rate_limit_counts_each_client_of_each_tenant_in_a_fixed_window_before_routing() {
    let tenants =
        [Tenant::classic(), Tenant::worker()].map(|tenant| tenant.with("rate_limit = 2\nrate_window_seconds = 5"));
    let server = Server::with_variables(&tenants, &[("TRUSTED_PROXIES", "127.0.0.1")]);
    assert_statuses(&server, 404, &["/.env", "/.env"]);
    let refusal = server.get("/hello.php");
    assert_eq!(refusal.outcome(), (429, "429 Too Many Requests"));
    let left = refusal.header("retry-after").unwrap();
    assert!((1..=5).contains(&left.parse().unwrap()) && refusal.header("x-request-id").is_some());
    assert_headers(
        &refusal,
        &[("x-ratelimit-reset", left), ("x-ratelimit-limit", "2"), ("x-ratelimit-remaining", "0")],
    );
    server.await_line("limit", "rate_limit");

    assert_eq!(server.request("/hello.php").header("X-Forwarded-For", "192.0.2.1").send().status, 200);
    assert_eq!(server.request_to("worker", "/hello.php").send().status, 200);
    wait_until("the window to end", || server.get("/hello.php").status == 200);
}

#[test]
fn an_error_page_replaces_the_body_of_every_response_with_its_status_except_the_rate_limiters() {
    let pages = folder_with(&[
        ("404.html", "lost"),
        ("416.html", "beyond"),
        ("429.html", "slow"),
        ("200.html", "no"),
        ("500.htm", "no"),
    ]);
    let server = classic_with("rate_limit = 6", &[("ERROR_PAGES_DIR", pages.path().to_str().unwrap())]);
    assert_eq!(server.get("/.env").outcome(), (404, "lost"));
    let own =
        "h[]=ETag:a&h[]=Last-Modified:b&h[]=Content-Encoding:c&h[]=Content-Type:a/b&h[]=Retry-After:9&h[]=Allow:GET";
    let response = server.get(&format!("/sapi/headers.php?status=429&{own}"));
    assert_eq!(response.outcome(), (429, "slow"));
    assert_headers(
        &response,
        &[("etag", ""), ("last-modified", ""), ("content-encoding", ""), ("retry-after", "9"), ("allow", "GET")],
    );
    assert_headers(&response, &[("content-type", "text/html; charset=utf-8")]);
    write_file(&server, "a.txt", "a");
    let response = server.request("/a.txt").header("Range", "bytes=5-").send();
    assert_eq!((response.outcome(), response.header("content-range")), ((416, "beyond"), Some("bytes */1")));
    assert_eq!(server.get("/sapi/headers.php?status=404&flush").outcome(), (404, "lost"));
    assert_eq!(server.get("/sapi/headers.php?status=500").outcome(), (500, "body"));
    assert_eq!(server.get("/sapi/headers.php").text(), "body");
    assert_eq!(server.get("/hello.php").outcome(), (429, "429 Too Many Requests"));
}

#[test]
fn missing_error_pages_are_a_warning() {
    let server = without_manifest(&[], &[("ERROR_PAGES_DIR", "missing")]);
    assert_eq!(server.await_line("message", "ERROR_PAGES_DIR")["level"], "WARN");
    assert_eq!(server.get("/.env").outcome(), (404, "404 Not Found"));
}
