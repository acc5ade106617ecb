//! `kraal tenant`, and `--json`.

use crate::support::{Server, Tenant};
use serde_json::{Value, json};

/// The commands need no token, and no internal listener.
fn server() -> Server {
    let server = Server::with_preamble("server.tenants_dir = 'state/tenants.d'", &[Tenant::classic()], &[]);
    server.write("shop/index.php", "<?php echo getenv('PIN'), ' ', ini_get('date.timezone');");
    server
}

fn run(server: &Server, command: &str) -> (bool, String) {
    server.kraal(&Vec::from_iter(command.split(' ')))
}

#[track_caller]
fn json_of(server: &Server, command: &str, succeeds: bool) -> Value {
    let (succeeded, output) = run(server, command);
    assert_eq!(succeeded, succeeds, "{output}");
    output.parse().unwrap_or_else(|_| panic!("not JSON: {output}"))
}

#[test]
fn the_commands_take_a_tenant_through_its_life() {
    let server = server();
    let says = |command: &str, text: &str| assert_eq!(run(&server, command), (true, format!("{text}\n")));
    let page = || server.request_to("www.shop", "/").send();
    says("tenant add shop hosts=shop,www.shop dir=shop env.PIN=007", "added shop");
    assert_eq!(page().text(), "007 UTC");
    says("tenant set shop ini.date.timezone=Asia/Tokyo --unset env.PIN -m kraal.toml", "changed shop");
    assert_eq!(page().text(), " Asia/Tokyo");
    says("tenant suspend shop", "suspended shop");
    assert_eq!(page().status, 503);
    let table = "Tenant   State      Declared      Hosts\n\
                 classic  enabled    kraal.toml:2  classic\n\
                 shop     suspended  by the API    shop, www.shop";
    says("tenant list", table);
    says("tenant resume shop", "resumed shop");
    assert_eq!(page().status, 200);

    let (succeeded, output) = run(&server, "tenant set shop limits.memory=lots hosts=classic");
    assert!(
        !succeeded && output.contains("\n  limits.memory: cannot use") && output.contains("\n  hosts: "),
        "{output}"
    );
    let (succeeded, output) = run(&server, "tenant set shop ini.memory_limt=1G");
    assert!(succeeded && output.contains("\n  ! ini.memory_limt: "), "{output}");
    let (succeeded, output) = run(&server, "tenant remove ../shop");
    assert!(!succeeded && output.contains("the server has no tenant `../shop`"), "{output}");
    says("tenant remove shop", "removed shop");
    assert_eq!(page().status, 404);
}

#[test]
fn commands_print_json_whether_they_succeed_or_fail() {
    let mut server = server();
    assert_eq!(json_of(&server, "tenant add shop hosts=shop dir=shop --json", true)["hosts"], json!(["shop"]));
    assert_eq!(json_of(&server, "tenant --json list", true)["tenants"][1]["name"], "shop");
    assert_eq!(json_of(&server, "tenant set shop workers=many --json", false)["problems"][0]["key"], "workers");
    assert_eq!(json_of(&server, "status --json", true)["all_tenants"], 2);
    assert_eq!(json_of(&server, "restart shop --json", true), json!({ "name": "shop" }));
    assert_eq!(json_of(&server, "restart blog --json", false)["error"], "the server has no tenant `blog`");
    let check = format!("config --check kraal.toml --json --user {}", crate::support::current_uid());
    assert_eq!(json_of(&server, &check, true), json!({ "valid": true, "problems": [], "warnings": [] }));

    server.edit_manifest(|text| text + "workers = 2\n");
    assert_eq!(json_of(&server, "reload --json", true)["changed"], 1);
    server.edit_manifest(|text| text + "typo = 1\n");
    for command in ["reload --json", &check] {
        let problem = &json_of(&server, command, false)["problems"][0];
        assert!(problem["message"].as_str().unwrap().contains("unknown key `typo`"), "{problem}");
    }
    server.process.terminate();
    server.process.wait();
    assert!(json_of(&server, "status --json", false)["error"].as_str().unwrap().contains("cannot reach a server"));
}
