//! No tenant can reach another's files, sessions, scripts, environment or random state.

use crate::support::{Server, Tenant};
use serde_json::{Value, json};
use std::collections::HashSet;

/// Starts two tenants: `classic`, which tries to get in, and `other`, which has a secret in `data/` and in `/tmp`.
fn neighbours() -> Server {
    let tenants = [Tenant::classic(), Tenant::classic().named("other").with("env.KEY = 'theirs'")];
    let server = Server::with_variables(&tenants, &[("OF_THE_HOST", "theirs")]);
    server.write("other/data/secret", "theirs");
    assert_eq!(server.call_in("other", "file_put_contents", &["/tmp/secret", "theirs"]), 6);
    server
}

#[test]
fn no_path_link_or_rename_leads_to_a_neighbours_file() {
    let server = neighbours();
    let on_the_host = |path: &str| format!("{}/{path}", server.folder.path().display());
    for theirs in [
        "/app/../other/data/secret",
        "/app/data/../../other/data/secret",
        "/tmp/../../other/tmp/secret",
        "/tmp/secret",
        &on_the_host("other/data/secret"),
        &on_the_host("state/tenants/other/tmp/secret"),
    ] {
        for (function, arguments) in [
            ("file_get_contents", &[theirs][..]),
            ("link", &[theirs, "/app/data/got"]),
            ("rename", &[theirs, "/app/data/got"]),
        ] {
            server.assert_refused(function, arguments, "No such file");
        }
    }
    server.assert_refused("rename", &["/app/data", "/tmp/data"], "busy");
    server.assert_refused("file_put_contents", &["/app/../other/data/secret", "mine"], "No such file");
    assert_eq!(server.call_in("other", "file_get_contents", &["/app/data/secret"]), "theirs");
}

#[test]
fn a_link_that_php_makes_serves_no_neighbours_file() {
    let server = neighbours();
    let absolute = format!("{}/other/data/secret", server.folder.path().display());
    for (name, target) in [("a.txt", "../../other/data/secret"), ("b.txt", &absolute), ("c.txt", "../../kraal.toml")] {
        assert_eq!(server.call("symlink", &[target, &format!("/app/data/{name}")]), true);
        assert!(server.path("data").join(name).exists(), "on the host it does lead there");
        assert_eq!(server.get(&format!("/data/{name}")).status, 404);
    }
    assert_eq!(server.get("/%2e%2e/other/data/secret").status, 404);
    assert_eq!(server.request_to("other", "/data/secret").send().text(), "theirs");
}

#[test]
fn a_session_id_of_one_tenant_is_unknown_to_another() {
    let server = neighbours();
    let theirs = server.request_to("other", "/sapi/session.php?name=ada").send();
    let name_in = |host| {
        server.request_to(host, "/sapi/session.php").header("Cookie", theirs.cookie()).send().json()["name"].take()
    };
    assert_eq!([name_in("classic"), name_in("other")], [json!(null), json!("ada")]);
}

#[test]
fn scripts_at_one_path_are_cached_apart() {
    let keys = "workers = '0:1'\nini.opcache = { validate_timestamps = false, file_update_protection = 0 }";
    let server = Server::of(&[Tenant::classic().with(keys), Tenant::classic().named("other").with(keys)]);
    server.write("other/hello.php", "theirs");
    assert_eq!(server.request_to("other", "/hello.php").send().text(), "theirs");
    let is_cached = |host| server.call_in(host, "opcache_is_script_cached", &["/app/hello.php"]);
    assert_eq!([is_cached("other"), is_cached("classic")], [true, false]);
    assert_eq!(server.get("/hello.php").text(), "hello");
}

#[test]
fn the_environment_is_the_tenants_own() {
    let server = neighbours();
    assert_eq!(server.call_in("other", "getenv", &[]), json!({ "KEY": "theirs" }));
    assert_eq!(server.call("getenv", &[]), json!([]));
    server.assert_refused("file_get_contents", &["/proc/self/environ"], "No such file");
}

#[test]
fn copies_of_the_base_image_share_no_random_seed() {
    let names = ["a", "b", "c", "d"];
    let server = Server::of(&names.map(|name| Tenant::classic().named(name)));
    let drawn = names.map(|host| server.request_to(host, "/sapi/random.php").send().json());
    let drawn: Vec<&Value> = drawn.iter().flat_map(|values| values.as_array().unwrap()).collect();
    assert_eq!((drawn.len(), drawn.iter().collect::<HashSet<_>>().len()), (32, 32));
    assert_eq!(server.await_lines(4, "image", "base").len(), 4);
}
