//! `oxphp_async()` in a server: its limits, its failures, and what runs concurrently with a task.

use crate::support::{Server, Tenant, in_parallel, wait_until};
use serde_json::json;

/// PHP that defines `$why($call)`, which returns the message of the exception that `$call` throws.
const CATCH_MESSAGE: &str =
    "$why = function ($call) { try { $call(); } catch (Exception $e) { return $e->getMessage(); } };";

fn failure_of(server: &Server, task: &str) -> String {
    let code =
        format!("{CATCH_MESSAGE} return $why(fn () => oxphp_async_await(oxphp_async(function () {{ {task} }})));");
    server.run(&code).as_str().unwrap().to_owned()
}

#[test]
fn with_no_workers_each_function_says_what_to_set() {
    let calls = "[fn () => oxphp_async(fn () => 1), fn () => oxphp_async_await(1), fn () => oxphp_async_await_all([1]),
        fn () => oxphp_async_await_race([1]), fn () => oxphp_async_await_any([1])]";
    let messages = Tenant::classic().serve().run(&format!("{CATCH_MESSAGE} return array_map($why, {calls});"));
    assert_eq!(messages, json!(vec!["Async pool is disabled. Set ASYNC_WORKERS > 0 to enable."; 5]));
}

#[test]
fn cpu_bound_tasks_run_in_parallel() {
    let code = "$here = new Counter(); $meet = function () use ($here) { for ($here->add(); $here->get() < 3;); };
        return count(oxphp_async_await_all([oxphp_async($meet), oxphp_async($meet), oxphp_async($meet)]));";
    assert_eq!(Tenant::classic().with("async_workers = 3").serve().run(code), 3);
}

#[test]
fn each_kind_of_await_lets_a_workers_other_requests_run() {
    let server = Tenant::worker().with("workers = 1\nasync_workers = 1").serve();
    let gate = "$gate = Registry::channel('gate', fn () => new Channel(1));";
    for call in ["await($promise)", "await_all([$promise])", "await_race([$promise])", "await_any([$promise])"] {
        let code = format!(
            "{gate} $promise = oxphp_async(fn () => $gate->recv()->value()); error_log('{call}'); return oxphp_async_{call};"
        );
        let mut waiting = server.script(&code).begin();
        server.await_line("message", call);
        server.run(&format!("{gate} $gate->send('opened');"));
        assert!(waiting.response().text().contains("opened"));
    }
}

