//! `OxPHP\Shared` between instances, between tenants, and over time.

use crate::support::{Server, Tenant, in_parallel, wait_until};
use serde_json::json;

const COUNTER: &str = "Registry::counter('counter', fn () => new Counter())";

fn with_several_instances(test: impl Fn(&Server)) {
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::snapshot()] {
        println!("as {}", tenant.name());
        test(&tenant.with("workers = 6\nasync_workers = 2\nlimits.cpu = 8").serve());
    }
}

/// Runs `code` in `count` requests, once all of them have started. `$number` numbers them from 1.
fn run_concurrently(server: &Server, count: usize, code: &str) -> Vec<serde_json::Value> {
    let key = fastrand::u64(..);
    let request = server.script(&format!(
        "$here = Registry::counter('{key}', fn () => new Counter()); $number = $here->add(); while ($here->get() < {count}); {code}"
    ));
    in_parallel(count, |_| request.send().json())
}

#[test]
fn no_update_is_lost() {
    with_several_instances(|server| {
        let objects = format!(
            "$counter = {COUNTER}; $mutex = Registry::mutex('mutex', fn () => new Mutex(0)); $map = Registry::map('map', fn () => new Map());"
        );
        let work = "$work = function () use ($counter, $mutex, $map) {
            for ($round = 0; $round < 2000; $round++) {
                $counter->add(); $mutex->withLock(fn (&$value) => $value++);
                while (!$map->compareAndSet('n', $old = $map->get('n'), $old + 1));
            }
        }; $task = oxphp_async($work); $work(); oxphp_async_await($task);";
        run_concurrently(server, 4, &format!("{objects} {work}"));
        let totals = "return [$counter->get(), $mutex->withLock(fn ($value) => $value), $map->get('n')];";
        assert_eq!(server.run(&format!("{objects} {totals}")), json!([16000, 16000, 16000]));
    });
}

#[test]
fn a_channel_loses_repeats_and_reorders_nothing() {
    with_several_instances(|server| {
        let code = format!(
            "$channel = Registry::channel('channel', fn () => new Channel(4));
            if ($number <= 3) {{
                for ($item = 0; $item < 1000; $item++) while (!$channel->sendTimeout($number * 1000 + $item, 1)->isOk());
                {COUNTER}->add() === 3 and $channel->close();
            }}
            for ($got = []; $number > 3 && !($result = $number % 2 ? $channel->recv() : $channel->recvTimeout(1))->isClosed();) {{
                $result->isOk() and $got[] = $result->value();
            }}
            return $got;"
        );
        let received: Vec<Vec<u32>> = serde_json::from_value(run_concurrently(server, 6, &code).into()).unwrap();
        for (items, sender) in received.iter().flat_map(|items| (1..=3).map(move |sender| (items, sender))) {
            assert!(items.iter().filter(|item| *item / 1000 == sender).is_sorted());
        }
        let mut all = received.concat();
        all.sort();
        assert_eq!(all, Vec::from_iter(1000..4000));
    });
}

#[test]
fn a_factory_runs_once() {
    with_several_instances(|server| {
        let code = format!(
            "$slowly = function ($value) {{ {COUNTER}->add(); usleep(50000); return $value; }};
            return Registry::once('once', fn () => $slowly(new Once()))->getOrInit(fn () => $slowly($number));"
        );
        let values = run_concurrently(server, 6, &code);
        assert!(values.iter().all(|value| *value == values[0]));
        assert_eq!(server.run(&format!("return {COUNTER}->get();")), 2);
    });
}

#[test]
fn a_pool_lends_no_more_than_its_size() {
    with_several_instances(|server| {
        let code = format!(
            "$pool = Registry::pool('pool', fn () => new Pool(fn () => new stdClass(), maxSize: 2));
            $use = function () {{ $users = {COUNTER}->add(); usleep(100); {COUNTER}->add(-1); return $users; }};
            return max(array_map(fn () => $pool->with($use), range(1, 30)));"
        );
        assert_eq!(run_concurrently(server, 6, &code).iter().map(|most| most.as_u64()).max(), Some(Some(2)));
    });
}

#[test]
fn a_deadlock_is_logged_and_in_strict_mode_throws() {
    let code = format!(
        "$lock = fn ($name) => Registry::mutex(\"lock $name\", fn () => new Mutex());
        try {{
            return $lock($number)->withLock(function () use ($lock, $number) {{
                for ({COUNTER}->add(); {COUNTER}->get() < 3;);
                return $lock($number % 3 + 1)->withLockTimeout(fn () => 'got it', 2000);
            }});
        }} catch (Exception $exception) {{ return $exception::class; }}"
    );
    for (diagnostics, exception, lines) in [("strict", "Deadlock", 1), ("warn", "Timeout", 1), ("off", "Timeout", 0)] {
        let server = Tenant::classic().with(&format!("shared_lock_diagnostics = '{diagnostics}'")).serve();
        let outcomes = run_concurrently(&server, 3, &code);
        assert!(outcomes.iter().any(|outcome| outcome.to_string().contains(exception)), "{outcomes:?}");
        assert_eq!(server.await_lines(lines, "event", "shared.deadlock_detected").len(), lines);
    }
}

