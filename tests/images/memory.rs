//! The size of opcache's arena, and the memory limit on kernels that report little about pages.

use crate::support::process::output_of;
use crate::support::{Server, Tenant, checkout};
use serde_json::json;
use std::process::Command;

#[test]
fn a_site_runs_whatever_sizes_opcache_is_given() {
    let arena_mib = "$memory = opcache_get_status(false)['memory_usage'];
        return ($memory['used_memory'] + $memory['free_memory'] + $memory['wasted_memory']) >> 20;";
    let cases = [
        (Tenant::classic(), "ini.opcache.memory_consumption = 512", 512),
        (Tenant::snapshot(), "ini.opcache.memory_consumption = 512", 512),
        (Tenant::site("huge"), "ini.opcache.memory_consumption = 8192", 1024),
        (Tenant::site("tiny"), "ini.opcache.memory_consumption = 8", 16),
        (Tenant::site("strings"), "limits.memory = '128MiB'\nini.opcache.interned_strings_buffer = 32", 40),
        (Tenant::site("files"), "limits.memory = '64MiB'\nini.opcache.max_accelerated_files = 1000000", 77),
        (Tenant::site("preload"), "ini.opcache = { preload = '/app/boot.php', preload_user = 'www-data' }", 128),
        (Tenant::site("file-cache"), "ini.opcache = { file_cache = '/var/cache/php', file_cache_only = 1 }", 128),
    ];
    let server = Server::of(&cases.each_ref().map(|(tenant, keys, _)| tenant.clone().with(keys)));
    for (tenant, keys, expected) in &cases {
        assert_eq!(server.evaluate_in(tenant.name(), arena_mib), json!(expected), "{keys}");
    }
}

/// Asserts that a limit of 64 MiB is enforced on the kernel that `unreported-pages.c` simulates with `variables`.
fn assert_memory_is_limited(variables: &[(&str, &str)]) {
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("unreported-pages.so");
    let source = checkout().join("tests/fixtures/unreported-pages.c");
    output_of(Command::new("cc").args(["-shared", "-fPIC", "-Wall", "-Werror", "-o"]).arg(&library).arg(source));
    let tenants = [Tenant::classic(), Tenant::worker(), Tenant::snapshot()];
    let tenants = tenants.map(|tenant| tenant.with("limits.memory = '64MiB'\nini.memory_limit = -1\nworkers = 1"));
    let server = Server::with_variables(&tenants, &[variables, &[("LD_PRELOAD", library.to_str().unwrap())]].concat());
    let hold = |mebibytes| {
        format!("for ($all = []; count($all) < {mebibytes} * 4;) $all[] = str_repeat('x', 250000); return 1;")
    };
    for name in tenants.iter().map(Tenant::name) {
        for _ in 0..2 {
            assert_eq!(server.evaluate_in(name, &hold(32)), 1, "{name}");
            let response = server.request_to(name, "/evaluate.php").post("text/plain", hold(100)).send();
            assert_eq!(response.status, 500, "{name}");
        }
    }
    server.await_line("limit", "limits.memory");
}

#[test]
fn memory_is_limited_by_its_size_on_a_kernel_that_reports_no_pages() {
    for resident in ["0", "1"] {
        assert_memory_is_limited(&[("LIKE_GVISOR", "1"), ("RESIDENT", resident)]);
    }
}

/// `mincore` reports a page that is swapped out as not resident.
#[test]
fn pages_count_even_if_they_are_reported_as_not_resident() {
    assert_memory_is_limited(&[("RESIDENT", "0")]);
}
