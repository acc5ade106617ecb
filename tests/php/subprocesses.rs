//! Subprocesses: PHP can start PHP, and no other program.

use crate::support::server::in_every_mode;
use crate::support::{Tenant, eventually};
use serde_json::json;

#[test]
fn php_starts_php_with_pipes_a_folder_and_an_environment() {
    in_every_mode("", |server| {
        let code = r#"$child = proc_open([PHP_BINARY, '-r', 'echo fgets(STDIN), getcwd(), getenv("A"); fputs(STDERR, "e"); exit(7);'],
                [['pipe', 'r'], ['pipe', 'w'], ['pipe', 'w']], $pipes, '/app/sapi', ['A' => '!']);
            fwrite($pipes[0], 'in '); fclose($pipes[0]);
            return [stream_get_contents($pipes[1]), stream_get_contents($pipes[2]), proc_close($child)];"#;
        assert_eq!(server.evaluate(code), json!(["in /app/sapi!", "e", 7]));
    });
}

#[test]
fn a_command_line_may_have_quotes_assignments_and_redirections() {
    let server = Tenant::classic().serve();
    let code = r#"$php = 'A="x y" exec ' . PHP_BINARY . ' -r ' . escapeshellarg('echo getenv("A"), $argv[1]; fputs(STDERR, "!");');
        return [shell_exec("$php \"it's \\\"\\\$so\\\"\" 2>&1"), exec("$php a\\ b >/tmp/out 2>> /tmp/err"), file_get_contents('/tmp/out'), file_get_contents('/tmp/err')];"#;
    assert_eq!(server.evaluate(code), json!(["x yit's \"$so\"!", "", "x ya b", "!"]));
}

#[test]
fn any_other_command_and_any_shell_syntax_fails_with_the_reason() {
    let server = Tenant::classic().serve();
    for call in [
        "exec('id')",
        "system('php -v | id')",
        "shell_exec('php -v; id')",
        "popen('php $(id)', 'r')",
        "proc_open(['id'], [], $pipes)",
    ] {
        let code = format!(
            "set_error_handler(function ($_, $text) use (&$said) {{ $said .= $text; }}); return [(bool) {call}, $said];"
        );
        let outcome = server.evaluate(&code);
        assert!(
            outcome[0] == false && outcome[1].as_str().unwrap().contains("Other programs cannot be run"),
            "{call}: {outcome}"
        );
    }
}

#[test]
fn children_are_limited_can_be_killed_and_end_with_their_parent() {
    let server = Tenant::classic().with("limits.processes = 2").serve();
    let start = "$start = fn () => @proc_open(['php', '-r', 'sleep(100);'], [], $pipes); [$one, $two, $three] = [$start(), $start(), $start()];";
    let code = format!(
        "{start} $one && proc_terminate($one); $two && proc_terminate($two, 9); $three && proc_terminate($three);
        if (!$one || !$two) return null; return [proc_close($one), proc_close($two), $three];"
    );
    assert_eq!(server.evaluate(&code), json!([15, 9, false]));
    server.await_line("limit", "limits.processes");
    assert_eq!(
        server
            .request("/evaluate.php")
            .post("text/plain", format!("{start} require '/app/faults/trap.php';"))
            .send()
            .status,
        500
    );
    eventually("their process slots to be released", || server.evaluate(&code).as_array().map(drop));
    assert!(server.log_lines("message", "Maximum execution time").is_empty());
}

#[test]
fn a_requests_child_has_a_requests_time_limit_and_its_tenants_sandbox() {
    let server = Tenant::classic().with("limits.request_time = '2s'").serve();
    server.evaluate("return (bool) proc_open(['php', '-r', 'while (true);'], [], $pipes);");
    server.await_line("message", "Maximum execution time of 2 seconds exceeded");
    assert_eq!(server.evaluate("return `php -r 'var_export(@touch(\"/app/new\"));'`;"), "false");
}
