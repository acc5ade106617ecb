//! Each metric changes when it should.

use super::{INTERNAL, with_internal_listener};
use crate::support::metrics::{current, read};
use crate::support::{Server, Tenant, eventually, folder_with, mocks, services::keys_for, wait_until};

/// Runs `action`, and waits until each of the comma-separated `selectors` has risen, or fallen if it starts with a
/// minus.
#[track_caller]
pub fn assert_metrics_change<R>(server: &Server, selectors: &str, action: impl FnOnce() -> R) -> R {
    let before = server.internal("/metrics").text();
    let result = action();
    for selector in selectors.split(',').map(str::trim) {
        let (sign, selector) = selector.strip_prefix('-').map_or((1.0, selector), |rest| (-1.0, rest));
        let old = read(&before, selector).unwrap_or(0.0);
        eventually(selector, || current(server, selector).filter(|new| (new - old) * sign > 0.0));
    }
    result
}

#[test]
fn a_request_is_attributed_to_its_tenant_alone() {
    let server = with_internal_listener(&[Tenant::classic(), Tenant::worker()]);
    let changed = r#"oxphp_requests_total tenant="classic", oxphp_requests_by_method_total method="POST",
        oxphp_responses_by_status_total status="2xx", oxphp_request_duration_us_count, oxphp_queue_wait_us_count,
        kraal_cpu_seconds_total, kraal_cold_starts_total, kraal_instances, oxphp_workers_spawned_total,
        oxphp_workers_current, oxphp_workers_idle, kraal_usage limit="limits.memory", kraal_usage limit="limits.cpu",
        kraal_server_usage resource="memory", kraal_tenants state="active", -kraal_tenants state="idle",
        oxphp_uptime_seconds"#;
    assert_metrics_change(&server, changed, || {
        server.request("/sapi/echo-body.php").post("text/plain", "12345").send()
    });
    let bytes = server.request("/evaluate.php").post("text/plain", "return 1;").send().body.len();
    assert_eq!(current(&server, "oxphp_request_bytes_total"), Some(14.0));
    assert_eq!(current(&server, r#"kraal_network_bytes_total flow="requests""#), Some(14.0));
    assert!(current(&server, "oxphp_response_bytes_total") > Some(bytes as f64));
    assert_eq!(
        current(&server, r#"kraal_network_bytes_total flow="responses""#),
        current(&server, "oxphp_response_bytes_total")
    );

    assert!(!server.internal("/metrics").text().contains(r#"tenant="worker""#));
    assert_eq!(read(&server.internal("/metrics?tenant=worker").text(), "oxphp_requests_total"), Some(0.0));
    assert_eq!(server.internal("/metrics?tenant=nobody").status, 404);
}

#[test]
fn with_no_manifest_oxphps_metrics_have_no_tenant() {
    let server = Server::start(folder_with(&[("index.php", "hello")]), &["."], &[INTERNAL]);
    server.get("/").text();
    let response = server.internal("/metrics");
    assert_eq!(response.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
    assert!(response.text().contains("\noxphp_requests_total 1\n"));
}

#[test]
fn limits_follow_a_reload_and_counters_survive_it() {
    let server = with_internal_listener(&[Tenant::classic().with("workers = 1")]);
    server.get("/hello.php").text();
    let keys = "workers = '2:3'\nqueue_capacity = 999\nqueue_wait_timeout_ms = 20000\nlimits.memory = '1GiB'
        async_workers = 1\nmode = 'worker'\nentry = 'worker.php'";
    let changed = r#"kraal_limit limit="limits.memory", oxphp_workers_min, oxphp_workers_max, oxphp_queue_capacity,
        oxphp_admission_wait_budget_us, oxphp_admission_wait_budget_ceiling_us, oxphp_async_tasks_in_flight_limit,
        oxphp_worker_mode_enabled"#;
    server.edit_manifest(|manifest| manifest.replace("workers = 1", keys));
    assert_metrics_change(&server, changed, || assert!(server.kraal(&["reload"]).0));
    assert_eq!(current(&server, "oxphp_requests_total"), Some(1.0));
    assert_eq!(current(&server, r#"kraal_limit limit="limits.memory""#), Some(f64::from(1 << 30)));
}

#[test]
fn a_tenants_usage_and_refusals_are_counted() {
    let backend = mocks::tcp(mocks::echo);
    let keys = format!("{}\nlimits = {{ cpu = 0.1, disk = '1MiB' }}", keys_for(backend));
    let server = Server::with_preamble("server.memory = '1GiB'", &[Tenant::classic().with(&keys)], &[INTERNAL]);
    assert_eq!(current(&server, r#"kraal_server_limit resource="memory""#), Some(f64::from(1 << 30)));
    for (changed, code) in [
        (r#"kraal_usage limit="limits.disk", kraal_usage limit="limits.files""#, "file_put_contents('data/a', 'a');"),
        (r#"kraal_refusals_total limit="limits.disk""#, "@file_put_contents('data/b', str_repeat('x', 2 << 20));"),
        (r#"kraal_refusals_total limit="allow_outbound""#, "@fsockopen('127.0.0.1', 1);"),
        ("kraal_throttled_seconds_total", "for ($end = microtime(true) + 1; microtime(true) < $end;);"),
    ] {
        assert_metrics_change(&server, changed, || server.evaluate(code));
    }
    server.evaluate("fwrite($socket = fsockopen(getenv('HOST'), getenv('PORT')), \"abc\n\"); fgets($socket);");
    for flow in ["sent", "received"] {
        assert_eq!(current(&server, &format!("kraal_network_bytes_total flow=\"{flow}\"")), Some(4.0));
    }
}

#[test]
fn each_kind_of_failure_is_counted() {
    let broken = Tenant::classic().named("broken").with("mode = 'worker'\nentry = 'hello.php'");
    let small = Tenant::classic().named("small").with("limits.memory = '32MiB'");
    let server = with_internal_listener(&[Tenant::classic().with("limits.request_time = '2s'"), broken, small]);
    for (changed, path) in [
        (r#"kraal_php_fatal_errors_total, oxphp_responses_by_status_total status="5xx""#, "fatal.php"),
        (r#"kraal_traps_total cause="crash", oxphp_dropped_requests_total"#, "trap.php"),
        (r#"oxphp_request_cancelled_total reason="timeout""#, "loop.php"),
        (r#"kraal_traps_total cause="time""#, "built-in-loop.php"),
    ] {
        assert_metrics_change(&server, changed, || assert!(server.get(&format!("/faults/{path}")).status >= 500));
    }
    assert_metrics_change(&server, r#"kraal_traps_total cause="memory""#, || {
        server.request_to("small", "/faults/trap.php").send()
    });
    let changed = r#"kraal_broken tenant="broken", oxphp_admission_refused_total reason="pool_unavailable""#;
    assert_metrics_change(&server, changed, || assert_eq!(server.request_to("broken", "/").send().status, 503));
}

#[test]
fn admission_is_counted_and_logged() {
    let keys = "workers = 1\nqueue_capacity = 1\nqueue_max_waiting = 1\nqueue_wait_timeout_ms = 3000";
    let server = with_internal_listener(&[Tenant::classic().with(keys)]);
    let changed =
        "oxphp_busy_workers, oxphp_pending_requests, oxphp_worker_request_age_seconds, oxphp_active_connections";
    let held = assert_metrics_change(&server, changed, || server.request("/faults/hold.php").begin());
    let begin = || server.request("/hello.php").begin();
    let _queued = assert_metrics_change(&server, "oxphp_queue_depth, -oxphp_admission_slots_available", begin);
    let changed = r#"oxphp_admission_refused_total reason="waiting_full", oxphp_admission_wait_wasted_total,
        oxphp_admission_refused_total reason="wait_timeout", kraal_refusals_total limit="workers""#;
    let _refused = assert_metrics_change(&server, changed, || [begin(), begin()]);
    let [line] = &server.await_lines(1, "event", "shedding")[..] else { panic!("one line begins an episode") };
    assert_eq!([&line["refused_waiting_full"], &line["queue_depth"], &line["admission_slots_available"]], [1, 1, 0]);
    let changed = r#"oxphp_abandoned_work_total, oxphp_request_cancelled_total reason="client_abort""#;
    assert_metrics_change(&server, changed, || drop(held));
}

#[test]
fn a_full_listener_is_counted() {
    let variables = [INTERNAL, ("MAX_CONNECTIONS", "2")];
    let server = Server::start(folder_with(&[("index.php", "<?php sleep(600);")]), &["."], &variables);
    let fill = || [(); 3].map(|()| server.request("/").begin());
    let open = assert_metrics_change(&server, "oxphp_accept_stalls_total, oxphp_accept_stalled", fill);
    assert_metrics_change(&server, "-oxphp_accept_stalled", || drop(open));
}

#[test]
fn files_and_their_rules_are_counted() {
    let server = with_internal_listener(&[
        Tenant::classic().with("deny = ['secret.txt']\nphp_deny_paths = 'files/*'\nrate_limit = 8")
    ]);
    for name in ["page.txt", "secret.txt"] {
        server.write(&format!("classic/{name}"), &"text ".repeat(999));
    }
    for (changed, path) in [
        ("oxphp_static_cache_misses_total, oxphp_compressed_responses_total", "/page.txt"),
        ("oxphp_static_cache_hits_total, oxphp_compression_bytes_saved_total", "/page.txt"),
        ("oxphp_path_deny_total", "/secret.txt"),
        ("oxphp_php_deny_total", "/files/call.php"),
    ] {
        assert_metrics_change(&server, changed, || server.request(path).header("Accept-Encoding", "gzip").send());
    }
    assert_metrics_change(&server, "oxphp_rate_limited_total", || {
        for _ in 0..9 {
            server.get("/page.txt");
        }
    });
}

#[test]
fn a_workers_life_cycle_is_counted() {
    let server = with_internal_listener(&[Tenant::worker().with("workers = '0:1'\nphp_workers_idle_seconds = 3")]);
    let changed =
        r#"oxphp_worker_request_fibers_active worker="0", oxphp_worker_requests_count, oxphp_worker_uptime_seconds"#;
    let _held = assert_metrics_change(&server, changed, || server.request("/faults/hold.php").begin());
    let changed = "oxphp_worker_requests_handled_total, oxphp_worker_soft_resets_total, oxphp_worker_memory_bytes,
        oxphp_worker_request_duration_us_count";
    assert_metrics_change(&server, changed, || server.release_scripts());
    let changed = r#"oxphp_worker_recycles_total, oxphp_worker_recycles_by_reason_total reason="scheduled""#;
    assert_metrics_change(&server, changed, || server.evaluate("OxPHP\\Server\\Worker::current()->scheduleExit();"));
    assert_metrics_change(&server, "oxphp_workers_retired_total", || server.get("/hello.php"));
}

#[test]
fn a_request_that_sends_nothing_for_a_minute_is_counted() {
    let server = with_internal_listener(&[Tenant::classic().with("limits.request_time = '5min'")]);
    let changed = r#"oxphp_worker_long_running_total worker_id="0", oxphp_worker_stuck_total kind="io""#;
    assert_metrics_change(&server, changed, || {
        let sleeper = server.request("/files/call.php?f=sleep&a[]=200").begin();
        std::thread::sleep(std::time::Duration::from_secs(50));
        sleeper
    });
}

#[test]
fn async_tasks_and_shared_objects_are_counted() {
    let server = with_internal_listener(&[Tenant::classic().with("async_workers = 1\nasync_max_fibers = 2")]);
    let stubborn = "$begun = new Flag();
        oxphp_async(function () use ($begun) { for (;;) try { for ($begun->store(true);;); } catch (Throwable) {} });
        until($begun->load(...));";
    for (changed, code) in [
        (
            "oxphp_async_tasks_dispatched_total, oxphp_async_tasks_completed_total",
            "oxphp_async_await(oxphp_async(fn () => 1));",
        ),
        ("oxphp_async_tasks_failed_total", "oxphp_async_await(oxphp_async(fn () => throw new Exception()));"),
        (
            "oxphp_async_tasks_rejected_total, oxphp_async_tasks_cancelled_total",
            "for (;;) oxphp_async(fn () => oxphp_sleep(600));",
        ),
        (
            "oxphp_shared_total_bytes, oxphp_shared_capacity_saturation",
            "Registry::counter('kept', fn () => new Counter());",
        ),
        (
            "oxphp_shared_deadlock_detected_total",
            "$locks = [new Mutex(), new Mutex()]; $here = new Counter();
            $cross = fn ($a, $b, $here) => $a->withLock(function () use ($b, $here) {
                for ($here->add(); $here->get() < 2;); $b->withLockTimeout(fn () => 1, 300); });
            oxphp_async($cross, $locks[0], $locks[1], $here); $cross($locks[1], $locks[0], $here);",
        ),
        ("oxphp_async_tasks_in_flight, oxphp_async_tasks_stranded_total", stubborn),
    ] {
        wait_until("the pool to empty", || current(&server, "oxphp_async_tasks_in_flight") < Some(1.0));
        assert_metrics_change(&server, changed, || server.script(code).send());
    }
}

#[test]
fn what_an_async_task_prints_is_counted() {
    let server = with_internal_listener(&[Tenant::classic().with("async_workers = 1")]);
    server.run("oxphp_async_await(oxphp_async(function () { echo 'lost'; }));");
    assert_eq!(current(&server, "oxphp_async_output_discarded_bytes_total"), Some(4.0));
}
