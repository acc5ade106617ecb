//! Runs `docs/guides/tutorial.md` as a reader would.
//!
//! In a `console` block, each line that starts with `$ ` is a command, and the lines after it are its output, in which
//! `...` matches any text. Any other block is a file, which the last sentence before it names: "Create `PATH`:",
//! "Replace `PATH`:" or "Append to `PATH`:". Where the prose says "Ctrl-C", the server gets one.
//!
//! The tutorial uses fixed ports, so the test has a network namespace of its own, and needs root. Inside it, Pebble
//! stands in for Let's Encrypt, and the tutorial's domain resolves to loopback.

use super::markdown::{code_spans, sections};
use crate::support::process::{Process, output_of};
use crate::support::tls::{ECDSA, certificate};
use crate::support::{KRAAL, eventually};
use regex_lite::Regex;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// The ordinary user who follows the tutorial: Debian's `www-data`.
const READER: u32 = 33;
const DOMAIN: &str = "shop.example";
const DNS: &str = "127.0.0.1:8053";
const ACME: &str = "127.0.0.1:14000";
const ACME_MANAGEMENT: &str = "127.0.0.1:15000";

#[test]
fn the_tutorial_runs_as_written() {
    // Only this thread and its child processes enter the namespace.
    std::thread::spawn(|| {
        enter_network_namespace();
        follow_tutorial(&Machine::new());
    })
    .join()
    .unwrap();
}

#[expect(unsafe_code, reason = "rustix has no safe way to create a namespace")]
fn enter_network_namespace() {
    // SAFETY: only `UnshareFlags::FILES` is unsound, because it gives threads different descriptor tables.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("this test needs root");
    output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
}

fn follow_tutorial(machine: &Machine) {
    let mut server = None;
    let mut fetched_https = false;
    for section in sections("docs/guides/tutorial.md") {
        if section.prose.contains("Ctrl-C") {
            server.take().map(ServerTerminal::interrupt).expect("no server is running");
        }
        if section.language == "console" {
            for step in format!("\n{}", section.code).split("\n$ ").skip(1) {
                let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
                println!("$ {command}");
                if command.trim_start_matches("sudo ").starts_with("kraal serve") {
                    server = Some(ServerTerminal::start(machine, command, shown));
                } else {
                    let printed = output_of(machine.command("sh", command).args(["-c", command]));
                    assert!(matches(shown, &printed), "the tutorial shows:\n{shown}\nbut it printed:\n{printed}");
                    fetched_https |= command.starts_with("curl https://");
                }
            }
        } else if !section.code.is_empty() {
            machine.write_file(&section.prose, &section.code);
        }
    }
    assert!(fetched_https);
    server.unwrap().interrupt();
}

/// Whether a command's output is what the tutorial shows.
fn matches(shown: &str, printed: &str) -> bool {
    let literals: Vec<_> = shown.trim_end().split("...").map(regex_lite::escape).collect();
    // A `...` on a line of its own may also stand for no line at all.
    let pattern = literals.join(".*").replace("\n.*\n", "\n(.*\n)?");
    let printed = Regex::new("\x1b\\[[0-9;]*m|\r").unwrap().replace_all(printed, "");
    Regex::new(&format!(r"(?s)^{pattern}\s*$")).unwrap().is_match(&printed)
}

/// The reader's machine: `kraal` on the `PATH`, an empty working directory, and a certificate authority.
struct Machine {
    _authority: [Process; 2],
    root: TempDir,
}

