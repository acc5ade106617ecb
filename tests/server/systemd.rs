//! Socket activation, readiness and the shipped units. The tests stand in for the service manager.

use crate::support::process::{Process, free_address, output_of};
use crate::support::{KRAAL, Request, Server, TEST_TIMEOUT, checkout, current_uid, folder_with, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::path::Path;
use std::process::{Command, Stdio};
use tempfile::TempDir;

fn site(server_keys: &str) -> TempDir {
    let manifest = format!("[server]\n{server_keys}\n[tenants.site]\nhosts = ['site']\ndir = 'site'");
    folder_with(&[("kraal.toml", &manifest), ("site/index.php", "<?php echo 'hello';")])
}

fn unit(name: &str) -> String {
    fs::read_to_string(checkout().join("deploy/systemd").join(name)).unwrap().replace("/usr/local/bin/kraal", KRAAL)
}

/// The words of one of the shipped service's commands, for the manifest in the current folder.
fn command_line(key: &str) -> Vec<String> {
    let service = unit("kraal.service").replace("/etc/kraal/", "");
    let line = service.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap();
    line.split(' ').chain(["--user", &current_uid()]).map(str::to_owned).collect()
}

/// Listens on `addresses`, and runs `ExecStart` when the first client has connected.
fn activate(folder: &Path, addresses: &[SocketAddr], options: &[&str]) -> Process {
    let mut command = Command::new("systemd-socket-activate");
    command.args(addresses.iter().map(|address| format!("--listen={address}"))).args(options);
    command.args(command_line("ExecStart")).current_dir(folder).stdout(Stdio::null()).stderr(Stdio::piped());
    let process = Process::start(&mut command);
    wait_until("the sockets", || TcpStream::connect(addresses[addresses.len() - 1]).is_ok());
    process
}

fn next_notice(socket: &UnixDatagram) -> String {
    socket.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let mut notice = [0; 256];
    let length = socket.recv(&mut notice).unwrap();
    String::from_utf8_lossy(&notice[..length]).into()
}

/// A server that is no child of the test.
struct Detached(Pid);

impl Drop for Detached {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::TERM);
    }
}

#[test]
fn the_shipped_commands_start_upgrade_and_stop_an_activated_service() {
    let [public, internal] = [(); 2].map(|()| free_address());
    let folder = site(&format!("listen_addr = '{public}'\ninternal_addr = 0"));
    let path = folder.path().join("notify");
    let notices = UnixDatagram::bind(&path).unwrap();
    let options = ["--fdname=kraal.socket:internal", &format!("--setenv=NOTIFY_SOCKET={}", path.display())];
    let mut first = activate(folder.path(), &[public, internal], &options);
    let answers =
        || [(public, "/"), (internal, "/readyz")].map(|(to, path)| Request::new(to, "site", path).send().text());
    assert_eq!(answers(), ["hello", "readiness"]);
    assert_eq!(next_notice(&notices), "READY=1");

    let reload = |variables: &[(&str, &str)]| {
        let words = command_line("ExecReload");
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&folder).env_clear().env("NOTIFY_SOCKET", &path);
        command.envs(variables.iter().copied()).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success()
    };
    assert!(!reload(&[("KRAAL_GUEST", "missing")]));
    assert!(reload(&[]));
    // The old server names the new one before it exits, and neither the failed one nor the old one says STOPPING.
    let notice = next_notice(&notices);
    let second = Detached(Pid::from_raw(notice.strip_prefix("MAINPID=").unwrap().parse().unwrap()).unwrap());
    assert_eq!(next_notice(&notices), format!("READY=1\n{notice}"));
    assert!(first.wait().success());
    assert_eq!(answers(), ["hello", "readiness"]);

    drop(second);
    assert_eq!(next_notice(&notices), "STOPPING=1");
    wait_until("the server to exit", || TcpStream::connect(public).is_err());
}

#[test]
fn an_activated_socket_that_no_setting_has_stops_the_start() {
    let folder = site("listen_addr = 0");
    let address = free_address();
    let mut process = activate(folder.path(), &[address], &[]);
    assert!(!process.wait().success());
    let error = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert!(error.contains(&format!("systemd listens on {address}, but no setting does")), "{error}");
}

#[test]
fn notices_reach_an_abstract_socket_and_sockets_meant_for_another_process_are_ignored() {
    let name = format!("kraal-test-{}", fastrand::u64(..));
    let notices = UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let variables = [("NOTIFY_SOCKET", &*format!("@{name}")), ("LISTEN_FDS", "1"), ("LISTEN_PID", "1")];
    let _server = Server::start(site(""), &["kraal.toml"], &variables);
    assert_eq!(next_notice(&notices), "READY=1");
}

#[test]
fn systemd_accepts_the_shipped_units() {
    let names = ["kraal.service", "kraal.socket"];
    let folder = folder_with(&[(names[0], &unit(names[0])), (names[1], &unit(names[1]))]);
    let mut verify = Command::new("systemd-analyze");
    // With this option, a warning about these units is a failure too.
    output_of(verify.args(["verify", "--recursive-errors=no"]).args(names.map(|name| folder.path().join(name))));
}
