//! `/__ox_shared/`, and the metrics of shared objects.

use super::metrics::assert_metrics_change;
use super::with_internal_listener;
use crate::support::{Server, Tenant, wait_until};
use serde_json::{Value, json};

fn inspect(server: &Server, route: &str) -> Value {
    server.internal(&format!("/__ox_shared/{route}&tenant=classic")).json()
}

/// PHP that creates a map with a counter, a channel and a pool in it, and returns the IDs of all four.
const MAKE: &str = "$map = Registry::map('all', fn () => new Map(10));
    $map->set('counter', $counter = new Counter(41)); $map->set('channel', $channel = new Channel(1));
    $map->set('pool', $pool = new Pool(fn () => new stdClass, null, 1, 1));
    $map->set('text', ['a' => [1.5, null, true], 'long' => str_repeat('é', 500)]);
    $counter->add(); return [$map->id(), $counter->id(), $channel->id(), $pool->id()];";

const FIND: &str =
    "$map = Registry::map('all', fn () => new Map); [$channel, $pool] = [$map->get('channel'), $map->get('pool')];";

#[test]
fn a_tenants_objects_can_be_listed_and_inspected() {
    let server =
        with_internal_listener(&[Tenant::classic().with("shared_preview_string_limit = 20"), Tenant::worker()]);
    let [map, counter, channel, pool]: [u64; 4] = serde_json::from_value(server.run(MAKE)).unwrap();
    let summary = inspect(&server, "summary?");
    assert!(summary["total_entries"] == 4 && summary["by_type"]["Counter"]["ops"] == 1, "{summary}");
    let page = inspect(&server, "entries?limit=2");
    assert_eq!([&page["items"][1]["id"], &page["next_cursor"], &page["total_matching"]], [counter, channel, 4]);
    assert_eq!(inspect(&server, &format!("entries?cursor={pool}"))["items"][0]["type"], "Pool");
    assert_eq!(inspect(&server, &format!("entry?id={counter}"))["type_specific"], json!({ "value": 42 }));
    let keys = &inspect(&server, &format!("entry?id={map}"))["type_specific"]["sample_keys"];
    assert_eq!(*keys, json!(["channel", "counter", "pool", "text"]));
    let expected = format!(
        r#""channel" => Channel#{channel}, "counter" => Counter#{counter}, "pool" => Pool#{pool}, "text" => {}"#,
        r#"["a" => [1.5, null, true], "long" => "ééé…(truncated)"]"#
    );
    assert_eq!(inspect(&server, &format!("preview?id={map}"))["preview"], expected);
    let graph = inspect(&server, &format!("graph?id={map}&edges=2"));
    assert!(graph["edges"][1] == json!({ "from": map, "to": counter, "key": "counter" }) && graph["truncated"] == true);
    assert_eq!(
        inspect(&server, "types?")["types"][0],
        json!({ "tag": 10, "name": "Counter", "php_class": "OxPHP\\Shared\\Counter" })
    );

    for elsewhere in ["", "&tenant=worker"] {
        assert_eq!(server.internal(&format!("/__ox_shared/entry?id={map}{elsewhere}")).status, 404);
    }
}

#[test]
fn each_part_can_be_turned_off() {
    let keys = "shared_metrics_enabled = false\nshared_introspection_preview_enabled = false";
    let server = with_internal_listener(&[
        Tenant::classic().with(keys),
        Tenant::worker().with("shared_introspection_enabled = false"),
    ]);
    let map = &server.run(MAKE)[0];
    assert_eq!(inspect(&server, &format!("entry?id={map}"))["type"], "Map");
    assert_eq!(server.internal(&format!("/__ox_shared/preview?id={map}&tenant=classic")).status, 404);
    assert_eq!(server.internal("/__ox_shared/summary?tenant=worker").status, 404);
    assert!(!server.internal("/metrics").text().contains("oxphp_shared_"));
}

#[test]
fn each_objects_metrics_change() {
    let server = with_internal_listener(&[Tenant::worker().with("workers = 1")]);
    let changed = r#"oxphp_shared_objects_total type="Map", oxphp_shared_bytes type="Map", oxphp_shared_map_entries,
        oxphp_shared_operations_total type="Counter", oxphp_shared_map_max_entries, oxphp_shared_map_saturation"#;
    assert_metrics_change(&server, changed, || server.run(MAKE));
    let begin = |code: &str| server.script(&format!("{FIND} {code}")).begin();
    let until_released = "until(fn () => file_exists('data/go'));";
    let mut held = Vec::new();
    for (changed, code) in [
        ("oxphp_shared_channel_receivers_blocked", "$channel->recv();"),
        ("oxphp_shared_channel_items_sent_total, oxphp_shared_channel_count", "$channel->send(1); $channel->send(2);"),
        ("oxphp_shared_channel_senders_blocked", "$channel->send(3);"),
        ("oxphp_shared_channel_items_dropped_total", "$channel->close(); $channel->trySend(4);"),
        (
            "oxphp_shared_pool_in_use, oxphp_shared_pool_count, oxphp_shared_pool_acquire_total",
            &format!("$handle = $pool->acquire(); {until_released}"),
        ),
        ("oxphp_shared_pool_waiting", "$pool->acquire();"),
    ] {
        held.push(assert_metrics_change(&server, changed, || begin(code)));
    }
    assert_metrics_change(&server, "oxphp_shared_pool_wait_seconds_count", || server.release_scripts());
    for request in &mut held {
        request.response();
    }
    assert_metrics_change(&server, r#"oxphp_shared_pool_evicted_total reason="idle_timeout""#, || {
        let has_run = || server.run(&format!("{FIND} $pool->acquire()->release(); usleep(9000); return 1;")) == 1;
        wait_until("a request", has_run);
    });
    let pool = "Registry::pool('kept', fn () => new Pool(fn () => new stdClass))";
    assert_metrics_change(&server, "oxphp_shared_pool_idle", || server.run(&format!("{pool}->acquire();")));
    assert_metrics_change(&server, r#"oxphp_shared_pool_evicted_total reason="evict""#, || {
        server.run(&format!("{pool}->evict();"))
    });
}
