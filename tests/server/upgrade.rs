//! `kraal serve --replace`: what the old server keeps doing, and what the new one takes over.

use crate::support::api::{self, API_KEYS};
use crate::support::client::Connection;
use crate::support::h2::{self, Frame, Session};
use crate::support::process::{Process, free_address};
use crate::support::{KRAAL, Request, Server, Tenant, current_uid, eventually, folder_with, in_parallel, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The command that replaces the server of `first`'s folder.
pub fn replace_command(first: &Server) -> Command {
    let mut command = Command::new(KRAAL);
    command.args(["serve", "--replace", "--user", &current_uid()]).arg(first.folder.path().join("kraal.toml"));
    command.env_clear().env("LISTEN_ADDR", "127.0.0.1:0");
    command
}

/// Starts a successor, and waits until it has taken over.
pub fn replace(first: &Server, variables: &[(&str, &str)]) -> Server {
    Server::start_as(&mut replace_command(first), tempfile::tempdir().unwrap(), variables)
}

/// Runs a successor that must fail, and returns its error.
#[track_caller]
pub fn fail_to_replace(first: &Server, variables: &[(&str, &str)]) -> String {
    error_of(Process::start(quiet(replace_command(first).envs(variables.iter().copied()))))
}

fn quiet(command: &mut Command) -> &mut Command {
    command.stdout(Stdio::null()).stderr(Stdio::piped())
}

#[track_caller]
fn error_of(mut process: Process) -> String {
    assert_eq!(process.wait().code(), Some(1));
    std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap()
}

/// A server whose answers and jobs show the release that they belong to.
fn serve(keys: &str) -> Server {
    let slow = Tenant::site("slow").with("enabled = false\nmode = 'worker'\nentry = 'slow-boot.php'\nworkers = 1");
    let tenants = [Tenant::classic().with("env.RELEASE = '1'").with(keys), slow];
    Server::with_preamble(&format!("[server]\n{API_KEYS}"), &tenants, &[])
}

fn set_release(server: &Server, number: u32) {
    let old = format!("RELEASE = '{}'", number - 1);
    server.edit_manifest(|text| text.replace(&old, &format!("RELEASE = '{number}'")));
}

fn release_request(server: &Server) -> Request {
    server.request("/evaluate.php").post("text/plain", "return (int) getenv('RELEASE');")
}

fn release(server: &Server) -> String {
    release_request(server).send().text()
}

/// Starts a successor, and returns while one of its tenants is booting. That goes on until `slow/data/go` exists.
fn begin_slow_replace(server: &Server) -> Process {
    let booting = server.folder.path().join("slow/data/booting");
    let _ = fs::remove_file(&booting);
    server.edit_manifest(|text| text.replace("enabled = false", ""));
    let successor = Process::start(quiet(&mut replace_command(server)));
    wait_until("the successor's tenant to boot", || booting.exists());
    successor
}

#[test]
fn open_connections_are_served_by_the_old_server_and_told_to_move() {
    let tenants = [Tenant::classic().with("env.RELEASE = '1'")];
    let mut old = Server::with_preamble("[server]\ninternal_addr = 0\nheader_timeout_seconds = 60", &tenants, &[]);
    let mut silent = Connection::open(old.address);
    let mut idle = release_request(&old).begin();
    assert_eq!(idle.response().header("connection"), None);
    let probe = Request::new(old.listener("internal_address"), "localhost", "/readyz");
    let mut prober = probe.begin();
    prober.response();
    let mut session = Session::open(old.address);
    session.send(&[Frame::get(1, "classic", "/hello.php", &[])]).unwrap();
    session.await_frame(h2::DATA);

    set_release(&old, 2);
    let new = replace(&old, &[]);
    // A shutdown would have closed all of them by now.
    std::thread::sleep(Duration::from_millis(400));
    prober.write(&probe);
    for connection in [&mut silent, &mut idle] {
        connection.write(&release_request(&old));
    }
    for (mut connection, body) in [(silent, "1"), (idle, "1"), (prober, "readiness")] {
        let response = connection.response();
        assert_eq!((response.outcome(), response.header("connection")), ((200, body), Some("close")));
    }

    // A request that crosses the first GOAWAY is still within the second.
    assert_eq!(session.await_frame(h2::GO_AWAY).number_at(0), u32::MAX >> 1);
    let ping = session.await_frame(h2::PING);
    session.send(&[Frame::get(3, "classic", "/faults/hold.php", &[]), Frame { flags: 1, ..ping }]).unwrap();
    assert_eq!(session.await_frame(h2::GO_AWAY).number_at(0), 3);
    old.release_scripts();
    assert_eq!(session.await_frame(h2::DATA).stream, 3);

    assert!(old.process.wait().success());
    assert_eq!((&*release(&old), probe.send().status), ("2", 200));
    assert_eq!(new.await_line("event", "took_over")["predecessor"], old.process.0.id());
}

#[test]
fn a_download_outlasts_two_upgrades_and_the_drain_timeout_and_delays_neither() {
    let mut first = Server::with_variables(&[Tenant::classic()], &[("DRAIN_TIMEOUT_SECONDS", "0")]);
    let contents = "0123456789abcdef".repeat(1 << 20);
    first.write("classic/large.txt", &contents);
    let mut download = first.request("/large.txt").begin();
    download.stream.fill_buf().unwrap();
    let mut second = replace(&first, &[]);
    let mut held = first.request("/faults/hold.php").begin();
    second.await_line("message", "holding");
    let _third = replace(&first, &[]);

    assert_eq!(first.get("/hello.php").text(), "hello");
    assert!([&mut first, &mut second].map(|server| server.process.0.try_wait().unwrap()) == [None, None]);
    first.release_scripts();
    assert_eq!(held.response().status, 200);
    assert!(download.response().body == contents.as_bytes());
    // The connection stays open and idle, and must not keep its server for long.
    assert!(first.process.wait().success() && second.process.wait().success());
}

#[test]
fn a_replaced_server_ends_its_requests_at_its_own_timeout_or_after_a_signal() {
    let mut first = Server::with_variables(&[Tenant::classic()], &[("REPLACED_DRAIN_TIMEOUT_SECONDS", "1")]);
    let mut on_first = first.request("/sapi/endless.php").begin();
    first.await_line("message", "waiting");
    let mut second = replace(&first, &[("DRAIN_TIMEOUT_SECONDS", "0")]);
    assert!(on_first.response().status == 503 && first.process.wait().success());

    let mut on_second = first.request("/sapi/endless.php").begin();
    second.await_line("message", "waiting");
    let _third = replace(&first, &[]);
    second.process.terminate();
    assert!(on_second.response().status == 503 && second.process.wait().success());
    assert_eq!(first.get("/hello.php").text(), "hello");
}

#[test]
fn a_change_to_the_server_is_applied_and_only_a_changed_address_is_bound_anew() {
    let [kept, dropped, added] = [(); 3].map(|()| free_address());
    let preamble = format!("[server]\nlisten_addr = '{kept}'\ninternal_addr = '{dropped}'\nmax_connections = 100");
    let from_manifest = [("LISTEN_ADDR", "")];
    let old = Server::with_preamble(&preamble, &[Tenant::classic()], &from_manifest);
    let mut held = old.request("/faults/hold.php").begin();
    old.await_line("message", "holding");
    old.edit_manifest(|text| text.replace(&dropped.to_string(), &added.to_string()).replace("= 100", "= 200"));

    let new = replace(&old, &from_manifest);
    assert_eq!((new.address, new.listener("internal_address")), (kept, added));
    assert_eq!(new.internal("/config").json()["max_connections"], 200);
    assert!(TcpStream::connect(dropped).is_err());
    assert_eq!(old.kraal(&["reload"]), (true, "reloaded: 0 added, 0 changed, 0 removed\n".into()));
    old.release_scripts();
    assert_eq!(held.response().status, 200);
}

#[test]
fn an_address_can_change_to_one_that_overlaps_it() {
    let old = Tenant::classic().serve();
    // This is the same loopback address on a socket of IPv6, so the kernel refuses a plain bind.
    let mapped: SocketAddr = format!("[::ffff:127.0.0.1]:{}", old.address.port()).parse().unwrap();
    assert!(std::net::TcpListener::bind(mapped).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse));
    let new = replace(&old, &[("LISTEN_ADDR", &mapped.to_string())]);
    assert_eq!((new.address, &*old.get("/hello.php").text()), (mapped, "hello"));
}

