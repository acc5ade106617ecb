//! Scaling to zero: instances start from the base image on demand, and are retired when idle.

use crate::support::{KRAAL, Server, Tenant, current_uid, folder_with, wait_until};
use serde_json::json;

fn descriptors_in_its_folder(server: &Server) -> usize {
    let folder = server.folder.path().canonicalize().unwrap();
    // The server holds one lock for the jobs of all its tenants.
    server.process.open_files().filter(|target| target.starts_with(&folder) && !target.ends_with("jobs.lock")).count()
}

#[test]
fn an_idle_tenant_has_no_instance_and_no_descriptor() {
    let server = Tenant::classic().with("php_workers_idle_seconds = 1").serve();
    assert!(server.log_lines("event", "instance_started").is_empty() && descriptors_in_its_folder(&server) == 0);
    for round in 1..=2 {
        assert!(server.get("/hello.php").status == 200 && descriptors_in_its_folder(&server) > 0);
        server.await_lines(round, "event", "retired");
        wait_until("its folders to be closed", || descriptors_in_its_folder(&server) == 0);
    }
}

#[test]
fn memory_pressure_retires_the_instance_that_has_idled_longest() {
    let tenant = |name| Tenant::worker().named(name).with("php_workers_idle_seconds = 3600");
    let tenants = [tenant("idle"), tenant("fixed").with("workers = 1"), tenant("busy")];
    let server = Server::with_preamble("server.memory = '200MiB'", &tenants, &[]);
    assert_eq!(server.get("/hello.php").text(), "hello");
    server.write("busy/data/", "");
    let _holding = server.request_to("busy", "/faults/hold.php?megabytes=148").begin();
    assert_eq!(server.await_line("event", "retired")["tenant"], "idle");
    server.await_line("message", "holding");
    assert_eq!(server.log_lines("event", "retired").len(), 1);
}

#[test]
fn ini_values_mean_the_same_from_the_base_image_and_from_a_blank_one() {
    let ini = "limits.memory = '128MiB'\nini = { memory_limit = '77M', date.timezone = 'Asia/Tokyo', expose_php = false, \
        disable_functions = 'strrev', error_reporting = 'E_ALL & ~E_NOTICE', own = 'value', session.name = 'SID'";
    for (more, image) in
        [("", "base"), (", opcache.max_accelerated_files = 500", "blank"), (", open_basedir = '/app'", "blank")]
    {
        let server = Tenant::classic().with(&format!("{ini}{more} }}")).serve();
        let answers = [
            server.call("ini_get", &["memory_limit"]),
            server.call("date_default_timezone_get", &[]),
            server.call("function_exists", &["strrev"]),
            server.call("get_cfg_var", &["own"]),
            server.call("session_name", &[]),
        ];
        assert_eq!(json!(answers), json!(["77M", "Asia/Tokyo", false, "value", "SID"]));
        assert_eq!(server.get("/hello.php").header("x-powered-by"), None);
        let arena = &server.call("opcache_get_status", &["0"])["memory_usage"];
        assert_eq!(arena["used_memory"].as_u64().unwrap() + arena["free_memory"].as_u64().unwrap(), 32 << 20);
        assert_eq!(server.await_line("event", "instance_started")["image"], image);
    }
}

#[test]
fn the_soft_limit_on_descriptors_is_raised() {
    let mut shell = std::process::Command::new("/bin/sh");
    shell.args(["-c", "ulimit -Sn 64 && exec \"$0\" serve --user \"$1\" .", KRAAL, &current_uid()]);
    let script = "<?php for ($open = []; count($open) < 200; $open[] = fopen(__FILE__, 'r') ?: exit); echo 'opened';";
    let server = Server::start_as(&mut shell, folder_with(&[("index.php", script)]), &[]);
    assert_eq!(server.get("/").text(), "opened");
}
