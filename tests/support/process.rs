//! Child processes that are stopped when their handle is dropped.

use super::eventually;
use rustix::process::{Pid, Signal, kill_process};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

const INSTALL: &str = "tests/run installs all that the tests need";

pub struct Process(pub Child);

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdin(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {:?}: {error}; {INSTALL}", command.get_program())))
    }

    /// Starts a server, and waits until it accepts connections.
    pub fn start_listening(command: &mut Command, address: SocketAddr) -> Self {
        let mut process = Self::start(command.stdout(Stdio::null()));
        eventually("a server to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} has ended");
            TcpStream::connect(address).ok()
        });
        process
    }

    /// Reads a field of `/proc/PID/status`, such as `VmRSS`, in KiB.
    pub fn status_kib(&self, name: &str) -> u32 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_matches(|character: char| !character.is_ascii_digit()).parse().unwrap()
    }

    /// What each of its descriptors leads to.
    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        let open = std::fs::read_dir(format!("/proc/{}/fd", self.0.id())).unwrap();
        open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok())
    }

    /// How many bodies the server has copied into files, for `sendfile`.
    pub fn bodies_in_files(&self) -> usize {
        self.open_files().filter(|file| file.to_string_lossy().starts_with("/memfd:body")).count()
    }

    /// Resets `VmHWM` to the current resident size, and returns that size in KiB.
    pub fn reset_peak_rss(&self) -> u32 {
        std::fs::write(format!("/proc/{}/clear_refs", self.0.id()), "5").unwrap();
        self.status_kib("VmRSS")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGTERM, and then SIGKILL if the process is still running after `grace`.
    pub fn stop(&mut self, grace: Duration) {
        if self.0.try_wait().unwrap().is_some() {
            return;
        }
        self.terminate();
        let deadline = Instant::now() + grace;
        while Instant::now() < deadline && self.0.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_millis(5));
        }
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("a process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Process {
    /// The grace period lets a server stop its own children.
    fn drop(&mut self) {
        self.stop(Duration::from_secs(1));
    }
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output_of(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot start {:?}: {error}; {INSTALL}", command.get_program()));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn copy_folder(from: &Path, to: &Path) {
    output_of(Command::new("cp").arg("-R").arg("--preserve=timestamps").arg(from).arg(to));
}

/// Finds a free address for a server that cannot pick its own. Each call uses a random loopback IP, so that no other
/// connection takes the port before the server binds it.
pub fn free_address() -> SocketAddr {
    let ip = std::net::Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

/// A browser that can reach `address`, by the name `host`, and nothing else.
pub fn chromium(profile: &Path, host: &str, address: SocketAddr) -> Command {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--no-first-run"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.args(["--no-proxy-server", "--disable-background-networking", "--disable-component-update"]);
    chromium.arg(format!("--host-resolver-rules=MAP {host} {address}, MAP * ~NOTFOUND"));
    chromium.arg(format!("--user-data-dir={}", profile.display())).env("HOME", profile);
    chromium
}
