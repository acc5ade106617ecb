//! Debugging aids: backtraces and core dumps after a trap, and running the guest in the stock Wasmtime.

use crate::support::process::output_of;
use crate::support::{Server, Tenant, folder_with, kraal_in};
use std::process::Command;

const SCRIPT: &str = r#"<?php
$fiber = new Fiber(function (int $number) { usleep(1000); echo Fiber::suspend($number + 1), "\n"; });
echo $fiber->start(1), "\n";
$fiber->resume('resumed');
mkdir('folder');
file_put_contents('folder/file', 'written');
rename('folder/file', 'folder/moved');
echo file_get_contents(realpath('folder/../folder/moved')), json_encode([scandir('folder'), $argv, PHP_INT_SIZE]), "\n";
echo @fsockopen('localhost', 1) ?: 'no network', "\n";
register_shutdown_function(fn () => exit(7));
trigger_error('bailout', E_USER_ERROR);
"#;

#[test]
fn the_stock_wasmtime_runs_the_exported_php_by_the_command_that_is_printed() {
    let folder = folder_with(&[("script.php", SCRIPT)]);
    let (is_exported, printed) = kraal_in(folder.path(), &["guest", "export", "it's here"]);
    assert!(is_exported, "{printed}");
    // These options make Cranelift compile as fast as it can.
    let command =
        printed.lines().last().unwrap().replace(" run ", " run -O opt-level=0,regalloc-algorithm=single-pass ");
    let mut shell = Command::new("/bin/sh");
    shell.env("PATH", std::env::var("WASMTIME_BIN").expect("`run` installs wasmtime"));
    // Wasmtime keeps the machine code there, until the module changes.
    shell.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    let output = shell.current_dir(&folder).args(["-c", &format!("{command} argument")]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let stderr_text = String::from_utf8(output.stderr).unwrap();
    let start = "2\nresumed\nwritten[[\".\",\"..\",\"moved\"],[\"script.php\",\"argument\"],8]\nno network\n";
    assert!(
        text.starts_with(start) && stderr_text.contains("bailout in /script.php on line 11"),
        "{text}{stderr_text}"
    );
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn a_trap_is_logged_with_both_stacks_and_leaves_a_core_dump() {
    let server = Server::with_preamble("server.core_dump_dir = 'dumps'", &[Tenant::classic()], &[]);
    server.write(
        "classic/crash.php",
        "<?php $kept = strrev('dnuof eb ot');\nfunction doomed() {\n require 'faults/trap.php'; }\ndoomed();",
    );
    let response = server.get("/crash.php");
    let line = server.await_line("event", "backtrace");
    assert_eq!(
        [&line["request_id"], &line["php_file"]],
        [response.header("x-request-id").unwrap(), "/app/faults/trap.php"]
    );
    assert!(line["message"].as_str().unwrap().ends_with("doomed() at /app/crash.php:3 < /app/crash.php:4"), "{line}");
    assert!(line["php_line"].as_u64() > Some(1) && line["wasm_stack"].as_str().unwrap().contains(" < "), "{line}");

    let dump = server.folder.path().join("dumps").join(line["core_dump"].as_str().unwrap());
    let sections = output_of(Command::new("llvm-objdump-22").arg("--section-headers").arg(&dump));
    assert!(sections.contains("corestack") && sections.contains("DATA"), "{sections}");
    output_of(Command::new("grep").args(["--quiet", "to be found"]).arg(dump));
    server.get("/crash.php");
    assert!(server.await_lines(2, "event", "backtrace")[1].get("core_dump").is_none());
}

#[test]
fn an_instance_that_is_killed_at_its_time_limit_logs_where_it_was() {
    let server = Tenant::classic().with("limits.request_time = '1s'").serve();
    assert_eq!(server.get("/faults/built-in-loop.php").status, 504);
    assert_eq!(server.await_line("event", "backtrace")["php_file"], "/app/faults/built-in-loop.php");
}