#[test]
fn a_successor_that_fails_leaves_the_old_server_as_it_was() {
    let old = serve("daemons = [{ run = 'upgrade/job.php daemon' }]");
    wait_until("the daemon", || steps(&old, "daemon") == ["1 start"]);
    set_release(&old, 2);
    let good = old.read("kraal.toml");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let error = fail_to_replace(&old, &[("HTTPS_ADDR", &taken.local_addr().unwrap().to_string())]);
    assert!(error.contains("cannot listen on"), "{error}");
    old.write("kraal.toml", &format!("no_such_key = 1\n{good}"));
    assert!(fail_to_replace(&old, &[]).contains("no_such_key"));
    // An error in an included file disables only its own tenants, so a cold start would succeed.
    old.write("kraal.toml", "include = ['classic.toml']");
    old.write("classic.toml", "[tenants.classic]\nhosts = ['classic']\ndir = 'classic'\nworkers = 'many'");
    let error = fail_to_replace(&old, &[]);
    assert!(error.contains("would take down `classic`"), "{error}");
    old.write("kraal.toml", &good.replace("env.RELEASE", "document_root = 'missing'\nenv.RELEASE"));
    let error = fail_to_replace(&old, &[]);
    assert!(error.contains("would take down `classic`") && error.contains("document root"), "{error}");
    old.write("kraal.toml", &good);

    for (count, signal) in [(5, Signal::KILL), (6, Signal::TERM)] {
        let mut successor = begin_slow_replace(&old);
        assert_eq!(release(&old), "1");
        successor.signal(signal);
        successor.wait();
        old.await_lines(count, "event", "replace_failed");
    }

    // This one dies at the last moment, while the old server is holding back commands.
    let mut control = BufReader::new(UnixStream::connect(old.folder.path().join("state/control.sock")).unwrap());
    for (line, expected) in [("replace\n", "Offer"), ("{\"Ready\":{}}\n", "Paused")] {
        control.get_mut().write_all(line.as_bytes()).unwrap();
        let mut answer = String::new();
        control.read_line(&mut answer).unwrap();
        assert!(answer.contains(expected), "{answer}");
    }
    drop(control);
    old.await_lines(7, "event", "replace_failed");

    assert_eq!((&*release(&old), steps(&old, "daemon")), ("1", vec!["1 start".to_owned()]));
    assert!(old.kraal(&["reload"]).0 && release(&old) == "2" && old.log_lines("event", "replaced").is_empty());
}

