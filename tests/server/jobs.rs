//! Background jobs: `cron` and `daemons`.

use crate::support::{Server, Tenant, debian_libraries, eventually, folder_with};
use std::collections::BTreeSet;
use std::fs;

#[test]
fn a_scheduled_job_runs_with_its_tenants_files_and_environment_and_is_logged() {
    let server = Tenant::classic().with(r#"env.A = 'own'
        cron = [{ schedule = '* * * * * *', run = ['-r', 'echo getcwd(), getenv("A"), PHP_SAPI; exit(3);'] }, { schedule = '@yearly', run = 'php hello.php' }]"#).serve();
    assert_eq!(server.await_lines(2, "message", "/appowncli")[0]["tenant"], "classic");
    assert_eq!(server.await_line("event", "job_failed")["status"], 3);
    assert!(server.log_lines("message", "hello").is_empty());
}

#[test]
fn a_scheduled_job_never_overlaps_itself_and_has_a_time_limit() {
    let job =
        r#"['-r', 'echo flock($f = fopen("/tmp/l", "c"), LOCK_EX | LOCK_NB) ? "alone\n" : "overlap\n"; sleep(100);']"#;
    let server = Tenant::classic()
        .with(&format!("cron = [{{ schedule = '* * * * * *', timeout = '2s', run = {job} }}]"))
        .serve();
    server.await_lines(2, "message", "alone");
    server.await_line("message", "Maximum execution time of 2 seconds");
    assert!(server.log_lines("message", "overlap").is_empty());
}

#[test]
fn a_daemon_that_exits_or_exceeds_its_tenants_memory_is_restarted() {
    let hoard = r#"['-d', 'memory_limit=-1', '-r', 'while (true) $all[] = str_repeat("x", 1 << 20);']"#;
    let server = Tenant::classic().with(&format!("limits.memory = '64MiB'\ndaemons = [{{ run = {hoard} }}]")).serve();
    server.await_lines(2, "event", "job_failed");
    server.await_line("limit", "limits.memory");
}

#[test]
fn a_daemon_finishes_its_work_before_it_exits_and_a_disabled_tenant_runs_none() {
    let work = r#"['-r', 'while (!connection_aborted()) { echo "working\n"; do sleep(1); while (!file_exists("data/go")); echo "finished\n"; }']"#;
    let mut server = Tenant::classic().with(&format!("daemons = [{{ count = 2, run = {work} }}]")).serve();
    server.await_lines(2, "message", "working");
    server.process.terminate();
    server.await_line("message", "All connections drained");
    server.release_scripts();
    server.await_lines(2, "message", "finished");
    assert!(server.process.wait().success() && server.log_lines("message", "Drain timeout").is_empty());

    let server = Tenant::classic().with(&format!("enabled = false\ndaemons = [{{ run = {work} }}]")).serve();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(server.log_lines("message", "working").is_empty());
}

#[test]
fn a_run_that_falls_due_during_another_starts_when_that_ends() {
    let server = Tenant::classic().with("cron = [{ schedule = '*/4 * * * * *', run = 'jobs/overrun.php' }]").serve();
    let periods = server.await_lines(2, "message", "began at ").into_iter().map(|line| {
        let time: f64 = line["message"].as_str().unwrap().trim_start_matches("began at ").parse().unwrap();
        (time / 4.0).floor()
    });
    let periods: Vec<_> = periods.collect();
    assert_eq!(periods[1] - periods[0], 1.0);
}

#[test]
fn a_scheduled_job_does_not_overlap_its_successor_after_a_restart() {
    let job = r#"['-r', 'echo flock($f = fopen("/tmp/l", "c"), LOCK_EX | LOCK_NB) ? "run: alone\n" : "run: overlap\n"; sleep(3);']"#;
    let server = Tenant::classic().with(&format!("cron = [{{ schedule = '* * * * * *', run = {job} }}]")).serve();
    server.await_line("message", "run: alone");
    assert!(server.kraal(&["restart", "classic"]).0);
    assert_eq!(server.await_lines(2, "message", "run: ")[1]["message"], "run: alone");
}

#[test]
fn the_jobs_of_many_tenants_are_spread_over_their_period() {
    let tenant = |name: &str, schedule: &str| {
        let cron = format!("[{{ schedule = '{schedule}', run = ['-r', 'echo \"second \", time() % 5;'] }}]");
        format!("[tenants.{name}]\nhosts = ['{name}']\ndir = 'site'\ncron = {cron}\n")
    };
    let frequent = (0..4).map(|number| tenant(&format!("frequent{number}"), "*/5 * * * * *"));
    let rare = (0..1000).map(|number| tenant(&format!("rare{number}"), "0 0 29 2 *"));
    let manifest: String = frequent.chain(rare).collect();
    let server = Server::start(folder_with(&[("kraal.toml", &manifest), ("site/", "")]), &["kraal.toml"], &[]);
    let lines = server.await_lines(4, "message", "second ");
    let seconds: BTreeSet<_> = lines.iter().map(|line| line["message"].as_str().unwrap()).collect();
    assert!(seconds.len() >= 2 && seconds.last() >= Some(&"second 2"), "{seconds:?}");
}

#[test]
fn laravels_queue_worker_finishes_its_job_at_a_restart_and_takes_no_other() {
    let server =
        Tenant::classic().with(&debian_libraries()).with("daemons = [{ run = 'jobs/laravel-queue.php' }]").serve();
    server.await_line("message", "a job has begun");
    assert!(server.kraal(&["restart", "classic"]).0);
    server.release_scripts();
    server.await_line("message", "the worker has quit with 0 after finishing 1");
    server.await_lines(2, "message", "a job has begun");
    assert!(server.log_lines("event", "job_killed").is_empty());
}

#[test]
fn laravels_queue_worker_enforces_a_jobs_timeout_whatever_the_job_is_busy_with() {
    let activities = ["spin", "sleep", "socket", "curl", "database"];
    let daemons = activities.map(|activity| format!("{{ run = 'jobs/laravel-timeout.php {activity}' }}")).join(", ");
    let server = Tenant::classic().with(&debian_libraries()).with(&format!("daemons = [{daemons}]")).serve();
    for activity in activities {
        server.await_line("message", &format!("{activity}: EndlessJob has timed out"));
    }
    assert_eq!(server.await_line("event", "job_failed")["status"], 137);
}

#[test]
fn a_daemon_gets_sigterm_even_if_it_installs_its_handler_late() {
    let work = r#"['-r', 'echo "booting\n"; while (!connection_aborted()) usleep(1000); pcntl_async_signals(true); pcntl_signal(SIGTERM, fn () => exit("terminated\n")); sleep(1000);']"#;
    let server = Tenant::classic().with(&format!("daemons = [{{ run = {work} }}]")).serve();
    server.await_line("message", "booting");
    assert!(server.kraal(&["restart", "classic"]).0);
    server.await_line("message", "terminated");
}

#[test]
fn a_daemon_that_ignores_the_stop_request_is_killed_after_its_grace_period() {
    let work = r#"['-r', 'echo "working\n"; while (true) sleep(1);']"#;
    let server = Tenant::classic().with(&format!("daemons = [{{ grace = '1s', run = {work} }}]")).serve();
    server.await_line("message", "working");
    assert!(server.kraal(&["restart", "classic"]).0);
    server.await_line("event", "job_killed");
    server.await_lines(2, "message", "working");
}

#[test]
fn a_command_that_laravels_scheduler_starts_in_the_background_outlives_the_run() {
    let cron = "cron = [{ schedule = '* * * * * *', run = 'jobs/laravel-background.php' }]";
    let server = Tenant::classic().with(&debian_libraries()).with(cron).serve();
    assert_eq!(server.await_line("message", "started with ")["message"], "started with 0");
    server.await_line("event", "job_ended");
    server.release_scripts();
    let finish = eventually("schedule:finish", || fs::read_to_string(server.path("data/finish")).ok());
    assert!(finish.starts_with("schedule:finish framework/schedule-") && finish.ends_with(" 3"), "{finish}");
    assert_eq!(server.read("classic/data/output"), "it's; done");
}
