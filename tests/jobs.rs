//! `cron` and `daemons`.

use crate::support::Tenant;

#[test]
fn a_scheduled_job_runs_with_its_tenants_files_and_environment_and_is_logged() {
    let server = Tenant::classic().with(r#"env.A = 'own'
        cron = [{ schedule = '* * * * * *', run = ['-r', 'echo getcwd(), getenv("A"), PHP_SAPI; exit(3);'] }, { schedule = '@yearly', run = 'php hello.php' }]"#).serve();
    assert_eq!(server.await_lines(2, "message", "/appowncli")[0]["tenant"], "classic");
    assert_eq!(server.await_line("event", "job_failed")["status"], 3);
    assert!(server.lines("message", "hello").is_empty());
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
    assert!(server.lines("message", "overlap").is_empty());
}

#[test]
fn a_daemon_that_ends_or_passes_its_tenants_memory_is_started_again() {
    let hoard = r#"['-d', 'memory_limit=-1', '-r', 'while (true) $all[] = str_repeat("x", 1 << 20);']"#;
    let server = Tenant::classic().with(&format!("limits.memory = '64MiB'\ndaemons = [{{ run = {hoard} }}]")).serve();
    server.await_lines(2, "event", "job_failed");
    server.await_line("limit", "limits.memory");
}

#[test]
fn a_daemon_finishes_its_work_before_it_goes_and_a_disabled_tenant_has_none() {
    let work =
        r#"['-r', 'echo "working\n"; while (!file_exists("data/go")) usleep(9000); echo "finished\n"; sleep(100);']"#;
    let mut server = Tenant::classic().with(&format!("daemons = [{{ count = 2, run = {work} }}]")).serve();
    server.await_lines(2, "message", "working");
    server.process.ask_to_stop();
    server.await_line("message", "All connections drained");
    server.give_sign();
    server.await_lines(2, "message", "finished");
    assert!(server.process.wait().success() && server.lines("message", "Drain timeout").is_empty());

    let server = Tenant::classic().with(&format!("enabled = false\ndaemons = [{{ run = {work} }}]")).serve();
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(server.lines("message", "working").is_empty());
}