#[test]
fn a_successor_that_hangs_blocks_neither_the_old_server_nor_the_next_and_never_takes_over() {
    let mut old = serve("");
    let hung = begin_slow_replace(&old);
    hung.signal(Signal::STOP);
    old.write("slow/data/go", "");
    set_release(&old, 2);
    assert!(old.kraal(&["reload"]).0 && release(&old) == "2");

    set_release(&old, 3);
    let _new = replace(&old, &[]);
    assert!(old.process.wait().success());
    hung.signal(Signal::CONT);
    assert!(error_of(hung).contains("a later `--replace` has taken its place"));
    assert_eq!(release(&old), "3");
}

#[test]
fn changes_that_the_old_server_acknowledges_meanwhile_are_in_effect_in_the_new_one() {
    let mut old = serve("mode = 'worker'\nentry = 'worker.php'\nworkers = 1");
    assert_eq!(release(&old), "1");
    let worker = old.read("classic/worker.php");
    let deploy = |code: u32| {
        let start = format!("<?php define('CODE', {code}); touch('/app/data/booted');");
        old.write("classic/worker.php", &worker.replacen("<?php", &start, 1));
    };
    deploy(1);
    let _successor = begin_slow_replace(&old);
    wait_until("the successor's worker", || old.path("data/booted").exists());
    deploy(22);
    assert!(old.kraal(&["restart", "classic"]).0);
    old.write("shop/index.html", "shop");
    let tenant = json!({ "name": "shop", "declaration": { "hosts": ["shop"], "dir": "shop" } });
    assert_eq!(api::request(old.listener("internal_address"), "POST", "/tenants", Some(&tenant)).send().status, 201);
    assert!(old.log_lines("event", "replaced").is_empty());

    old.write("slow/data/go", "");
    assert!(old.process.wait().success());
    assert_eq!(old.request_to("shop", "/index.html").send().text(), "shop");
    assert_eq!(old.evaluate("return CODE;"), 22);
}