impl Machine {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        // The reader may not be able to reach the build directory.
        fs::copy(KRAAL, root.path().join("kraal")).unwrap();
        // Commands that start with `sudo` are already run as root.
        fs::write(root.path().join("sudo"), "#!/bin/sh\nexec \"$@\"\n").unwrap();
        fs::set_permissions(root.path().join("sudo"), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(root.path().join("work")).unwrap();
        chown(root.path().join("work"), Some(READER), Some(READER)).unwrap();
        Self { _authority: start_authority(root.path()), root }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Starts `program` with the reader's environment, as the user that `line` runs as.
    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("work")).env_clear();
        command.env("PATH", format!("{}:/usr/bin:/bin", self.root.path().display()));
        command.env("USER", "www-data").env("CURL_HOME", self.root.path());
        command.env("ACME_DIRECTORY", format!("https://{ACME}/dir")).env("SSL_CERT_FILE", self.path("pebble.crt"));
        if !line.starts_with("sudo ") {
            command.uid(READER).gid(READER);
        }
        command
    }

    /// Writes the file that the last sentence of `prose` names.
    fn write_file(&self, prose: &str, contents: &str) {
        let sentence = prose.trim_end().rsplit(". ").next().unwrap().rsplit("\n\n").next().unwrap();
        let path = self.path("work").join(code_spans(sentence).last().expect("the block names no file"));
        let before = if sentence.starts_with("Append") { fs::read_to_string(&path).unwrap() } else { String::new() };
        fs::write(&path, before + contents).unwrap();
        chown(path, Some(READER), Some(READER)).unwrap();
    }
}

/// Starts Pebble and its DNS server, and writes a `.curlrc` that trusts only Pebble's root certificate.
fn start_authority(directory: &Path) -> [Process; 2] {
    let mut dns = Command::new("pebble-challtestsrv");
    dns.args(["-dns01", DNS, "-defaultIPv6=", "-http01=", "-https01=", "-tlsalpn01="]);
    let dns = Process::start_listening(&mut dns, DNS.parse().unwrap());

    certificate(directory, "pebble", "127.0.0.1", ECDSA);
    let config = serde_json::json!({ "pebble": {
        "listenAddress": ACME, "managementListenAddress": ACME_MANAGEMENT, "httpPort": 80,
        "certificate": "pebble.crt", "privateKey": "pebble.key",
    }});
    fs::write(directory.join("pebble.json"), config.to_string()).unwrap();
    let mut pebble = Command::new("pebble");
    pebble.current_dir(directory).args(["-config", "pebble.json", "-dnsserver", DNS]).stderr(Stdio::null());
    pebble.env("PEBBLE_VA_NOSLEEP", "1").env("PEBBLE_WFE_NONCEREJECT", "0");
    let pebble = Process::start_listening(&mut pebble, ACME_MANAGEMENT.parse().unwrap());

    let mut curl = Command::new("curl");
    curl.current_dir(directory).args(["--disable", "--noproxy", "*", "--cacert", "pebble.crt", "--output", "root.crt"]);
    output_of(curl.arg(format!("https://{ACME_MANAGEMENT}/roots/0")));
    let root = directory.join("root.crt");
    let curlrc = format!("cacert {}\nconnect-to {DOMAIN}::127.0.0.1:\nmax-time 60\n", root.display());
    fs::write(directory.join(".curlrc"), curlrc).unwrap();
    [dns, pebble]
}

/// `kraal serve` on a pseudo-terminal, where it logs readable lines rather than JSON.
struct ServerTerminal {
    script: Process,
    transcript: PathBuf,
}

impl ServerTerminal {
    /// Returns once the server has printed what the tutorial shows.
    fn start(machine: &Machine, line: &str, shown: &str) -> Self {
        let transcript = machine.path("transcript");
        let mut script = machine.command("script", line);
        script.args(["--quiet", "--return", "--command", &format!("exec {line}"), "/dev/null"]);
        script.stdin(Stdio::piped()).stdout(File::create(&transcript).unwrap());
        let mut terminal = Self { script: Process(script.spawn().unwrap()), transcript };
        eventually(shown, || {
            assert!(terminal.script.0.try_wait().unwrap().is_none(), "the server has exited");
            matches(shown, &fs::read_to_string(&terminal.transcript).unwrap()).then_some(())
        });
        terminal
    }

    /// Types Ctrl-C, and waits for a clean exit.
    fn interrupt(mut self) {
        self.script.0.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
        assert!(self.script.wait().success());
    }
}

impl Drop for ServerTerminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", fs::read_to_string(&self.transcript).unwrap_or_default());
        }
    }
}