#[test]
fn locks_pool_slots_and_objects_are_freed_however_their_request_ends() {
    let objects = "$mutex = Registry::mutex('mutex', fn () => new Mutex('old')); $once = Registry::once('once', fn () => new Once());
        $pool = Registry::pool('pool', fn () => new Pool(fn () => new stdClass(), maxSize: 1));";
    for tenant in [Tenant::classic(), Tenant::worker(), Tenant::snapshot()] {
        let server = tenant.with("workers = 2\nlimits.request_cpu = '1s'").serve();
        for ending in ["require 'faults/trap.php'", "for (;;)", "str_repeat('x', 1 << 30)"] {
            let holder = format!(
                "{objects} $own = new Map(); $pool->with(fn () => $once->getOrInit(fn () => $mutex->withLock(function (&$value) {{
                    $value = 'half done'; while ($GLOBALS['pool']->stats()->waiting() === 0) error_log(\"holds: {ending}\") . usleep(20000); {ending};
                }})));"
            );
            let mut holder = server.script(&format!("global $pool; {holder}")).begin();
            server.await_line("message", &format!("holds: {ending}"));
            let next = "return $pool->with(fn () => [$mutex->withLock(fn ($value) => $value), $once->status()->name]);";
            let next = server.run(&format!("{objects} {next}"));
            let count = server.script("return Registry::count();");
            assert!(next[1] == "Uninitialized" && holder.response().status >= 500, "{ending}");
            assert_eq!(next[0], "old", "{ending}");
            // After a fatal error, a worker frees the request's objects only when it is recycled.
            if !ending.starts_with("str_repeat") {
                wait_until("the holder's object to be freed", || count.send().json() == 3);
            }
        }
    }
}

#[test]
fn shared_state_outlives_instances_but_not_a_restart() {
    let server = Tenant::worker().with("php_workers_idle_seconds = 1").serve();
    assert_eq!(server.run(&format!("OxPHP\\Server\\Worker::current()->scheduleExit(); return {COUNTER}->add();")), 1);
    server.await_line("event", "recycled");
    assert_eq!(server.run(&format!("return {COUNTER}->add();")), 2);
    let ended = || server.log_lines("event", "retired").len() + server.log_lines("event", "recycled").len();
    wait_until("no instance", || ended() == server.log_lines("event", "instance_started").len());
    assert!(server.kraal(&["reload"]).0);
    assert_eq!(server.run(&format!("return {COUNTER}->add();")), 3);
    assert!(server.kraal(&["restart", "worker"]).0);
    assert_eq!(server.run(&format!("return {COUNTER}->add();")), 1);
}

#[test]
fn a_snapshots_handles_are_valid_in_each_copy_and_in_no_other_process() {
    let mut server = Tenant::snapshot().with("env.BOOT = 'api/boot.php'\nphp_workers_idle_seconds = 1").serve();
    let count_and_drop = "$count = Kept::$values['counter']->add(); Kept::$values = []; return $count;";
    in_parallel(3, |_| {
        for _ in 0..10 {
            server.evaluate(count_and_drop);
        }
    });
    wait_until("no instance", || {
        server.log_lines("event", "retired").len() == server.log_lines("event", "instance_started").len()
    });
    assert_eq!(server.evaluate(count_and_drop), 31);
    server.restart_process();
    assert_eq!(server.evaluate(count_and_drop), 1);
}

#[test]
fn a_tenant_can_neither_see_nor_exhaust_anothers() {
    let small = |name| Tenant::site(name).with("limits.memory = '32MiB'\nshared_max_entries = 100");
    let server = Server::of(&[small("greedy"), small("other")]);
    let until_full = |step: &str| {
        let attempt = format!("for ($count = 0;; $count++) {step};");
        server.run(&format!("try {{ {attempt} }} catch (OxPHP\\Shared\\CapacityException) {{ return $count; }}"))
    };
    let map = "Registry::map('map', fn () => new Map())";
    assert_eq!(until_full(&format!("{map}->set($count, str_repeat('x', 1_000_000))")), 16);
    server.await_line("limit", "limits.memory");
    assert_eq!(until_full("Registry::flag(\"flag $count\", fn () => new Flag())"), 99);
    server.await_line("limit", "shared_max_entries");

    let look =
        format!("return [Registry::keys(), {map}->setIfAbsent(0, str_repeat('y', 1_000_000)), Registry::count()];");
    assert_eq!(server.script_in("other", &look).send().json(), json!([[], null, 1]));
    let given_back =
        "array_map(Registry::remove(...), Registry::keys()); return [Registry::count(), Registry::memoryUsage()];";
    assert_eq!(server.run(given_back), json!([0, 0]));
}