#[test]
fn the_new_server_answers_the_api_on_connections_that_the_old_one_has() {
    let old = Server::with_preamble(&format!("[server]\n{API_KEYS}"), &[Tenant::classic()], &[]);
    old.write("shop/index.html", "shop");
    let tenant = json!({ "name": "shop", "declaration": { "hosts": ["shop"], "dir": "shop" } });
    let add = api::request(old.listener("internal_address"), "POST", "/tenants", None);
    let add = add.post("application/json", format!("{tenant:#}")).bytes();
    // Each request lacks its last byte, so its connection stays open however long the upgrade takes.
    let (most, last) = add.split_at(add.len() - 1);
    let connections = [(); 3].map(|()| {
        let mut connection = api::request(old.listener("internal_address"), "GET", "/tenants", None).begin();
        assert_eq!(connection.response().status, 200);
        connection.write_bytes(most);
        connection
    });
    let finish = |mut connection: Connection| {
        connection.write_bytes(last);
        connection.response().status
    };
    let [first, second, third] = connections;

    let _new = replace(&old, &[]);
    assert_eq!([finish(first), finish(second)], [201, 409]);
    assert_eq!(old.request_to("shop", "/index.html").send().text(), "shop");
    old.edit_manifest(|text| text.replace(api::TOKEN, "the-next-token-for-the-tests"));
    assert!(old.kraal(&["reload"]).0);
    assert_eq!(finish(third), 401);
}

#[test]
fn if_the_old_server_is_killed_meanwhile_the_new_one_serves_the_clients_that_have_waited() {
    let mut old = serve("");
    set_release(&old, 2);
    let _successor = begin_slow_replace(&old);
    old.process.signal(Signal::KILL);
    old.process.wait();
    let mut waiting = release_request(&old).begin();
    old.write("slow/data/go", "");
    assert_eq!(waiting.response().text(), "2");
}

#[test]
fn a_tenant_that_has_broken_its_own_files_does_not_prevent_an_upgrade() {
    let mut old = serve("entry = 'hello.php'");
    fs::remove_file(old.path("hello.php")).unwrap();
    let _new = replace(&old, &[]);
    assert!(old.process.wait().success());
}

#[test]
fn two_successors_that_start_together_take_over_in_turn() {
    let mut old = serve("");
    let mut successors = in_parallel(2, |_| replace(&old, &[]));
    assert!(old.process.wait().success());
    successors.sort_by_key(|server| server.await_line("event", "took_over")["predecessor"] != old.process.0.id());
    assert!(successors[0].process.wait().success());
    assert_eq!(release(&old), "1");
}

#[test]
fn with_no_running_server_it_just_starts_and_it_needs_a_manifest() {
    let mut old = serve("");
    old.process.signal(Signal::KILL);
    old.process.wait();
    let new = replace(&old, &[]);
    assert_eq!(new.request_to("classic", "/hello.php").send().text(), "hello");
    let files = [("kraal.toml", "[tenants.site]\nhosts = ['site']\ndir = 'site'"), ("site/", "")];
    let fresh = Server::start(folder_with(&files), &["--replace", "kraal.toml"], &[]);
    assert!(fresh.kraal(&["status"]).0);
    assert_eq!(fresh.kraal(&["serve", "--replace", "."]), (false, "kraal: --replace needs a manifest\n".into()));
}

/// What `upgrade/job.php` has recorded under this name.
fn steps(server: &Server, name: &str) -> Vec<String> {
    fs::read_to_string(server.path("data").join(name)).unwrap_or_default().lines().map(str::to_owned).collect()
}

#[test]
fn a_job_starts_in_the_newest_server_only_when_its_run_in_the_oldest_has_ended() {
    let first = serve(
        "daemons = [{ run = 'upgrade/job.php daemon', grace = '5min' }]
        cron = [{ schedule = '* * * * * *', run = 'upgrade/job.php cron' }, { schedule = '* * * * * *', run = 'hello.php' }]",
    );
    wait_until("the daemon", || steps(&first, "daemon") == ["1 start"]);
    first.write("classic/data/hold", "");
    let cron_before = eventually("a run that holds", || {
        std::thread::sleep(Duration::from_millis(1500));
        Some(steps(&first, "cron")).filter(|steps| steps.len() % 2 == 1)
    });
    set_release(&first, 2);
    let _second = replace(&first, &[]);
    set_release(&first, 3);
    let third = replace(&first, &[]);

    // Only the jobs that are running wait.
    third.await_lines(2, "message", "hello");
    assert_eq!((steps(&first, "daemon").len(), steps(&first, "cron")), (1, cron_before.clone()));
    fs::remove_file(first.path("data/hold")).unwrap();
    wait_until("both jobs", || ["daemon", "cron"].iter().all(|job| steps(&first, job).contains(&"3 start".into())));
    assert_eq!(steps(&first, "daemon"), ["1 start", "1 end", "3 start"]);
    assert_eq!(steps(&first, "cron")[cron_before.len()..][..2], ["1 end", "3 start"]);
}

