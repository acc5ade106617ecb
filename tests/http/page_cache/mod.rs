//! The page cache. Each run of `cached.php` gives a different page, so two equal pages have come from one run.

mod access;
mod fills;
mod memory;
mod purging;

use super::{classic, classic_with};
use crate::support::client::Response;
use crate::support::server::in_every_mode;
use crate::support::{Request, Server, Tenant, eventually, metrics};
use std::io::Read;

const PAGE: &str = "/cached.php";
const HIT: &str = "kraal; hit";
const STORED: &str = "kraal; fwd=miss; stored";
const METRICS: &[(&str, &str)] = &[("INTERNAL_ADDR", "127.0.0.1:0")];

fn status(response: &Response) -> &str {
    response.header("cache-status").unwrap_or_default()
}

/// Asserts that the request is stored, and then a hit. Returns the page.
#[track_caller]
fn fill(request: &Request) -> Vec<u8> {
    let [first, second] = [(); 2].map(|()| request.send());
    assert_eq!([status(&first), status(&second)], [STORED, HIT]);
    assert_eq!(first.body, second.body);
    first.body
}

#[test]
fn a_shareable_page_is_served_without_php() {
    in_every_mode("", |server| {
        fill(&server.request(PAGE));
        fill(&server.request("/cached.php?kept").header("X-Headers", "X-A: b").header("X-Do", "keep"));
        // The only instance is now busy.
        let _held = server.request("/faults/hold.php").begin();
        server.await_line("message", "holding");
        assert_eq!(status(&server.get(PAGE)), HIT);
        let kept = server.get("/cached.php?kept");
        assert_eq!((status(&kept), kept.header("x-a"), kept.header("cache-control")), (HIT, Some("b"), None));
        server.release_scripts();
    });
}

#[test]
fn a_site_that_marks_nothing_or_has_the_cache_off_does_not_see_it() {
    let server = Server::of(&[Tenant::classic(), Tenant::site("off").with("page_cache = false")]);
    let unmarked = server.request(PAGE).header("X-Headers", "Cache-Control: max-age=600");
    for request in [unmarked, server.request_to("off", PAGE)] {
        let [first, second] = [(); 2].map(|()| request.send());
        assert_eq!([status(&first), status(&second)], ["", ""]);
        assert_ne!(first.text(), second.text());
    }
}

#[test]
fn a_response_that_is_private_or_unfinished_is_not_stored() {
    let server = classic("page_cache = true");
    let shareable = "Cache-Control: s-maxage=600";
    server.write("classic/file.txt", "contents");
    for (more, action, reason) in [
        ("Set-Cookie: a=b", "", "set-cookie"),
        ("Set-Cookie: a=b", "keep", "set-cookie"),
        ("Cache-Control: private, s-maxage=600", "keep", "cache-control"),
        ("Cache-Control: max-age=600", "", "not-shareable"),
        ("Vary: *", "", "vary"),
        ("Status: 500", "", "status"),
        ("", "throw", "status"),
        ("Status: 404", "throw", "failed"),
        ("", "time-out", "status"),
        ("", "flush", "streamed"),
        ("X-Sendfile: file.txt", "", "sendfile"),
    ] {
        let request = server.request(PAGE).header("X-Headers", format!("{shareable}|{more}")).header("X-Do", action);
        assert_eq!(status(&request.send()), format!("kraal; fwd=miss; detail={reason}"), "{more} {action}");
    }
    let short = server.request(PAGE).header("X-Headers", format!("{shareable}|Content-Length: 9000"));
    assert!(short.begin().await_close().len() < 9000);
    fill(&server.request(PAGE));
}

#[test]
fn a_request_with_credentials_or_a_body_is_neither_served_from_the_cache_nor_stored() {
    let server = classic("");
    let unusual = [
        server.request(PAGE).header("Cookie", "id=1"),
        server.request(PAGE).header("Authorization", "Bearer 1"),
        server.request(PAGE).header("X-HTTP-Method-Override", "DELETE"),
        server.request(PAGE).header("Range", "bytes=0-1"),
        server.request(PAGE).form("a=b").method("GET"),
    ];
    for request in &unusual {
        assert_eq!(status(&request.send()), "");
    }
    let page = fill(&server.request(PAGE));
    for request in &unusual {
        let response = request.send();
        assert!(status(&response).starts_with("kraal; fwd=bypass") && response.body != page);
        assert_eq!(server.get(PAGE).body, page);
    }
}

#[test]
fn an_ignored_cookie_is_kept_from_php_and_any_other_bypasses() {
    let server = classic("page_cache_ignore_cookies = ['_ga*']");
    let request = |cookie| server.request("/cached.php?show=HTTP_COOKIE").header("Cookie", cookie);
    let page = fill(&request("_ga_1=ada"));
    assert!(page.ends_with(b" "));
    assert_eq!(request("_ga=bob").send().body, page);
    assert!(request("_ga=bob; id=2").send().text().ends_with(" _ga=bob; id=2"));
    assert!(request("_ga=bob").form("").send().text().ends_with(" _ga=bob"));
}

