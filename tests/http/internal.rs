//! The internal listener's routes, the access log, and the server's own log.

use super::{classic_with, routing_folder, without_manifest};
use crate::support::process::{Process, free_address};
use crate::support::{KRAAL, Request, Server, current_uid, eventually, wait_until};
use serde_json::json;
use std::process::Command;

#[test]
fn probes_are_open_to_anyone_and_other_routes_only_to_allowed_addresses() {
    let server = classic_with("", &[("INTERNAL_ADDR", ":0"), ("INTERNAL_ALLOW_IPS", "192.0.2.0/24, ::1")]);
    assert!(server.listener("internal_address").ip().is_loopback());
    for path in
        ["/healthz", "/readyz", "/startupz", "/health/liveness", "/health/readiness", "/health/startup", "/health"]
    {
        assert_eq!([server.internal(path).status, server.get(path).status], [200, 404], "{path}");
    }
    assert_eq!(server.internal("/config").status, 403);
}

#[test]
fn a_broken_worker_script_fails_readiness_only_with_no_manifest() {
    let variables = [("INTERNAL_ADDR", "0"), ("ENTRY_FILE", "api.php"), ("WORKER_MODE_ENABLED", "1")];
    let server = without_manifest(&[], &variables);
    wait_until("readiness to fail", || server.internal("/readyz").status == 503);
    assert_eq!([server.internal("/health").status, server.internal("/healthz").status], [503, 200]);

    let server = classic_with("mode = 'worker'\nentry = 'hello.php'", &variables[..1]);
    assert_eq!([server.get("/").status, server.internal("/readyz").status], [503, 200]);
}

#[test]
fn config_shows_a_tenants_settings_and_no_secret() {
    let server = classic_with("workers = '0:3'\nenv.PASSWORD = 'hunter2'", &[("INTERNAL_ADDR", "0")]);
    assert_eq!(server.internal("/config").json()["tenants"], json!(["classic"]));
    let response = server.internal("/config?tenant=classic");
    assert_eq!([&response.json()["queue_capacity"], &response.json()["queue_wait_timeout_ms"]], [384, 10_000]);
    assert!(!response.text().contains("hunter2"));
    assert_eq!(server.internal("/config?tenant=nobody").status, 404);
}

#[test]
fn the_access_log_has_all_requests_or_the_errors_whatever_the_level() {
    let server = classic_with("", &[("ACCESS_LOG", "all")]);
    let response = server.request("/hello.php?secret").header("User-Agent", "a \"b\"").send();
    let line = server.await_line("message", "request completed");
    let fields =
        ["tenant", "request_id", "method", "path", "remote_ip", "user_agent"].map(|name| line[name].as_str().unwrap());
    assert_eq!(
        fields,
        ["classic", response.header("x-request-id").unwrap(), "GET", "/hello.php", "127.0.0.1", "a \"b\""]
    );
    assert!(line["status"] == 200 && line["duration_us"].is_number());

    let server = classic_with("", &[("ACCESS_LOG", "Error")]);
    assert_eq!([server.get("/hello.php").status, server.get("/.env").status], [200, 404]);
    assert_eq!(server.await_line("message", "request completed")["path"], "/.env");
}

#[test]
fn the_log_level_filters_all_but_the_access_log() {
    let address = free_address();
    let folder = routing_folder(&[]);
    let mut kraal = Command::new(KRAAL);
    kraal.args(["serve", "public", "--user", &current_uid()]).current_dir(&folder).env_clear();
    kraal.envs([("LISTEN_ADDR", &*address.to_string()), ("LOG_LEVEL", "ERROR"), ("ACCESS_LOG", "all")]);
    let mut process = Process::start(kraal.stdout(std::process::Stdio::piped()));
    eventually("the server", || std::net::TcpStream::connect(address).ok());
    Request::new(address, "localhost", "/").send();
    process.terminate();
    let log = std::io::read_to_string(process.0.stdout.take().unwrap()).unwrap();
    assert!(log.lines().count() == 1 && log.contains("request completed"), "{log}");
}

#[test]
fn on_a_terminal_the_log_is_readable() {
    let command = format!("timeout --foreground 3 {KRAAL} serve public --user {}", current_uid());
    let folder = routing_folder(&[]);
    let mut script = Command::new("script");
    let output =
        script.args(["-qc", &command, "/dev/null"]).current_dir(&folder).env("LISTEN_ADDR", "127.0.0.1:0").output();
    let log = String::from_utf8(output.unwrap().stdout).unwrap();
    assert!(log.contains("CPU count for default sizing") && !log.contains('{'), "{log}");
}

#[test]
fn default_sizes_follow_the_cpus_that_the_process_may_use() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let first = (0..).find(|cpu| allowed.is_set(*cpu)).unwrap().to_string();
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &first, KRAAL, "serve", "public", "--user", &current_uid()]);
    let server = Server::start_as(&mut command, routing_folder(&[]), &[("TOKIO_WORKERS", "3")]);
    let line = server.await_line("message", "CPU count for default sizing");
    assert_eq!(json!([line["cpus"], line["php_workers"], line["tokio_workers"]]), json!([1, "1:8 (auto)", "3"]));
    assert_eq!(line["cpu_source"], if line["host_cpus"] == 1 { "host" } else { "affinity" });
}