#[test]
fn a_job_whose_arguments_have_changed_waits_for_its_old_form_and_the_other_jobs_do_not() {
    let first = serve(
        "daemons = [{ run = 'upgrade/job.php daemon a', grace = '5min' }]
        cron = [{ schedule = '* * * * * *', run = 'hello.php' }]",
    );
    wait_until("the daemon", || steps(&first, "daemon") == ["1 start"]);
    let mut expected = vec!["1 start".to_owned()];
    let change = |release, old, new| {
        first.write("classic/data/hold", "");
        set_release(&first, release);
        first.edit_manifest(|text| text.replace(&format!("daemon {old}"), &format!("daemon {new}")));
    };
    let mut assert_it_waits = |server: &Server, old: u32, new: u32| {
        server.await_lines(server.log_lines("message", "hello").len() + 2, "message", "hello");
        assert_eq!(steps(&first, "daemon"), expected);
        fs::remove_file(first.path("data/hold")).unwrap();
        expected.extend([format!("{old} end"), format!("{new} start")]);
        wait_until("the new daemon", || steps(&first, "daemon") == expected);
    };
    for (release, old, new) in [(2, "a", "b"), (3, "b", "a")] {
        change(release, old, new);
        assert!(first.kraal(&["reload"]).0);
        assert_it_waits(&first, release - 1, release);
    }
    change(4, "a", "c");
    let _second = replace(&first, &[]);
    set_release(&first, 5);
    assert_it_waits(&replace(&first, &[]), 3, 5);
}

#[test]
fn a_period_that_falls_in_the_hand_over_runs_once() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut old = serve("");
    // Each job is due once a minute. `ran` and `same` are due while the successor boots, and run in the old server. `owed`
    // falls due again during its own run, before the successor has started, which must make up for it.
    let start = now() + 4;
    let [first, second, later] = [start, start + 4, start + 8].map(|time| time % 60);
    let jobs = format!(
        "cron = [{{ schedule = '{first},{second} * * * * *', run = 'upgrade/job.php owed' }}, \
         {{ schedule = '{later} * * * * *', run = ['-r', 'file_put_contents(\"data/same\", \"ran\\n\", FILE_APPEND);'] }}, \
         {{ schedule = '{later} * * * * *', run = ['-r', 'file_put_contents(\"data/ran\", \"ran\\n\", FILE_APPEND);'] }}]"
    );
    old.write("classic/data/hold", "");
    old.edit_manifest(|text| text.replace("env.RELEASE", &format!("{jobs}\nenv.RELEASE")));
    assert!(old.kraal(&["reload"]).0);
    wait_until("the second period", || !steps(&old, "owed").is_empty() && now() > start + 4);

    // The successor has `ran` with other arguments.
    set_release(&old, 2);
    old.edit_manifest(|text| text.replace("data/ran", "/app/data/ran"));
    let _successor = begin_slow_replace(&old);
    wait_until("the other jobs", || !steps(&old, "ran").is_empty() && !steps(&old, "same").is_empty());
    old.write("slow/data/go", "");
    old.await_line("event", "replaced");
    fs::remove_file(old.path("data/hold")).unwrap();
    assert!(old.process.wait().success());
    wait_until("the run that is owed", || steps(&old, "owed").len() >= 4);
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(steps(&old, "owed"), ["1 start", "1 end", "2 start", "2 end"]);
    assert_eq!([steps(&old, "ran"), steps(&old, "same")], [["ran"]; 2]);
}

#[test]
fn the_new_server_leaves_the_old_ones_temporary_files_alone() {
    let old = serve("");
    let code = "$file = tmpfile(); error_log('made'); while (!file_exists('/app/data/go')) usleep(10000);
        return file_exists(stream_get_meta_data($file)['uri']);";
    let mut running = old.script(code).begin();
    old.await_line("message", "made");
    let _new = replace(&old, &[]);
    assert_eq!(release(&old), "1");
    old.release_scripts();
    assert_eq!(running.response().text(), "true");
}
