//! A site's rules hold for a hit as they do for a miss.

use super::{HIT, PAGE, classic, classic_with, fill, status};
use crate::support::{Request, wait_until};

/// Fills the cache, and has the page's authorization remembered, so that the next request could skip it.
#[track_caller]
fn warm(request: &Request) -> Vec<u8> {
    let page = fill(request);
    assert_eq!(status(&request.send()), HIT);
    page
}

#[test]
fn a_page_behind_a_password_is_never_stored() {
    let server = classic("page_cache = true\nbasic_auth = { users = { ada = 'pw' } }");
    let with_password = server.request(PAGE).header("Authorization", "Basic YWRhOnB3");
    assert_ne!(with_password.send().text(), with_password.send().text());
    assert_eq!(server.get(PAGE).status, 401);
}

#[test]
fn htaccess_refuses_and_rewrites_each_visitor_of_a_cached_page() {
    let server = classic_with("page_cache_ignore_cookies = ['_ga']", &[("TRUSTED_PROXIES", "127.0.0.1")]);
    let rules = "RewriteEngine On
        RewriteCond %{HTTP_USER_AGENT} crawler [OR]\nRewriteCond %{HTTP_COOKIE} _ga=banned\nRewriteRule ^ - [F]
        RewriteCond %{HTTP_USER_AGENT} phone\nRewriteRule ^page$ cached.php?show=QUERY_STRING&phone [L]
        RewriteRule ^page$ cached.php [L]
        SetEnvIf X-Team (.+) TEAM=$1
        Header set X-Seen %{TEAM}e env=TEAM
        <If \"%{QUERY_STRING} == 'inside'\">\nRequire ip 192.0.2.1\n</If>
        <If \"%{QUERY_STRING} == 'private'\">\nHeader set Cache-Control private\n</If>
        <If \"%{QUERY_STRING} =~ /HTTP_X_ROLE/\">\nRequestHeader set X-Role staff env=TEAM\n</If>";
    server.write("classic/.htaccess", rules);
    wait_until("the rules", || server.request("/hello.php").header("User-Agent", "crawler").send().status == 403);

    let page = warm(&server.request("/page"));
    assert_eq!(server.request("/page").header("User-Agent", "crawler").send().status, 403);
    assert_eq!(server.request("/page").header("Cookie", "_ga=banned").send().status, 403);
    assert!(warm(&server.request("/page").header("User-Agent", "phone")).ends_with(b"phone"));
    assert_eq!(server.request("/page").header("User-Agent", "desk").send().body, page);

    let from = |address| server.request("/cached.php?inside").header("X-Forwarded-For", address);
    warm(&from("192.0.2.1"));
    assert_eq!(from("192.0.2.2").send().status, 403);

    for (target, shown) in [("/cached.php?show=TEAM", " red"), ("/cached.php?show=HTTP_X_ROLE", " staff")] {
        let red = server.request(target).header("X-Team", "red");
        assert!(warm(&red).ends_with(shown.as_bytes()));
        assert!(warm(&server.request(target)).ends_with(b" "));
        assert_eq!((red.send().header("x-seen"), server.get(target).header("x-seen")), (Some("red"), None));
    }
    assert_eq!(status(&server.get("/cached.php?private")), "kraal; fwd=miss; detail=cache-control");
}

#[test]
fn a_new_rule_covers_a_page_that_is_cached() {
    let server = classic("allow_php_in_writable = true");
    server.write("classic/data/page.php", "<?php require '../cached.php';");
    warm(&server.request("/data/page.php"));
    server.evaluate("return file_put_contents('data/.htaccess', 'Require all denied');");
    assert_eq!(server.get("/data/page.php").status, 403, "the site's own change shows at once");

    warm(&server.request(PAGE));
    server.write("classic/.oxphpdeny", "/cached.php\n");
    wait_until("another process's change to show", || server.get(PAGE).status == 404);
}
