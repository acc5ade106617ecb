//! A tenant's `redirects`, `rewrites` and `basic_auth`.

use super::{assert_headers, assert_statuses, classic, write_file};
use crate::support::process::output_of;
use crate::support::tls::curl;
use crate::support::{Server, Tenant};
use serde_json::json;

#[test]
fn the_first_matching_redirect_wins() {
    let server = classic(
        "redirects = [
            { host = 'other', from = '.*', to = '/never' },
            { from = '/old/(.*)', to = '/new/$1' },
            { from = '/strip(/.*)', to = '$1?', status = 307 },
            { host = 'classic', from = '/(old.*)', to = 'https://shop.example/$1' },
        ]",
    );
    for (path, status, location) in [
        ("/old/a%20b?c=d", 301, "/new/a%20b?c=d"),
        ("/old/%0D%3F", 301, "/new/%0D%3F"),
        ("/strip//%5Celsewhere.example?a", 307, "/%5Celsewhere.example"),
        ("/older", 301, "https://shop.example/older"),
    ] {
        let response = server.get(path);
        assert_eq!((response.status, response.header("location")), (status, Some(location)));
    }
    assert_statuses(&server, 200, &["/hello.php"]);
}

#[test]
fn a_rewrite_changes_what_is_routed_and_not_the_request_uri() {
    let server = classic(
        "deny = ['hello.php']
        rewrites = [{ from = '/item/(.*)', to = '/sapi/describe.php?n=$1' }, { from = '/hi', to = '/hello.php' },
                    { from = '/.*[.]txt', to = '/default.txt', if_missing = true }]",
    );
    let seen = server.get("/item/a%26b?c=d").json();
    assert_eq!(
        (&seen["get"], &seen["server"]["REQUEST_URI"]),
        (&json!({"n": "a&b", "c": "d"}), &json!("/item/a%26b?c=d"))
    );
    for name in ["own.txt", "default.txt"] {
        write_file(&server, name, name);
    }
    assert_eq!(["/own.txt", "/other.txt"].map(|path| server.get(path).text()), ["own.txt", "default.txt"]);
    assert_statuses(&server, 404, &["/hi"]);
}

fn as_user(server: &Server, login: &str, path: &str) -> String {
    output_of(curl(server.address, &format!("http://classic{path}")).args(["--user", login]))
}

#[test]
fn basic_auth_takes_passwords_and_bcrypt_hashes() {
    let hash = output_of(
        std::process::Command::new("php").args(["-r", "echo password_hash('two', PASSWORD_BCRYPT, ['cost' => 4]);"]),
    );
    let keys = "basic_auth = { realm = 'Staff', users = { ada = 'one', bob = { from_env = 'HASH' } } }";
    let server = Server::with_variables(&[Tenant::classic().with(keys)], &[("HASH", &hash)]);
    assert_headers(&server.get("/hello.php"), &[("www-authenticate", "Basic realm=\"Staff\", charset=\"UTF-8\"")]);
    for login in ["ada:one", "bob:two", "bob:two"] {
        assert_eq!(as_user(&server, login, "/hello.php"), "hello");
    }
    for login in ["ada:two", "ada:", "bob:one", "eve:one", &format!("bob:{hash}")] {
        assert_eq!(as_user(&server, login, "/hello.php"), "401 Unauthorized");
    }
}

#[test]
fn no_cdn_may_share_a_page_that_took_a_password() {
    let server = classic("basic_auth.users.ada = 'one'");
    for (own, name, sent) in [
        ("Cache-Control: Public, max-age=60", "cache-control", "private, max-age=60"),
        ("Cache-Control: s-maxage=60", "cache-control", "private"),
        ("Cache-Control: must-revalidate", "cache-control", "private, must-revalidate"),
        ("Expires: Fri, 01 Jan 2100 00:00:00 GMT", "cache-control", "private"),
        ("CDN-Cache-Control: max-age=60", "cdn-cache-control", "private, max-age=60"),
    ] {
        let request = server.request("/cached.php").header("Authorization", "Basic YWRhOm9uZQ==");
        assert_headers(&request.header("X-Headers", own).send(), &[(name, sent)]);
    }
}

#[test]
fn basic_auth_guards_its_paths_however_they_are_reached() {
    let server = classic(
        "basic_auth = { paths = ['/sapi'], users.ada = 'one' }\nrewrites = [{ from = '/in', to = '/sapi/headers.php' }]",
    );
    write_file(&server, "sapi/a.txt", "a");
    std::os::unix::fs::symlink("sapi/a.txt", server.path("link.txt")).unwrap();
    std::os::unix::fs::symlink("sapi/a.txt", server.path("link.css")).unwrap();
    let response = server.request("/link.css").header("Authorization", "Basic YWRhOm9uZQ==").send();
    assert_eq!((response.outcome(), response.header("cache-control")), ((200, "a"), Some("private, max-age=2592000")));
    assert_statuses(&server, 401, &["/link.txt", "/link.css"]);
    assert_statuses(
        &server,
        401,
        &["/sapi", "/sapi/a.txt", "//%73api/headers.php", "/SAPI/a", "/in", "/hello.php/sapi/a"],
    );
    assert_statuses(&server, 200, &["/hello.php"]);
}

#[test]
fn path_info_cannot_bypass_the_rules_on_a_front_controllers_routes() {
    let server = classic(
        "entry = 'sapi/describe.php'\ndeny = ['/internal']\nbasic_auth = { paths = ['/admin'], users.ada = 'one' }",
    );
    assert_statuses(&server, 404, &["/sapi/describe.php/internal", "/sapi/describe.phpinternal/a"]);
    assert_statuses(&server, 401, &["/sapi/describe.phpadmin"]);
    assert_eq!(server.get("//a/admin").json()["server"]["REQUEST_URI"], "/a/admin");
}
