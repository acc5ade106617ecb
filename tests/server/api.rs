//! Tenants through the API. Every call is also checked against the OpenAPI description.

use crate::support::api::{API_KEYS, Api, TOKEN, request};
use crate::support::{Request, Server, Tenant, folder_with, kraal_in, wait_until};
use serde_json::{Value, json};
use std::fs;

/// A server whose tenant `classic` is declared by hand, with folders for three more.
fn server_with(keys: &str) -> Server {
    let server = Server::with_preamble(&format!("{keys}\n[server]\n{API_KEYS}"), &[Tenant::classic()], &[]);
    for name in ["shop", "blog", "wiki"] {
        server.write(&format!("{name}/index.html"), name);
        server.write(&format!("{name}/evaluate.php"), &server.read("classic/evaluate.php"));
    }
    server
}

fn site(name: &str) -> Option<Value> {
    Some(json!({ "hosts": [name], "dir": name }))
}

fn status_of(server: &Server, host: &str) -> u16 {
    server.request_to(host, "/index.html").send().status
}

fn stored(server: &Server) -> Vec<String> {
    let names = fs::read_dir(server.folder.path().join("tenants.d")).unwrap();
    let mut names = Vec::from_iter(names.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// A reload finds the running tenants to be exactly what the files declare.
#[track_caller]
fn assert_as_declared(api: &Api) {
    let nothing = json!({ "added": 0, "changed": 0, "removed": 0, "held": [], "needs_restart": false });
    assert_eq!(api.expect(200, "POST", "/reload", None), nothing);
}

#[track_caller]
fn assert_has(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "`{text}` is not in {value:#}");
}

#[test]
fn a_tenant_is_added_changed_suspended_resumed_and_removed() {
    let server = server_with("defaults.env.PLAN = 'small'");
    let api = Api::of(&server);
    let environment = || server.evaluate_in("shop", "return [getenv('PLAN'), getenv('A'), ini_get('date.timezone')];");
    let keys =
        json!({ "hosts": ["shop", "*.shop"], "dir": "shop", "env": { "A": "\"\n[x]" }, "limits": { "cpu": 0.5 } });
    let added = api.expect(201, "POST", "/tenants", Some(json!({ "name": "shop", "declaration": keys })));
    assert_eq!((&added["declaration"], &added["state"], &added["managed"]), (&keys, &json!("enabled"), &json!(true)));
    assert_eq!(server.request_to("www.shop", "/").send().text(), "shop");
    assert_eq!(environment(), json!(["small", "\"\n[x]", "UTC"]));
    api.expect(409, "POST", "/tenants", Some(json!({ "name": "shop", "declaration": site("blog") })));
    assert_as_declared(&api);

    let patch =
        json!({ "hosts": ["shop"], "env": { "A": null, "PLAN": "large" }, "ini": { "date.timezone": "Asia/Tokyo" } });
    api.expect(200, "PATCH", "/tenants/shop", Some(patch));
    assert_eq!(environment(), json!(["large", false, "Asia/Tokyo"]));
    assert_eq!(status_of(&server, "www.shop"), 404);
    assert_eq!(api.expect(200, "GET", "/tenants/shop", None)["declaration"]["limits"], json!({ "cpu": 0.5 }));
    assert_as_declared(&api);

    assert_eq!(api.expect(200, "POST", "/tenants/shop/suspend", None)["state"], "suspended");
    assert_eq!(status_of(&server, "shop"), 503);
    assert_as_declared(&api);
    assert_eq!(api.expect(200, "POST", "/tenants/shop/resume", None)["state"], "enabled");
    api.expect(200, "POST", "/tenants/shop/restart", None);
    api.expect(200, "PUT", "/tenants/shop", site("shop"));
    assert_eq!(environment(), json!(["small", false, "UTC"]));
    assert_eq!(api.expect(200, "GET", "/status", None)["all_tenants"], 2);

    api.expect(201, "PUT", "/tenants/blog", site("blog"));
    let page = api.expect(200, "GET", "/tenants?limit=2", None);
    assert_eq!(
        [&page["tenants"][0]["name"], &page["tenants"][1]["name"], &page["next"]],
        ["blog", "classic", "classic"]
    );
    let page = api.expect(200, "GET", "/tenants?limit=1&after=classic", None);
    assert_eq!([&page["tenants"][0]["name"], &page["next"]], [&json!("shop"), &Value::Null]);

    api.expect(200, "DELETE", "/tenants/shop", None);
    assert_eq!((status_of(&server, "shop"), stored(&server)), (404, vec!["blog.toml".to_owned()]));
    for (method, action) in [("GET", ""), ("DELETE", ""), ("POST", "/suspend"), ("POST", "/restart")] {
        api.expect(404, method, &format!("/tenants/shop{action}"), None);
    }
    assert_as_declared(&api);
    assert_eq!(server.await_lines(7, "event", "tenant_edited").len(), 7);
}

#[test]
fn a_change_is_refused_with_all_its_problems_and_changes_nothing() {
    let server = server_with("");
    let api = Api::of(&server);
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    let before = server.read("tenants.d/shop.toml");
    let outside = folder_with(&[]);
    let keys = json!({
        "hosts": ["shop", "CLASSIC."],
        "dir": "classic/data",
        "limits": { "memory": "lots" },
        "writeable": ["."],
        "mounts": [{ "host": outside.path(), "guest": "/outside" }],
    });
    for (method, name) in [("PATCH", "shop"), ("PUT", "shop"), ("PUT", "blog")] {
        let refusal = api.expect(422, method, &format!("/tenants/{name}"), Some(keys.clone()));
        let problems = refusal["problems"].as_array().unwrap();
        for (key, text) in [
            ("hosts", "`classic` has the host `classic` too"),
            ("dir", "`classic` writes to"),
            ("limits.memory", "cannot use `lots`"),
            ("writeable", "the nearest known one is `writable`"),
            ("mounts.0", "outside what the server could open"),
        ] {
            let is_it = |problem: &Value| problem["key"] == key && problem["message"].as_str().unwrap().contains(text);
            assert!(problems.iter().any(is_it), "{key}: {refusal:#}");
        }
    }
    for (keys, text) in [
        (json!({ "dir": "missing" }), "cannot mount"),
        (json!({ "dir": "shop", "writable": ["."] }), "which overlaps"),
        (json!({ "dir": "tenants.d" }), "the server's own"),
        (json!({ "dir": "." , "writable": ["tenants.d"] }), "could change the server's folder"),
        (json!({ "dir": "blog", "env": { "A": { "file": "missing" } } }), "cannot read the secret"),
        (json!({ "dir": "blog", "warmup": [null] }), "null"),
    ] {
        let mut keys = keys;
        keys["hosts"] = json!(["blog"]);
        assert_has(&api.expect(422, "PUT", "/tenants/blog", Some(keys))["problems"], text);
    }
    assert_eq!((stored(&server), server.read("tenants.d/shop.toml")), (vec!["shop.toml".to_owned()], before));
    assert_eq!([status_of(&server, "shop"), status_of(&server, "blog")], [200, 404]);
    // Nothing of the refused changes stands in the way of a good one.
    api.expect(201, "PUT", "/tenants/blog", site("blog"));
    assert_as_declared(&api);
}

#[test]
fn malformed_requests_and_names_are_refused() {
    let server = server_with("");
    let api = Api::of(&server);
    for name in ["../kraal", "..", ".staged", "a/b", "/tmp/a", "a\0", "shop~2", "a\nb", "", "*", "é", &"a".repeat(129)]
    {
        let refusal = api.expect(422, "POST", "/tenants", Some(json!({ "name": name, "declaration": site("shop") })));
        assert_has(&refusal, "cannot use");
    }
    api.expect(422, "PUT", "/tenants/..%2Fkraal", site("shop"));
    api.expect(404, "DELETE", "/tenants/..%2Fkraal", None);
    api.expect(400, "PUT", "/tenants/shop", Some(json!([])));
    api.expect(400, "PATCH", "/tenants/shop", None);
    api.expect(400, "POST", "/tenants", site("shop"));
    api.expect(400, "GET", "/tenants?limit=0", None);
    let address = server.listener("internal_address");
    let put = |body: Vec<u8>| request(address, "", "/tenants/shop", None).post("text/plain", body).method("PUT").send();
    assert_eq!(put("{".into()).status, 400);
    assert_eq!(put(vec![b' '; (4 << 20) + 1]).status, 413);
    let nested =
        (0..120).fold(json!(1), |inner, level| if level % 2 == 0 { json!([inner]) } else { json!({ "a": inner }) });
    assert_eq!(put(json!({ "env": nested }).to_string().into()).status, 422);
    assert_eq!(request(address, "GET", "/tenant", None).send().status, 404);
    let response = request(address, "DELETE", "/tenants", None).send();
    assert_eq!((response.status, response.header("allow")), (405, Some("GET, POST")));
    assert!(stored(&server).is_empty() && server.read("kraal.toml").contains("[tenants.classic]"));
    assert_eq!(put(format!("\u{feff}{}\r\n", json!(site("shop"))).into()).status, 201);
}

#[test]
fn the_api_is_closed_by_default_and_needs_the_token() {
    let server = Server::with_preamble("[server]\ninternal_addr = '127.0.0.1:0'", &[Tenant::classic()], &[]);
    let address = server.listener("internal_address");
    let status = |authorization: Option<&str>| {
        let request = Request::new(address, "localhost", "/api/v1/tenants");
        authorization.iter().fold(request, |request, value| request.header("Authorization", value)).send().status
    };
    let good = format!("Bearer {TOKEN}");
    assert_eq!([None, Some("Bearer "), Some(&good)].map(status), [403; 3]);

    server.write("token", &format!("\u{feff}{TOKEN}\r\n"));
    server.edit_manifest(|text| text.replace("[server]", "[server]\napi_token = { file = 'token' }"));
    assert!(server.kraal(&["reload"]).0);
    for wrong in [
        None,
        Some(TOKEN),
        Some("Bearer "),
        Some(&good[..20]),
        Some(&format!("{good}a")),
        Some(&format!("Basic {TOKEN}")),
    ] {
        assert_eq!(status(wrong), 401, "{wrong:?}");
    }
    assert_eq!([Some(&*good), Some(&good.to_lowercase())].map(status), [200; 2]);
    assert_eq!(request(server.address, "GET", "/tenants", None).send().status, 404);
    assert_has(&Api::of(&server).expect(409, "PUT", "/tenants/shop", site("shop")), "set `tenants_dir`");

    server.write("token", "the-token-after-its-rotation");
    assert!(server.kraal(&["reload"]).0);
    assert_eq!([Some(&*good), Some("Bearer the-token-after-its-rotation")].map(status), [401, 200]);
    server.write("token", "short");
    let (succeeded, report) = server.kraal(&["reload"]);
    assert!(!succeeded && report.contains("the API is closed: write 16 or more"), "{report}");
    assert_eq!([Some("Bearer short"), Some("Bearer the-token-after-its-rotation")].map(status), [403; 2]);

    let preamble = format!("[server]\n{API_KEYS}\ninternal_allow_ips = ['127.0.0.2']");
    let server = Server::with_preamble(&preamble, &[Tenant::classic()], &[]);
    assert_eq!(request(server.listener("internal_address"), "GET", "/tenants", None).send().status, 403);
}

#[test]
fn no_tenant_reaches_the_api_or_reads_its_token_or_its_files() {
    let server = server_with("");
    server.write("token", TOKEN);
    server.edit_manifest(|text| {
        text.replace(&format!("'{TOKEN}'"), "{ file = 'token' }").replace("writable = ['data']", "")
    });
    assert!(server.kraal(&["reload"]).0);
    let api = Api::of(&server);
    let address = server.listener("internal_address");
    let mut keys = json!({
        "hosts": ["shop"],
        "dir": "shop",
        "mounts": [{ "host": ".", "guest": "/all" }],
        "allow_outbound": [address.to_string(), server.address.to_string()],
    });
    api.expect(201, "PUT", "/tenants/shop", Some(keys.clone()));
    api.expect(201, "PUT", "/tenants/blog", site("blog"));
    let code = format!(
        "return array_map(fn ($to) => (bool) @stream_socket_client($to), ['{address}', '{}']);",
        server.address
    );
    assert_eq!(server.evaluate_in("shop", &code), json!([false, true]));
    let code = "return array_map('file_exists', ['/all/token', '/all/tenants.d/blog.toml', '/all/blog/index.html']);";
    assert_eq!(server.evaluate_in("shop", code), json!([false, false, true]));

    let folder = server.folder.path();
    std::os::unix::fs::symlink("state/control.sock", folder.join("link.sock")).unwrap();
    for socket in ["state/control.sock", "link.sock", "state/tenants/shop/tmp/link.sock"] {
        keys["allow_outbound"] = json!([format!("unix:{}", folder.join(socket).display())]);
        assert_has(&api.expect(422, "PUT", "/tenants/shop", Some(keys.clone())), "the server's control socket");
    }
    assert_as_declared(&api);
}

#[test]
fn the_operators_own_text_is_never_lost() {
    let server = server_with("include = ['tenants.d/*.toml']");
    let api = Api::of(&server);
    let by_hand = "# Ask before you move this one.\n[tenants.blog]\nhosts = ['blog']\ndir = 'blog'\n";
    server.write("tenants.d/blog.toml", by_hand);
    assert_has(&api.expect(409, "PUT", "/tenants/blog", site("blog")), "by hand");
    assert_eq!(api.expect(200, "POST", "/reload", None)["added"], 1);
    for (name, place) in [("classic", "kraal.toml:"), ("blog", "tenants.d/blog.toml:2")] {
        let path = format!("/tenants/{name}");
        let tenant = api.expect(200, "GET", &path, None);
        assert!(tenant["managed"] == false && tenant.get("declaration").is_none());
        assert_has(&tenant["declared_at"], place);
        assert_has(&api.expect(409, "PUT", &path, site(name)), place);
        api.expect(409, "POST", &format!("{path}/suspend"), None);
        api.expect(409, "DELETE", &path, None);
    }
    assert_eq!(server.read("tenants.d/blog.toml"), by_hand);

    // An edit of the API's own file is kept by the next change, but a second tenant makes the file the operator's.
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    let append = |text: &str| server.write("tenants.d/shop.toml", &(server.read("tenants.d/shop.toml") + text));
    append("env.BY = 'hand'\r\n");
    api.expect(200, "PATCH", "/tenants/shop", Some(json!({ "workers": 2 })));
    assert_eq!(server.evaluate_in("shop", "return getenv('BY');"), "hand");
    append("[tenants.wiki]\nhosts = ['wiki']\ndir = 'wiki'\n");
    api.expect(409, "DELETE", "/tenants/shop", None);
    server.edit_manifest(|text| text + "typo = 1");
    assert_has(&api.expect(422, "POST", "/reload", None)["problems"], "unknown key `typo`");
}

#[test]
fn a_patch_changes_a_directive_however_its_name_was_written() {
    let server = server_with("");
    let api = Api::of(&server);
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    server.write("tenants.d/shop.toml", &(server.read("tenants.d/shop.toml") + "ini.date.timezone = 'Asia/Dubai'"));
    for (ini, zone) in [
        (json!({ "date.timezone": "Asia/Tokyo" }), "Asia/Tokyo"),
        (json!({ "date": { "timezone": "Asia/Seoul" } }), "Asia/Seoul"),
        (json!({ "date.timezone": null }), "UTC"),
    ] {
        api.expect(200, "PATCH", "/tenants/shop", Some(json!({ "ini": ini })));
        assert_eq!(server.evaluate_in("shop", "return ini_get('date.timezone');"), zone);
    }
}

#[test]
fn a_new_site_under_an_old_name_gets_none_of_its_state_even_after_a_restart() {
    let mut server = server_with("");
    let api = Api::of(&server);
    let read = |server: &Server, host| server.evaluate_in(host, "return @file_get_contents('/tmp/note');");
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    server.evaluate_in("shop", "return file_put_contents('/tmp/note', 'first');");
    api.expect(200, "DELETE", "/tenants/shop", None);
    let second = api.expect(201, "PUT", "/tenants/shop", Some(json!({ "hosts": ["blog"], "dir": "shop" })));
    assert!(second["state_dir"].as_str().unwrap().ends_with("/state/tenants/shop~2"));
    assert_eq!(read(&server, "blog"), false);
    server.evaluate_in("blog", "return file_put_contents('/tmp/note', 'second');");

    server.restart_process();
    assert_eq!(read(&server, "blog"), "second");
    let api = Api::of(&server);
    api.expect(200, "PUT", "/tenants/shop", site("shop"));
    assert_eq!(read(&server, "shop"), "first");
    assert_as_declared(&api);
}

#[test]
fn a_secret_is_hidden_at_once_from_other_tenants_that_mount_it() {
    let server = server_with("");
    let api = Api::of(&server);
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    server.write("shop/key", "secret");
    let can_read = || server.evaluate_in("shop", "return file_exists('/app/key');") == true;
    assert!(can_read());
    let keys = json!({ "hosts": ["blog"], "dir": "blog", "env": { "KEY": { "file": "shop/key" } } });
    api.expect(201, "PUT", "/tenants/blog", Some(keys));
    assert!(!can_read());
    assert_as_declared(&api);
    api.expect(200, "DELETE", "/tenants/blog", None);
    assert!(can_read());
    assert_as_declared(&api);
}

#[test]
fn suspending_ends_requests_even_if_the_declaration_no_longer_checks() {
    let server = server_with("");
    let api = Api::of(&server);
    server.write("key", "secret");
    let keys = json!({ "hosts": ["shop"], "dir": "shop", "env": { "KEY": { "file": "key" } } });
    api.expect(201, "PUT", "/tenants/shop", Some(keys));
    let code = "touch('/tmp/started'); sleep(100);";
    let mut running = server.request_to("shop", "/evaluate.php").post("text/plain", code).begin();
    wait_until("the request to start", || server.folder.path().join("state/tenants/shop/tmp/started").exists());
    fs::remove_file(server.folder.path().join("key")).unwrap();
    assert_has(&api.expect(200, "POST", "/tenants/shop/suspend", None)["warnings"], "cannot read the secret");
    assert!(matches!(running.response().status, 500..=503));
    assert_has(&api.expect(422, "POST", "/tenants/shop/resume", None), "cannot read the secret");
    assert_eq!(status_of(&server, "shop"), 503);
}

#[test]
fn removing_one_of_two_conflicting_tenants_lets_the_other_be_served() {
    let mut server = server_with("");
    Api::of(&server).expect(201, "PUT", "/tenants/shop", site("shop"));
    server.write("tenants.d/twin.toml", "[tenants.twin]\nhosts = ['shop']\ndir = 'blog'");
    server.restart_process();
    let api = Api::of(&server);
    assert_eq!(api.expect(200, "GET", "/tenants/shop", None)["state"], "invalid");
    assert_has(&api.expect(422, "PUT", "/tenants/shop", site("shop")), "`twin` has the host");
    api.expect(200, "DELETE", "/tenants/shop", None);
    assert_eq!(server.request_to("shop", "/").send().text(), "blog");
    assert_as_declared(&api);
}

#[test]
fn mending_an_invalid_tenant_leaves_the_others_alone() {
    let mut server = server_with("");
    for name in ["shop", "blog"] {
        server.write(&format!("{name}.key"), "first");
        let keys = json!({ "hosts": [name], "dir": name, "env": { "KEY": { "file": format!("{name}.key") } } });
        Api::of(&server).expect(201, "PUT", &format!("/tenants/{name}"), Some(keys));
    }
    fs::remove_file(server.folder.path().join("shop.key")).unwrap();
    server.restart_process();
    assert_eq!(status_of(&server, "shop"), 503);
    server.write("blog.key", "second");
    Api::of(&server).expect(200, "PUT", "/tenants/shop", site("shop"));
    assert_eq!(status_of(&server, "shop"), 200);
    assert_eq!(server.evaluate_in("blog", "return getenv('KEY');"), "first");
}

#[test]
fn a_change_that_cannot_be_written_is_not_made() {
    let server = server_with("");
    let api = Api::of(&server);
    api.expect(201, "PUT", "/tenants/shop", site("shop"));
    // The file that a change is written to first cannot be made.
    server.write("tenants.d/.staged/", "");
    assert_has(&api.expect(500, "PUT", "/tenants/shop", site("blog")), "nothing is changed");
    api.expect(500, "PUT", "/tenants/wiki", site("wiki"));
    assert_eq!(["shop", "blog", "wiki"].map(|host| status_of(&server, host)), [200, 404, 404]);
    assert_as_declared(&api);
}

#[test]
fn declarations_are_not_stored_among_the_servers_state() {
    for place in ["state", "state/tenants", "state/images"] {
        let folder = folder_with(&[("kraal.toml", &format!("server.tenants_dir = '{place}'"))]);
        let (succeeded, output) = kraal_in(folder.path(), &["config", "--check", "kraal.toml"]);
        assert!(!succeeded && output.contains("name a folder of its own"), "{output}");
    }
}

#[test]
fn the_command_prints_the_description_that_is_served_with_the_manifests_keys() {
    let server = server_with("");
    let printed = |option| kraal_in(server.folder.path(), &["config", option]).1.parse::<Value>().unwrap();
    let description = Api::of(&server).expect(200, "GET", "/openapi.json", None);
    assert_eq!(description, printed("--openapi"));
    let keys = &description["components"]["schemas"]["Declaration"]["properties"];
    assert!(keys.get("hosts").is_some() && *keys == printed("--schema")["$defs"]["tenant"]["properties"]);
}
