//! What a snapshot keeps of its boot and its warm-up.

use super::{LOOPS, snapshot_of};
use crate::support::process::output_of;
use crate::support::{Server, Tenant, checkout, mocks};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::process::Command;

fn assert_all_differ<'a>(values: impl IntoIterator<Item = &'a Value>) {
    let all: Vec<_> = values.into_iter().map(Value::to_string).collect();
    assert_eq!(all.iter().collect::<HashSet<_>>().len(), all.len(), "{all:?}");
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[test]
fn an_unseeded_random_engine_differs_in_each_copy_and_agrees_with_its_clones() {
    for loop_key in LOOPS {
        let server = snapshot_of("engines.php").with(loop_key).serve();
        let answers = [(); 3].map(|()| server.get("/").json());
        assert_all_differ(answers.iter().flat_map(|answer| items(&answer["unseeded"])));
        assert_all_differ(answers.iter().map(|answer| &answer["mt_rand"]));
        let twins: Vec<_> = answers.iter().flat_map(|answer| items(&answer["twins"])).collect();
        assert_all_differ(twins.iter().map(|engines| &engines[0]));
        assert!(twins.iter().all(|engines| engines[0] == engines[1] && engines[0] == engines[2]), "{twins:?}");
    }
}

#[test]
fn a_seeded_random_engine_keeps_its_seed() {
    let mut native = Command::new(std::env::var_os("NATIVE_PHP").unwrap());
    native.arg(checkout().join("tests/fixtures/snapshots/engines.php"));
    let native: Value = serde_json::from_str(&output_of(&mut native)).unwrap();
    let server = snapshot_of("engines.php").serve();
    for _ in 0..2 {
        assert_eq!(server.get("/").json()["seeded"], native["seeded"]);
    }
}

#[test]
fn nothing_that_a_warm_up_has_computed_reaches_a_visitor() {
    for (mode, loop_key) in [("snapshot", LOOPS[0]), ("snapshot", LOOPS[1]), ("worker", LOOPS[0]), ("classic", "")] {
        let keys = format!("mode = '{mode}'\nentry = 'token.php'\nwarmup = ['/']\n{loop_key}");
        let server = Tenant::new("app", "snapshots").with(&keys).serve();
        server.await_line("event", "image_made");
        assert!(server.log_lines("message", "served kraal-warmup").len() == 1);
        assert!(server.log_lines("event", "warmup_failed").is_empty());
        let own = json!({"static": "ada", "global": "ada", "apcu": "ada", "shared": "ada", "session": "ada"});
        assert_eq!(server.request("/").header("User-Agent", "ada").send().json(), own, "{mode}");
    }
}

#[test]
fn a_snapshot_preloads_the_warm_ups_classes_whose_files_have_no_side_effects() {
    for (loop_key, is_cached) in [(LOOPS[0], true), (LOOPS[1], false)] {
        let keys = format!("warmup = ['/']\nini.opcache.file_update_protection = {}", if is_cached { 0 } else { 600 });
        let server = snapshot_of("preloading.php").with(loop_key).with(&keys).serve();
        let answers = [(); 2].map(|()| server.get("/").json());
        assert_all_differ(answers.iter().flat_map(|answer| items(&answer["tokens"])));
        for answer in &answers {
            assert_eq!((&answer["loaded"], &answer["count"]), (&json!(["Base", "Plain"]), &json!(11)));
        }
    }
}

#[test]
fn names_that_a_warm_up_has_looked_up_resolve_as_they_do_natively() {
    let mut native = Command::new(std::env::var_os("NATIVE_PHP").unwrap());
    let native = output_of(native.arg(checkout().join("tests/fixtures/snapshots/lookups.php")));
    let native: Value = serde_json::from_str(&native).unwrap();
    for protection in [0, 600] {
        let keys = format!("warmup = ['/']\nini.opcache.file_update_protection = {protection}");
        let server = snapshot_of("lookups.php").with(&keys).serve();
        assert_eq!(server.get("/").json(), native);
        assert!(server.log_lines("event", "warmup_failed").is_empty());
    }
}

fn with_what_the_boot_has_opened() -> Server {
    let port = mocks::tcp(mocks::echo).port();
    let resolver = mocks::Resolver::start(1).address.to_string();
    let keys = format!("allow_outbound = ['known.shop.test:{port}']\nenv.PORT = {port}");
    Server::with_variables(&[snapshot_of("opened.php").with(&keys)], &[("RESOLVERS", &resolver)])
}

#[test]
fn a_file_that_a_snapshot_cannot_keep_fails_when_it_is_used() {
    let server = with_what_the_boot_has_opened();
    for (used, failure) in
        [("select", "disk I/O error"), ("insert", "disk I/O error"), ("temporary", "failed with errno")]
    {
        let result = server.get(&format!("/?use={used}")).json();
        assert!(result.as_str().is_some_and(|message| message.contains(failure)), "{used} gave {result}");
    }
    assert_eq!(server.get("/?use=reopen").json(), 1);
    server.await_line("message", "the locked file /app/data/database reads as closed");
}

#[test]
fn a_request_may_connect_to_an_address_that_the_boot_has_looked_up() {
    let server = with_what_the_boot_has_opened();
    for _ in 0..2 {
        assert_eq!(server.get("/?use=address").json(), true);
    }
}