#[test]
fn tenants_urls_and_forwarding_headers_each_have_their_own_pages() {
    let server = Server::of(&[Tenant::classic(), Tenant::site("other")]);
    let mut requests =
        Vec::from(["classic", "other", "classic:81", "CLASSIC"].map(|host| server.request_to(host, PAGE)));
    requests.extend(["/cached.php?a", "/cached.php?%61", "/cached.php/"].map(|target| server.request(target)));
    for name in ["X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Prefix", "X-Original-URL", "Origin"] {
        requests.push(server.request(PAGE).header(name, "planted"));
    }
    requests.push(server.request(PAGE).header("Forwarded", "for=192.0.2.1;host=planted"));
    let pages = Vec::from_iter(requests.iter().map(fill));
    assert_eq!(Vec::from_iter(requests.iter().map(|request| request.send().body)), pages);
    let proxied = server.request(PAGE).header("X-Forwarded-For", "192.0.2.1").header("Forwarded", "for=192.0.2.1");
    assert_eq!(proxied.send().body, pages[0]);
}

#[test]
fn vary_selects_among_pages() {
    let server = classic("");
    let plain = server.request(PAGE).header("X-Headers", "Cache-Control: s-maxage=600|Vary: Accept-Language");
    let requests = ["en", "af", ""].map(|language| plain.clone().header("Accept-Language", language));
    let pages = requests.each_ref().map(fill);
    fill(&plain);
    assert_eq!(requests.map(|request| request.send().body), pages);
}

#[test]
fn a_hit_is_compressed_conditional_counted_and_logged() {
    let server = classic_with("", &[METRICS[0], ("ACCESS_LOG", "all"), ("RUST_LOG", "kraal=debug,access_log=info")]);
    let date = "Thu, 01 Jan 2026 00:00:00 GMT";
    let headers = format!("Cache-Control: public, max-age=600|ETag: \"a\"|Age: 100|Last-Modified: {date}");
    let request = || server.request("/cached.php?pad=20000").header("X-Headers", &headers);
    let page = fill(&request());

    let packed = request().header("Accept-Encoding", "gzip").send();
    let mut unpacked = Vec::new();
    flate2::read::GzDecoder::new(&packed.body[..]).read_to_end(&mut unpacked).unwrap();
    assert_eq!((status(&packed), packed.header("vary"), &unpacked), (HIT, Some("Accept-Encoding"), &page));
    assert!((100..600).contains(&packed.header("age").unwrap().parse::<u32>().unwrap()));
    let head = request().method("HEAD").send();
    assert_eq!((status(&head), head.header("content-length")), (HIT, Some(&*page.len().to_string())));
    let conditions =
        [("If-None-Match", "W/\"a\"", 304), ("If-None-Match", "\"b\"", 200), ("If-Modified-Since", date, 304)];
    for (name, value, expected) in conditions {
        let response = request().header(name, value).send();
        assert_eq!((response.status, status(&response)), (expected, HIT), "{name}");
    }

    let metric = |selector| metrics::current(&server, selector).unwrap();
    assert_eq!(metric(r#"kraal_page_cache_requests_total result="hit""#), 6.0);
    assert_eq!((metric("kraal_page_cache_pages"), metric("oxphp_requests_total")), (1.0, 7.0));
    assert_eq!(metric("oxphp_response_bytes_total"), (3 * page.len() + packed.body.len()) as f64);
    server.await_lines(7, "path", PAGE);
}

#[test]
fn a_stale_page_is_served_while_one_request_renews_it_and_an_expired_one_is_not() {
    let server = classic("");
    let brief = server.request("/cached.php?brief").header("X-Headers", "Cache-Control: s-maxage=1");
    let first = brief.send();
    assert_eq!(status(&first), STORED);

    let stale = "Cache-Control: s-maxage=0, stale-while-revalidate=600";
    let old = server.request(PAGE).header("X-Headers", stale).send().text();
    // A renewal that fails leaves the page.
    assert_eq!(server.request(PAGE).header("X-Do", "throw").send().text(), old);
    server.await_line("message", "not finished");
    let holding = server.request(PAGE).header("X-Do", "hold");
    eventually("a renewal", || (holding.send().text() == old).then(|| server.log_lines("message", "holding").pop())?);
    for _ in 0..5 {
        let response = holding.send();
        assert_eq!((status(&response), response.text()), ("kraal; hit; detail=stale", old.clone()));
    }
    server.release_scripts();
    let new = eventually("the new page", || Some(holding.send()).filter(|response| status(response) == HIT));
    assert!(new.text() != old && server.log_lines("message", "holding").len() == 1);

    let next = eventually("the page to expire", || Some(brief.send()).filter(|response| status(response) != HIT));
    assert!(status(&next) == STORED && next.body != first.body);
}
