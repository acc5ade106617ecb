//! Signals, Linux's numbers, the private loopback, and what PHP is told about its process.

use crate::support::process::{Process, output_of};
use crate::support::{KRAAL, Server, Tenant, checkout, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

fn assert_prints_as_debians_php(script: &str) {
    let folder = checkout().join("tests/fixtures/posix");
    let debians = Path::new(&std::env::var_os("NATIVE_PHP").unwrap()).with_file_name("debian-php");
    let native = output_of(Command::new(&debians).current_dir(&folder).env("PHP", &debians).arg(script));
    let ours = output_of(Command::new(KRAAL).current_dir(&folder).env("PHP", "php").args(["run", script]));
    let differences: Vec<_> = ours.lines().zip(native.lines()).filter(|(ours, native)| ours != native).collect();
    assert!(differences.is_empty() && ours.lines().count() == native.lines().count(), "{differences:#?}");
}

#[test]
fn signals_work_as_in_native_php() {
    assert_prints_as_debians_php("signals.php");
}

#[test]
fn errors_and_sockets_have_linuxs_numbers_and_work_as_in_native_php() {
    assert_prints_as_debians_php("numbers.php");
}

#[test]
fn kraal_run_passes_signals_on_and_ends_by_one_that_is_not_caught() {
    let folder = tempfile::tempdir().unwrap();
    let code =
        "pcntl_async_signals(true); pcntl_signal(SIGINT, fn () => touch('caught')); touch('ready'); while (true);";
    let mut php = Process::start(Command::new(KRAAL).current_dir(&folder).args(["run", "-r", code]));
    wait_until("PHP to start", || folder.path().join("ready").exists());
    php.signal(Signal::INT);
    wait_until("the handler", || folder.path().join("caught").exists());
    php.terminate();
    assert_eq!(php.wait().code(), Some(143));
}

#[test]
fn a_daemons_listener_and_signals_are_within_reach_of_its_own_tenant_only() {
    // The machine's port is taken, which is nothing to the tenant.
    let machines = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    machines.set_nonblocking(true).unwrap();
    let port = machines.local_addr().unwrap().port();
    let daemon = format!(
        r#"daemons = [{{ run = ['-r', '''pcntl_async_signals(true); pcntl_signal(SIGTERM, fn () => exit); pcntl_signal(SIGUSR1, fn () => print "signalled\n");
            $server = stream_socket_server("tcp://0.0.0.0:{port}"); echo "serving\n";
            while (true) if ($client = @stream_socket_accept($server)) {{ fwrite($client, getmypid()); fclose($client); }}'''] }}]"#
    );
    let server = Server::of(&[Tenant::classic().with(&daemon), Tenant::classic().named("other")]);
    server.await_line("message", "serving");
    let ask = format!("return ($daemon = @fsockopen('127.0.0.1', {port}, $number)) ? fgets($daemon) : $number;");
    let id = server.evaluate_in("classic", &ask);
    let id = id.as_str().unwrap();
    let signal = format!(
        "return [posix_kill({id}, 10), posix_getpgid({id}), posix_kill(-{id}, 0), function_exists('pcntl_signal')];"
    );

    assert_eq!(server.evaluate_in("other", &ask), 13);
    assert_eq!(server.evaluate_in("other", &signal), json!([false, false, false, false]));
    assert!(machines.accept().is_err() && server.log_lines("message", "signalled").is_empty());
    assert_eq!(server.evaluate_in("classic", &signal), json!([true, id.parse::<u32>().unwrap(), true, false]));
    server.await_line("message", "signalled");
}

#[test]
fn listeners_count_as_connections_and_are_released() {
    let server = Tenant::classic().with("limits.connections = 4").serve();
    let code =
        "for ($port = 80; $all[] = @stream_socket_server(\"tcp://127.0.0.1:$port\"); $port++); return $port - 80;";
    assert_eq!(server.evaluate(code), 2);
    server.await_line("limit", "limits.connections");
    wait_until("the ports to be free again", || server.evaluate(code) == 2);
}

#[test]
fn no_signal_or_handler_lifts_a_time_limit() {
    let code = r#"pcntl_async_signals(true); pcntl_signal(SIGALRM, function () { while (true) sleep(1); });
        var_dump(posix_kill(getmypid(), SIGSTOP), function_exists("pcntl_fork")); posix_kill(getmypid(), SIGTSTP); posix_kill(getmypid(), SIGALRM);"#;
    let cron = format!("cron = [{{ schedule = '* * * * * *', timeout = '2s', run = ['-r', '''{code}'''] }}]");
    let server = Tenant::classic().with(&cron).serve();
    server.await_line("message", "Maximum execution time of 2 seconds");
    assert!(server.log_lines("message", "bool(true)").is_empty());
}

#[test]
fn waiting_counts_against_request_time_but_not_against_max_execution_time() {
    let server = Server::of(&[Tenant::classic(), Tenant::classic().named("brief").with("limits.request_time = '1s'")]);
    assert_eq!(server.evaluate_in("classic", "set_time_limit(1); usleep(1300000); return 'finished';"), "finished");
    assert_eq!(server.script_in("brief", "set_time_limit(100); sleep(100);").send().status, 504);
}

#[test]
fn posix_describes_the_tenant_and_not_the_machine() {
    let keys = "limits = { memory = '128MiB', processes = 3, open_files = 50, connections = 7 }";
    let server = Server::of(&[Tenant::classic().with(keys), Tenant::classic().named("busy")]);
    let code =
        "$limits = posix_getrlimit(); return [$limits['hard rss'], $limits['soft maxproc'], $limits['soft openfiles'],
        posix_setrlimit(POSIX_RLIMIT_NOFILE, 99, 99), posix_getpgid(0) === getmypid(), posix_getsid(1)];";
    assert_eq!(server.evaluate_in("classic", code), json!([128 << 20, 3, 57, false, true, false]));

    let spin = "while (getrusage()['ru_utime.tv_sec'] < 1); return sys_getloadavg();";
    let busy = server.evaluate_in("busy", spin);
    let idle = server.evaluate_in("classic", "return sys_getloadavg();");
    let load = |averages: &serde_json::Value, index: usize| averages[index].as_f64().unwrap();
    assert!(load(&busy, 0) > load(&busy, 2) && load(&busy, 0) > load(&idle, 0) * 2.0, "{busy} {idle}");
}
