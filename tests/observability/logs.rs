//! A tenant's own log: `kraal logs` and `log_file`.

use crate::support::process::Process;
use crate::support::server::in_every_mode;
use crate::support::{KRAAL, Server, Tenant, eventually, wait_until};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

#[test]
fn a_line_logged_during_a_request_has_its_request_id() {
    in_every_mode("limits.request_time = '1s'\nasync_workers = 1", |server| {
        let code =
            "oxphp_async_await(oxphp_async(fn () => error_log('in a task'))); @fsockopen('127.0.0.1', 1); for (;;);";
        server.script(code).header("X-Request-ID", "mine").send();
        for (field, text) in [("message", "in a task"), ("event", "outbound_refused"), ("limit", "limits.request_time")]
        {
            assert_eq!(server.await_line(field, text)["request_id"], "mine", "{text}");
        }
    });
}

#[test]
fn logs_prints_one_tenants_history_and_follows_it_through_a_restart() {
    let server = Server::of(&[Tenant::classic(), Tenant::worker()]);
    server.call("error_log", &["first%0Aforged"]);
    server.call_in("worker", "error_log", &["another's"]);
    let (is_found, past) = server.kraal(&["logs", "classic"]);
    assert!(is_found && past.contains("first\\nforged") && !past.contains("another's"), "{past}");
    assert!(server.kraal(&["logs", "nobody"]).1.contains("no tenant `nobody`"));

    let mut command = Command::new(KRAAL);
    let mut follower =
        Process::start(command.args(["logs", "classic", "-f"]).current_dir(&server.folder).stdout(Stdio::piped()));
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("first")));
    assert!(server.kraal(&["restart", "classic"]).0);
    server.call("error_log", &["second"]);
    assert!(lines.any(|line| line.contains("second")));
}

#[test]
fn a_log_file_is_rotated_and_keeps_the_latest_lines() {
    let server = Tenant::classic().with("log_file = 'data/site.log'\nlimits.log_rate = 100000").serve();
    let read = |name: &str| fs::read_to_string(server.path(name)).unwrap_or_default();
    for round in 0..50 {
        server.evaluate(&format!(
            "for ($i = 0; $i < 12; $i++) error_log(str_repeat('x', 16000)); error_log('round {round}.');"
        ));
        let has_round = |name| read(name).contains(&format!("round {round}."));
        wait_until("the line", || has_round("data/site.log") || has_round("data/site.log.1"));
    }
    let kept = read("data/site.log.1") + &read("data/site.log");
    assert!(!kept.contains("round 0.") && (4 << 20..9 << 20).contains(&kept.len()));
}

#[test]
fn a_link_cannot_take_a_log_file_out_of_the_tenants_folders() {
    let server = Tenant::classic().with("log_file = 'data/site.log'").serve();
    eventually("the first lines", || {
        server.evaluate("error_log('first'); return is_file('data/site.log');").as_bool().filter(|is| *is)
    });
    let outside = server.folder.path().join("outside");
    std::os::unix::fs::symlink(&outside, server.path("data/link")).unwrap();
    fs::rename(server.path("data/link"), server.path("data/site.log")).unwrap();
    server.call("error_log", &["second"]);
    server.await_line("event", "log_file_failed");
    assert!(!outside.exists());
}

#[test]
fn manifest_errors_stay_out_of_a_tenants_log() {
    let server = Tenant::classic().serve();
    fs::rename(server.path(""), server.folder.path().join("moved")).unwrap();
    assert!(!server.kraal(&["restart", "classic"]).0);
    server.await_line("event", "restart_failed");
    assert!(!server.kraal(&["logs", "classic"]).1.contains("restart_failed"));
}
