//! A running `kraal serve`, in a folder of its own.

use super::client::{Request, Response};
use super::process::{Process, copy_folder};
use super::{KRAAL, checkout, eventually, kraal_in, own_user};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

/// A tenant with a copy of a fixture as its folder, and its name as its host.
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

    pub fn of_site(name: &'static str) -> Self {
        Self::new(name, "site").with("writable = ['data']")
    }

    pub fn classic() -> Self {
        Self::of_site("classic")
    }

    pub fn worker() -> Self {
        Self::of_site("worker").with("mode = 'worker'\nentry = 'worker.php'")
    }

    pub fn frankenphp() -> Self {
        Self::of_site("frankenphp").with("mode = 'worker'\nentry = 'frankenphp.php'")
    }

    pub fn snapshot() -> Self {
        Self::of_site("snapshot").with("mode = 'snapshot'\nentry = 'worker.php'")
    }

    pub fn frankenphp_snapshot() -> Self {
        Self::of_site("frankenphp-snapshot").with("mode = 'snapshot'\nentry = 'frankenphp.php'")
    }

    pub fn of_each_kind() -> [Self; 5] {
        [Self::classic(), Self::worker(), Self::frankenphp(), Self::snapshot(), Self::frankenphp_snapshot()]
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// Adds lines to its table.
    pub fn with(self, keys: &str) -> Self {
        Self { keys: format!("{}{keys}\n", self.keys), ..self }
    }

    pub fn serve(self) -> Server {
        Server::of(&[self])
    }
}

/// Runs a test on a tenant of each kind, with one instance and these keys.
pub fn in_every_mode(keys: &str, test: impl Fn(&Server)) {
    for tenant in Tenant::of_each_kind() {
        println!("as {}", tenant.name);
        test(&tenant.with("workers = 1").with(keys).serve());
    }
}

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    /// The host of the first tenant.
    host: &'static str,
    log: Arc<Mutex<Vec<Value>>>,
    pub folder: TempDir,
}

impl Server {
    pub fn of(tenants: &[Tenant]) -> Self {
        Self::with_variables(tenants, &[])
    }

    pub fn with_variables(tenants: &[Tenant], variables: &[(&str, &str)]) -> Self {
        Self::with_top("", tenants, variables)
    }

    /// `top` comes before the tenants in the manifest.
    pub fn with_top(top: &str, tenants: &[Tenant], variables: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut manifest = format!("{top}\n");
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
        Self::start_as(Command::new(KRAAL).args(["serve", "--user", &own_user()]).args(arguments), folder, variables)
    }

    pub fn start_as(command: &mut Command, folder: TempDir, variables: &[(&str, &str)]) -> Self {
        command.current_dir(&folder).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
            .env_clear()
            .env("LISTEN_ADDR", "127.0.0.1:0")
            .env("RUST_LOG", "kraal=debug")
            .envs(variables.iter().copied());
        let mut process = Process::start(command);

        let log = Arc::<Mutex<Vec<Value>>>::default();
        let (lines, collected) = (BufReader::new(process.0.stdout.take().unwrap()).lines(), log.clone());
        std::thread::spawn(move || {
            for line in lines.map(Result::unwrap) {
                let mut entry: Value =
                    serde_json::from_str(&line).unwrap_or_else(|_| panic!("not a JSON line: {line}"));
                entry["fields"]["level"] = entry["level"].take();
                collected.lock().unwrap().push(entry["fields"].take());
            }
        });
        let (lines, collected) = (BufReader::new(process.0.stderr.take().unwrap()).lines(), log.clone());
        let complaints = std::thread::spawn(move || {
            lines.map(Result::unwrap).for_each(|line| collected.lock().unwrap().push(json!({ "stderr": line })));
        });
        let address = eventually("the server to listen", || {
            assert!(!complaints.is_finished(), "the server has ended: {:?}", log.lock().unwrap());
            log.lock().unwrap().iter().find_map(|line| line["address"].as_str()?.parse().ok())
        });
        Self { process, address, host: "localhost", log, folder }
    }

    /// Another of its addresses: `https_address` or `internal_address`.
    pub fn listener(&self, field: &str) -> SocketAddr {
        self.await_line("event", "listening")[field].as_str().unwrap().parse().unwrap()
    }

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

    /// The result of a PHP function in a tenant that has the fixture `site`, or its warning.
    pub fn call_in(&self, host: &str, function: &str, arguments: &[&str]) -> Value {
        let query: String = arguments.iter().map(|argument| format!("&a[]={argument}")).collect();
        self.request_to(host, &format!("/files/call.php?f={function}{query}")).send().json()
    }

    pub fn call(&self, function: &str, arguments: &[&str]) -> Value {
        self.call_in(self.host, function, arguments)
    }

    /// What PHP code returns in a tenant that has the fixture `site`.
    #[track_caller]
    pub fn evaluate_in(&self, host: &str, code: &str) -> Value {
        self.request_to(host, "/evaluate.php").post("text/plain", code).send().json()
    }

    #[track_caller]
    pub fn evaluate(&self, code: &str) -> Value {
        self.evaluate_in(self.host, code)
    }

    /// As `evaluate_in`, but the code is in a file, so that its closures can be async tasks. It can use `api/check.php`.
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

    #[track_caller]
    pub fn assert_refused(&self, function: &str, arguments: &[&str], reason: &str) {
        let result = self.call(function, arguments);
        assert!(
            result.as_str().is_some_and(|warning| warning.contains(reason)),
            "{function}{arguments:?} gave {result}"
        );
    }

    /// Runs a command in the server's folder.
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
    pub fn start_again(&mut self) {
        self.process.ask_to_stop();
        assert!(self.process.wait().success());
        let folder = std::mem::replace(&mut self.folder, tempfile::tempdir().unwrap());
        let mut next = Self::start(folder, &["kraal.toml"], &[]);
        next.host = self.host;
        *self = next;
    }

    /// A file of the first tenant's.
    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(self.host).join(relative)
    }

    /// Lets go the fixtures that wait for a sign.
    pub fn give_sign(&self) {
        fs::write(self.path("data/go"), "").unwrap();
    }

    /// The fields of each log line so far in which `field` holds `text`.
    pub fn lines(&self, field: &str, text: &str) -> Vec<Value> {
        let holds = |line: &&Value| line[field].as_str().is_some_and(|value| value.contains(text));
        self.log.lock().unwrap().iter().filter(holds).cloned().collect()
    }

    #[track_caller]
    pub fn await_lines(&self, count: usize, field: &str, text: &str) -> Vec<Value> {
        eventually(text, || Some(self.lines(field, text)).filter(|lines| lines.len() >= count))
    }

    #[track_caller]
    pub fn await_line(&self, field: &str, text: &str) -> Value {
        self.await_lines(1, field, text).remove(0)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut log = self.log.lock().unwrap();
            // A long wait fills the end of it with repeats.
            log.dedup();
            log.iter().rev().take(30).rev().for_each(|line| println!("{line}"));
        } else {
            let complaints = self.lines("stderr", "");
            assert!(complaints.is_empty(), "the server has panicked, or complained: {complaints:?}");
        }
    }
}
