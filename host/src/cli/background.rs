//! `kraal serve --background`: starts the server as a process of its own, and exits once that is ready or has failed.
//!
//! This lets systemd's `ExecReload=` or a deploy script run a new binary. The running server cannot, since it is confined.

use anyhow::{Context, Result, bail};
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, ExitCode};
use std::time::Duration;

/// A server that is not ready after this long has hung, and is killed.
const START_TIMEOUT: Duration = Duration::from_secs(300);

/// Runs this process's command line again. The server's standard input is a socket, on which it reports back.
pub fn start() -> Result<ExitCode> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(START_TIMEOUT))?;
    let mut arguments = std::env::args_os().skip(1).peekable();
    arguments.next_if_eq("serve");
    let mut server = Command::new(std::env::current_exe()?)
        .args(["serve", "--detached"])
        .args(arguments)
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .context("cannot start the server")?;
    match ours.read_exact(&mut [0]) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            server.kill()?;
            bail!("the server was not ready after {START_TIMEOUT:?}, and has been killed")
        }
        Err(_) => match server.wait()? {
            // The server has printed the reason.
            status if status.code() == Some(1) => Ok(ExitCode::FAILURE),
            status => bail!("the server has ended before it was ready, with {status}"),
        },
    }
}

/// Leaves the session of the command that has started this server, so that its terminal's signals do not reach it.
pub fn detach() -> Result<()> {
    Ok(rustix::process::setsid().map(drop)?)
}

/// Lets the command that has started this server exit.
pub fn report_ready() {
    let _ = rustix::net::send(io::stdin(), &[0], rustix::net::SendFlags::NOSIGNAL);
}
