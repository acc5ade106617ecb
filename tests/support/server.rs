//! Describes tenants, starts `kraal serve` for them in a temporary folder, and collects its log.

use super::client::{Request, Response};
use super::process::{Process, copy_folder};
use super::{KRAAL, checkout, current_uid, eventually, kraal_in};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tempfile::TempDir;

/// A tenant for the manifest. Its folder is a copy of a fixture, and its name is also its host name.
#[derive(Clone)]
pub struct Tenant {
    name: &'static str,
    fixture: &'static str,
    keys: String,
}

impl Tenant {
    pub fn new(name: &'static str, fixture: &'static str) -> Self {
        Self { name, fixture, keys: String::new() }
    }

    /// A tenant that serves `fixtures/site`, with a writable `data` folder.
    pub fn site(name: &'static str) -> Self {
        Self::new(name, "site").with("writable = ['data']")
    }

    pub fn classic() -> Self {
        Self::site("classic")
    }

    pub fn worker() -> Self {
        Self::site("worker").with("mode = 'worker'\nentry = 'worker.php'")
    }

    pub fn frankenphp() -> Self {
        Self::site("frankenphp").with("mode = 'worker'\nentry = 'frankenphp.php'")
    }

    pub fn snapshot() -> Self {
        Self::site("snapshot").with("mode = 'snapshot'\nentry = 'worker.php'")
    }

    pub fn frankenphp_snapshot() -> Self {
        Self::site("frankenphp-snapshot").with("mode = 'snapshot'\nentry = 'frankenphp.php'")
    }

    pub fn one_per_mode() -> [Self; 5] {
        [Self::classic(), Self::worker(), Self::frankenphp(), Self::snapshot(), Self::frankenphp_snapshot()]
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Appends TOML lines to the tenant's table in the manifest.
    pub fn with(self, keys: &str) -> Self {
        Self { keys: format!("{}{keys}\n", self.keys), ..self }
    }

    pub fn serve(self) -> Server {
        Server::of(&[self])
    }
}

/// Runs `test` once for each mode, on a tenant that has one instance and these manifest keys.
pub fn in_every_mode(keys: &str, test: impl Fn(&Server)) {
    for tenant in Tenant::one_per_mode() {
        println!("as {}", tenant.name);
        test(&tenant.with("workers = 1").with(keys).serve());
    }
}

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    /// The host name of the first tenant, which `get`, `request` and the like address.
    host: &'static str,
    log: Arc<Mutex<Vec<Value>>>,
    pub folder: TempDir,
}

impl Server {
    pub fn of(tenants: &[Tenant]) -> Self {
        Self::with_variables(tenants, &[])
    }

    pub fn with_variables(tenants: &[Tenant], variables: &[(&str, &str)]) -> Self {
        Self::with_preamble("", tenants, variables)
    }

    /// `preamble` is the TOML that comes before the tenants in the manifest, such as `[server]`.
    pub fn with_preamble(preamble: &str, tenants: &[Tenant], variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut manifest = format!("{preamble}\n");
        for Tenant { name, fixture, keys } in tenants {
            copy_folder(&checkout().join("tests/fixtures").join(fixture), &folder.path().join(name));
            fs::create_dir_all(folder.path().join(name).join("data")).unwrap();
            manifest += &format!("[tenants.{name}]\nhosts = ['{name}']\ndir = '{name}'\n{keys}\n");
        }
        fs::write(folder.path().join("kraal.toml"), manifest).unwrap();
        let mut server = Self::start(folder, &["kraal.toml"], variables);
        server.host = tenants[0].name;
        server
    }

    pub fn start(folder: TempDir, arguments: &[&str], variables: &[(&str, &str)]) -> Self {
        Self::start_as(Command::new(KRAAL).args(["serve", "--user", &current_uid()]).args(arguments), folder, variables)
    }

