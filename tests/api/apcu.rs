//! APCu, compared with the real extension.

use super::{debian_php, kraal_run};
use crate::support::process::output_of;
use crate::support::{Tenant, in_parallel};
use serde_json::json;

#[test]
fn apcu_answers_as_the_real_extension_does() {
    let [native, own] =
        [debian_php(), kraal_run()].map(|mut php| output_of(php.args(["-d", "apc.enable_cli=1", "apcu.php"])));
    for (own, native) in own.lines().zip(native.lines()) {
        assert_eq!(own, native);
    }
    assert!(own.lines().count() == native.lines().count() && own.contains("apcu_entry"));
}

#[test]
fn concurrent_requests_compute_an_entry_once() {
    let hooked = Tenant::worker().with("workers = 1\nruntime_hooks = 'all'");
    for tenant in [Tenant::classic().with("workers = 3"), hooked] {
        let server = tenant.serve();
        let code = "apcu_inc('arrived'); return apcu_entry('key', function () {
            while (apcu_fetch('arrived') < 3) usleep(1000);
            usleep(20000); return apcu_inc('computed'); });";
        assert_eq!(in_parallel(3, |_| server.evaluate(code)), [1, 1, 1]);
        assert_eq!(server.evaluate("return apcu_fetch('computed');"), 1);
    }
}

#[test]
fn a_request_that_dies_while_it_computes_an_entry_leaves_it_unlocked() {
    let server = Tenant::worker().with("workers = 1").serve();
    for end in ["exit", "trigger_error('', E_USER_ERROR)"] {
        server.request("/evaluate.php").post("text/plain", format!("apcu_entry('key', fn () => {end});")).send();
    }
    assert_eq!(server.evaluate("return apcu_entry('key', strrev(...));"), "yek");
}

#[test]
fn shm_size_sets_the_capacity_up_to_half_of_the_tenants_memory() {
    for (size, mib) in [("2M", 2), ("48", 48), ("1GiB", 64)] {
        let server =
            Tenant::classic().with(&format!("limits.memory = '128MiB'\nini.'apc.shm_size' = '{size}'")).serve();
        let code = "return [apcu_store('a', 1), apcu_store('b', str_repeat('x', 17 << 20)), apcu_exists('a'),
            (int) apcu_sma_info()['seg_size'] >> 20];";
        assert_eq!(server.evaluate(code), json!([true, mib > 17, true, mib]));
    }
}

#[test]
fn with_a_ttl_a_full_cache_drops_its_idle_entries_and_keeps_the_rest() {
    let server = Tenant::classic().with("ini.'apc.shm_size' = '2M'\nini.'apc.ttl' = 1").serve();
    let code = "$value = str_repeat('x', 1 << 20); apcu_store('idle', $value); apcu_store('kept', 1, 900); sleep(1);
        apcu_store('new', $value); return apcu_exists(['idle', 'kept', 'new']);";
    assert_eq!(server.evaluate(code), json!({ "kept": true, "new": true }));
}