#[test]
fn a_promise_belongs_to_its_request_and_is_cancelled_when_that_ends() {
    let server = Tenant::worker().with("workers = 1\nasync_workers = 1").serve();
    let code = "$begun = new Flag();
        $promise = oxphp_async(function () use ($begun) { try { for ($begun->store(true);;); } finally { error_log('unwound'); } });
        until($begun->load(...)); error_log(\"promise $promise\"); until(fn () => file_exists('/app/data/go'));";
    let mut owner = server.script(code).begin();
    server.await_line("message", "promise 1");
    assert!(
        server
            .run(&format!("{CATCH_MESSAGE} return $why(fn () => oxphp_async_await(1));"))
            .to_string()
            .contains("Unknown")
    );
    assert!(server.log_lines("message", "unwound").is_empty());
    server.release_scripts();
    assert_eq!(owner.response().status, 200);
    server.await_line("message", "unwound");
}

#[test]
fn a_trap_fails_only_the_promises_of_its_worker() {
    let server = Tenant::classic().with("async_workers = 2").serve();
    let code = "$state = new Counter(); $busy = oxphp_async(function () use ($state) { for ($state->add(); $state->get() < 2;); return 'fine'; });
        until(fn () => $state->get() === 1); $beside = oxphp_async(fn () => oxphp_sleep(600));
        $results = array_map(fn ($promise) => $why(fn () => oxphp_async_await($promise)), [oxphp_async(fn () => require 'faults/trap.php'), $beside]);
        $state->add(); return [...$results, oxphp_async_await($busy), oxphp_async_await(oxphp_async(fn () => 'again'))];";
    let lost = "Async task failed: its worker was lost; the log says why";
    assert_eq!(server.run(&format!("{CATCH_MESSAGE} {code}")), json!([lost, lost, "fine", "again"]));
    assert_eq!(server.await_lines(1, "event", "instance_lost").len(), 1);
}

#[test]
fn a_task_is_held_to_its_tenants_limits() {
    let limits = "async_workers = 1\nlimits = { request_cpu = '1s', memory = '64MiB' }\nini.memory_limit = -1";
    let server = Tenant::classic().with(limits).serve();
    assert!(failure_of(&server, "set_time_limit(0); for (;;);").contains("Maximum execution time"));
    server.await_line("limit", "limits.request_cpu");
    assert!(failure_of(&server, "for ($a = [];;) $a[] = str_repeat('x', 1 << 20);").contains("lost"));
    server.await_line("message", "limits.memory");
    assert!(failure_of(&server, "throw new Exception('alive');").ends_with("alive"));
}

#[test]
fn a_task_that_ignores_its_cancellation_is_stopped() {
    let server = Tenant::classic().with("async_workers = 1").serve();
    server.run(
        "$begun = new Flag(); oxphp_async(function () use ($begun) { for (;;) try { for ($begun->store(true);;); } catch (Throwable) {} });
        until($begun->load(...));",
    );
    assert!(failure_of(&server, "throw new Exception('alive');").ends_with("alive"));
    server.await_line("limit", "cancellation");
}

#[test]
fn a_full_pool_refuses_and_then_has_room_again() {
    let fill = "for ($count = 0; !($message = $why(fn () => oxphp_async(fn () => oxphp_sleep(600)))); $count++);
        return [$count, $message];";
    let server = Tenant::classic().with("async_workers = 2\nasync_max_fibers = 3").serve();
    for _ in 0..2 {
        let full = json!([6, "Failed to dispatch async task (pool full)"]);
        wait_until("the pool to empty", || server.run(&format!("{CATCH_MESSAGE} {fill}")) == full);
    }
    server.await_line("limit", "async_max_fibers");

    let server = Tenant::classic().with("async_workers = 1\nasync_queue_capacity = 4").serve();
    let occupy = "$begun = new Flag(); oxphp_async(function () use ($begun) { for (;;) $begun->store(true); }); until($begun->load(...));";
    assert_eq!(server.run(&format!("{CATCH_MESSAGE} {occupy} {fill}"))[0], 4);
    server.await_line("limit", "async_queue_capacity");
}

#[test]
fn idle_workers_are_retired_and_changed_code_is_run() {
    let server = Tenant::classic().with("async_workers = 2\nphp_workers_idle_seconds = 1").serve();
    let code = "return oxphp_async_await(oxphp_async(fn () => (require_once 'library.php') ? version() : 0));";
    server.write("classic/library.php", "<?php function version() { return 1; }");
    assert_eq!(server.run(code), 1);
    server.await_line("event", "async_worker_retired");

    let request = server.script(code);
    in_parallel(4, |_| {
        for _ in 0..20 {
            assert_eq!(request.send().json(), 1);
        }
    });
    server.write("classic/library.php", "<?php function version() { return 2; }");
    wait_until("the new code", || request.send().json() == 2);
}

#[test]
fn a_task_can_time_out_a_loop_that_it_has_started_in_its_own_worker() {
    let server = Tenant::classic().with("async_workers = 1").serve();
    let message = failure_of(&server, "oxphp_async_await(oxphp_async(function () { for (;;); }), 0.05);");
    assert!(message.ends_with("Async task timed out"), "{message}");
}

#[test]
fn a_cancelled_task_cannot_start_a_successor() {
    let server = Tenant::classic().with("async_workers = 1").serve();
    server.run(
        "$begun = new Flag(); oxphp_async(function () use ($begun) {
            try { $begun->store(true); oxphp_sleep(600); } catch (Exception) {}
            try { oxphp_async(fn () => 1); } catch (Exception $refusal) { error_log($refusal->getMessage()); }
        }); until($begun->load(...));",
    );
    server.await_line("message", "this task is cancelled");
}

#[test]
fn tasks_count_as_fibers() {
    let server = Tenant::classic().with("async_workers = 1\nlimits.fibers = 5").serve();
    let fill = "for ($count = 0; !$why(fn () => oxphp_async(fn () => oxphp_sleep(600))); $count++); return $count;";
    assert_eq!(server.run(&format!("{CATCH_MESSAGE} {fill}")), 5);
    server.await_line("limit", "limits.fibers");
}

#[test]
fn an_async_worker_has_static_variables_of_its_own() {
    let server = Tenant::classic().with("async_workers = 1").serve();
    let script = "<?php function count_up() { static $count = 0; return ++$count; }
        class Tally { static $count = 0; static function up() { static $own = [0]; return [++self::$count, ++$own[0]]; } }
        $task = fn () => [count_up(), ...Tally::up()]; $run = fn ($task) => oxphp_async_await(oxphp_async($task));
        echo json_encode([$task(), $run($task), $run($task), $run(count_up(...)), $run(Tally::up(...)), $task()]);";
    server.write("classic/statics.php", script);
    assert_eq!(server.get("/statics.php").json(), json!([[1, 1, 1], [1, 1, 1], [2, 2, 2], 3, [3, 3], [2, 2, 2]]));
}