#[test]
fn each_setting_takes_effect() {
    let keys = "shared_max_value_size = 100\nshared_max_channel_bytes = 160\nshared_max_bytes = '8KiB'\nshared_cycle_detect_edges = 2";
    let code = "$throws = fn ($name, $call) => throws(\"OxPHP\\\\Shared\\\\{$name}Exception\", $call);
        $throws('ValueTooLarge', fn () => new Mutex(str_repeat('x', 100)));
        $throws('Capacity', fn () => new Channel(11));
        $throws('Capacity', fn () => (new Map())->setMany(range(1, 100)));
        $throws('Cycle', fn () => (new Map())->set(1, new Mutex([new Flag(), new Flag(), new Flag()])));
        return (new Channel(10))->sendMany(array_fill(0, 10, str_repeat('x', 75)), 1);";
    assert_eq!(Tenant::classic().with(keys).serve().run(code), 2);

    let exists = "return [class_exists(Map::class), interface_exists(OxPHP\\Shared\\Shareable::class)];";
    let server = Tenant::classic().with("shared_enabled = false").serve();
    assert_eq!(server.run(exists), json!([false, true]));
    assert_eq!(server.script("new class implements OxPHP\\Shared\\Shareable {};").send().status, 500);
    server.await_line("message", "cannot implement");
}

#[test]
fn a_registered_pool_survives_a_change_to_its_factorys_file() {
    let server = Tenant::classic().with("ini.opcache.enable = 0").serve();
    for edition in [1, 2] {
        let pool = format!("new OxPHP\\Shared\\Pool(fn () => (object) ['edition' => {edition}])");
        server.write("classic/pool.php", &format!("<?php return {pool};"));
        let code = "return Registry::pool('db', fn () => require 'pool.php')->with(fn ($it) => $it->edition);";
        assert_eq!([server.run(code), server.run(code)], [edition; 2]);
    }
}

#[test]
fn with_no_room_left_a_value_can_still_be_read_and_replaced() {
    let code = "$mutex = new Mutex('abc'); $map = new Map();
        try { for ($key = 0;; $key++) $map->set($key, 'abc'); } catch (OxPHP\\Shared\\CapacityException) {}
        $map->set(0, 'a'); return [$mutex->withLock(fn ($value) => $value), $map->get(0)];";
    assert_eq!(Tenant::classic().with("shared_max_bytes = '64KiB'").serve().run(code), json!(["abc", "a"]));
}

#[test]
fn a_resource_of_a_snapshots_boot_is_destroyed_once() {
    let server = Tenant::classic().with("mode = 'snapshot'\nentry = 'pooled.php'").serve();
    let script = "<?php $pool = new OxPHP\\Shared\\Pool(fn () => new stdClass(), fn () => error_log('destroyed'));
        $pool->with(fn () => 1); oxphp_worker(fn () => error_log('served'));";
    server.write("classic/pooled.php", script);
    wait_until("the application", || server.get("/").status == 200);
    for _ in 0..3 {
        assert_eq!(server.get("/").status, 200);
    }
    server.await_lines(4, "message", "served");
    assert_eq!(server.log_lines("message", "destroyed").len(), 1);
}

#[test]
fn a_script_that_ends_destroys_its_pools_resources_before_their_destructors_run() {
    let server = Server::with_variables(&[Tenant::classic()], &[("INTERNAL_ADDR", "0")]);
    let script = "<?php class Connection { function __destruct() { echo 'destructed '; } }
        $make = fn () => new OxPHP\\Shared\\Pool(fn () => new Connection(), fn () => print('destroyed '));
        $pool = OxPHP\\Shared\\Registry::pool('pool', $make); $held = $pool->acquire(); $pool->acquire();";
    server.write("classic/pool.php", script);
    assert_eq!(server.get("/pool.php").text(), "destroyed destructed ".repeat(2));
    let metrics = server.internal("/metrics").text();
    let evicted = |reason: &str| {
        let is_it = |line: &&str| line.starts_with("oxphp_shared_pool_evicted_total") && line.contains(reason);
        metrics.lines().find(is_it).and_then(|line| line.rsplit(' ').next())
    };
    assert_eq!([evicted("\"shutdown\""), evicted("\"evict\"")], [Some("2"), Some("0")]);
}

#[test]
fn those_who_wait_for_a_once_whose_factory_throws_retry_or_find_it_poisoned() {
    let server = Tenant::classic().with("async_workers = 1").serve();
    for (mode, outcome) in [("Reset", "second"), ("Poison", "OxPHP\\Shared\\PoisonedException")] {
        let code = format!(
            "$once = new Once(Once\\FailureMode::{mode}); $waiting = new Counter(); $promises = [];
            $wait = function () use ($once, $waiting) {{
                $waiting->add();
                try {{ return $once->getOrInit(fn () => 'second'); }} catch (Exception $thrown) {{ return $thrown::class; }}
            }};
            try {{
                $once->getOrInit(function () use ($wait, $waiting, &$promises) {{
                    $promises = [oxphp_async($wait), oxphp_async($wait)];
                    until(fn () => $waiting->get() === 2);
                    throw new LogicException('first');
                }});
            }} catch (LogicException $thrown) {{
                return [$thrown->getMessage(), ...oxphp_async_await_all($promises)];
            }}"
        );
        assert_eq!(server.run(&code), json!(["first", outcome, outcome]));
    }
}