    /// Starts the server as root of a new user and mount namespace. The shell command `mounts` runs there first.
    pub fn start_with_mounts(mounts: &str, folder: TempDir, variables: &[(&str, &str)]) -> Self {
        let script = format!(r#"{mounts} && exec "$0" serve --user 0 kraal.toml"#);
        let mut unshare = Command::new("/usr/bin/unshare");
        unshare.args(["--map-root-user", "--mount", "/bin/sh", "-c", &script, KRAAL]);
        Self::start_as(&mut unshare, folder, variables)
    }

    /// Starts the server with a command of the caller's, and waits until it listens.
    pub fn start_as(command: &mut Command, folder: TempDir, variables: &[(&str, &str)]) -> Self {
        command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
            .env_clear()
            .env("LISTEN_ADDR", "127.0.0.1:0")
            .env("RUST_LOG", "kraal=debug")
            .envs(variables.iter().copied());
        let mut process = Process::start(command);

        let log = Arc::<Mutex<Vec<Value>>>::default();
        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let collected = log.clone();
        std::thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                let mut entry: Value =
                    serde_json::from_str(&line).unwrap_or_else(|_| panic!("not a JSON line: {line}"));
                entry["fields"]["level"] = entry["level"].take();
                collected.lock().unwrap().push(entry["fields"].take());
            }
        });
        let lines = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let collected = log.clone();
        let stderr_reader = std::thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                collected.lock().unwrap().push(json!({ "stderr": line }));
            }
        });
        let address = eventually("the server to listen", || {
            assert!(!stderr_reader.is_finished(), "the server has ended: {:?}", log.lock().unwrap());
            log.lock().unwrap().iter().find_map(|line| line["address"].as_str()?.parse().ok())
        });
        Self { process, address, host: "localhost", log, folder }
    }

    /// The address of another listener. `field` is `https_address` or `internal_address`.
    pub fn listener(&self, field: &str) -> SocketAddr {
        self.await_line("event", "listening")[field].as_str().unwrap().parse().unwrap()
    }

    /// Sends a GET request to the internal listener.
    pub fn internal(&self, target: &str) -> Response {
        Request::new(self.listener("internal_address"), "localhost", target).send()
    }

    pub fn request_to(&self, host: &str, target: &str) -> Request {
        Request::new(self.address, host, target)
    }

    pub fn request(&self, target: &str) -> Request {
        self.request_to(self.host, target)
    }

    pub fn get(&self, target: &str) -> Response {
        self.request(target).send()
    }

    /// Calls a PHP function, and returns its result or its warning. The tenant must serve `fixtures/site`.
    pub fn call_in(&self, host: &str, function: &str, arguments: &[&str]) -> Value {
        let query: String = arguments.iter().map(|argument| format!("&a[]={argument}")).collect();
        self.request_to(host, &format!("/files/call.php?f={function}{query}")).send().json()
    }

    pub fn call(&self, function: &str, arguments: &[&str]) -> Value {
        self.call_in(self.host, function, arguments)
    }

    /// Evaluates PHP code, and returns its result. The tenant must serve `fixtures/site`.
    #[track_caller]
    pub fn evaluate_in(&self, host: &str, code: &str) -> Value {
        self.request_to(host, "/evaluate.php").post("text/plain", code).send().json()
    }

    #[track_caller]
    pub fn evaluate(&self, code: &str) -> Value {
        self.evaluate_in(self.host, code)
    }

    /// Builds a request that runs PHP code as `evaluate_in` does, but from a file, so that its closures can be async
    /// tasks. The code can use the helpers in `api/check.php`.
    pub fn script_in(&self, host: &str, code: &str) -> Request {
        let name = format!("script-{}.php", fastrand::u64(..));
        let shared = "use OxPHP\\Shared\\{Channel, Counter, Flag, Map, Mutex, Once, Pool, Registry};";
        let script =
            format!("<?php {shared} require_once 'api/check.php'; echo json_encode((function () {{ {code} }})());");
        self.write(&format!("{host}/{name}"), &script);
        self.request_to(host, &format!("/{name}"))
    }

    pub fn script(&self, code: &str) -> Request {
        self.script_in(self.host, code)
    }

    #[track_caller]
    pub fn run(&self, code: &str) -> Value {
        self.script(code).send().json()
    }

    /// Asserts that a PHP function fails with a warning that contains `reason`.
    #[track_caller]
    pub fn assert_refused(&self, function: &str, arguments: &[&str], reason: &str) {
        let result = self.call(function, arguments);
        assert!(
            result.as_str().is_some_and(|warning| warning.contains(reason)),
            "{function}{arguments:?} gave {result}"
        );
    }

    /// The random ID of the worker that serves the request, which changes when the worker is replaced.
    pub fn worker_id_in(&self, host: &str) -> String {
        self.request_to(host, "/workers/instance.php").send().text()
    }

    pub fn worker_id(&self) -> String {
        self.worker_id_in(self.host)
    }

    /// Runs a `kraal` command in the server's folder.
    pub fn kraal(&self, arguments: &[&str]) -> (bool, String) {
        kraal_in(self.folder.path(), arguments)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: &str) {
        super::write(self.folder.path(), name, contents);
    }

    pub fn edit_manifest(&self, edit: impl FnOnce(String) -> String) {
        self.write("kraal.toml", &edit(self.read("kraal.toml")));
    }

    /// Stops the server, and starts another on the same manifest.
    pub fn restart_process(&mut self) {
        self.process.terminate();
        assert!(self.process.wait().success());
        let folder = std::mem::replace(&mut self.folder, tempfile::tempdir().unwrap());
        let mut next = Self::start(folder, &["kraal.toml"], &[]);
        next.host = self.host;
        *self = next;
    }

    /// The path of a file in the first tenant's folder.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(self.host).join(relative)
    }

    /// Creates `data/go`. Fixtures such as `faults/hold.php` block until that file exists.
    pub fn release_scripts(&self) {
        fs::write(self.path("data/go"), "").unwrap();
    }

    /// The log lines so far in which `field` contains `text`.
    pub fn log_lines(&self, field: &str, text: &str) -> Vec<Value> {
        let matches = |line: &&Value| line[field].as_str().is_some_and(|value| value.contains(text));
        self.log.lock().unwrap().iter().filter(matches).cloned().collect()
    }

    /// Waits until at least `count` log lines have `text` in `field`, and returns all that do.
    #[track_caller]
    pub fn await_lines(&self, count: usize, field: &str, text: &str) -> Vec<Value> {
        eventually(text, || Some(self.log_lines(field, text)).filter(|lines| lines.len() >= count))
    }

    #[track_caller]
    pub fn await_line(&self, field: &str, text: &str) -> Value {
        self.await_lines(1, field, text).remove(0)
    }
}

impl Drop for Server {
    /// Prints the end of the log if the test has failed. Otherwise asserts that the server wrote nothing to stderr.
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut log = self.log.lock().unwrap();
            // A test that polls until it times out fills the end of the log with repeated lines.
            log.dedup();
            for line in log.iter().rev().take(30).rev() {
                println!("{line}");
            }
        } else {
            let stderr = self.log_lines("stderr", "");
            assert!(stderr.is_empty(), "the server has panicked, or complained: {stderr:?}");
        }
        // Many tests end with a request still blocked, and the server would spend all of a longer grace period draining it.
        self.process.stop(Duration::from_millis(200));
    }
}
