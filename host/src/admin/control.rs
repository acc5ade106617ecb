//! The control socket in the state folder, through which `kraal reload` and similar commands reach the server.
//!
//! The client sends one line. The server answers `ok` or `failed`, a space, and then text until it closes the socket.
//! A server that has been replaced answers `again`, and the client then asks its successor.

use super::state::Admin;
use super::{api, status};
use crate::server::{Command, Phase, Replaced, SupervisorHandle};
use crate::telemetry::{Account, Follower};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;

const SOCKET_NAME: &str = "control.sock";

const MAX_COMMAND_BYTES: u64 = 1024;

/// How long a client has to send its command, and again to read the reply.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

const ACCEPT_ERROR_DELAY: Duration = Duration::from_secs(5);

/// Further clients wait in the socket's backlog.
const MAX_CLIENTS: usize = 64;

/// Calls `open` with a short path to the socket. A socket's address holds only 107 bytes, and `state` may be longer.
fn with_socket_path<T>(state: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(state)?;
    open(format!("/proc/self/fd/{}/{SOCKET_NAME}", folder.as_raw_fd()))
}

pub fn connect(state: &Path) -> io::Result<UnixStream> {
    with_socket_path(state, UnixStream::connect)
}

/// It is also the lock on the state folder: while any process listens on it, a second server does not start.
pub struct ControlSocket(pub UnixListener);

impl ControlSocket {
    /// Returns None if another server is listening there. A socket that a dead server has left behind is replaced.
    pub fn bind(state: &Path) -> io::Result<Option<Self>> {
        // If two servers start at once, the lock makes sure that the second finds the first one's socket.
        let folder = File::open(state)?;
        folder.lock()?;
        if connect(state).is_ok() {
            return Ok(None);
        }
        let _ = std::fs::remove_file(state.join(SOCKET_NAME));
        let listener = with_socket_path(state, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self(listener)))
    }

    pub fn copy(&self) -> io::Result<OwnedFd> {
        self.0.try_clone().map(OwnedFd::from)
    }

    pub fn listen(self, admin: Arc<Admin>, supervisor: SupervisorHandle) -> Result<()> {
        let listener = tokio::net::UnixListener::try_from(self.0)?;
        let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
        admin.server.lifecycle.clone().while_in_charge(async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_ERROR_DELAY).await;
                    continue;
                };
                let admin = admin.clone();
                let supervisor = supervisor.clone();
                admin.server.lifecycle.operators.clone().spawn(async move {
                    let _ = match execute(&mut stream, &admin, &supervisor).await {
                        Ok(Reply::Report(report)) => write(&mut stream, &format!("ok {report}")).await,
                        Ok(Reply::Follow(follower)) => follow(stream, follower, &admin).await,
                        Ok(Reply::Sent) => Ok(()),
                        Err(error) if error.is::<Replaced>() => write(&mut stream, "again ").await,
                        Err(error) => write(&mut stream, &format!("failed {error:#}")).await,
                    };
                    drop(permit);
                });
            }
        });
        Ok(())
    }
}

enum Reply {
    Report(String),
    Follow(Follower),
    /// The command has answered by itself.
    Sent,
}

/// Reads the client's command and runs it.
async fn execute(
    stream: &mut tokio::net::UnixStream,
    admin: &Arc<Admin>,
    supervisor: &SupervisorHandle,
) -> Result<Reply> {
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw(), "only root and the server's user may ask");
    let mut line = String::new();
    let mut client = BufReader::new(stream);
    tokio::time::timeout(CLIENT_TIMEOUT, (&mut client).take(MAX_COMMAND_BYTES).read_line(&mut line)).await??;
    ensure!(admin.server.lifecycle.phase() != Phase::Replaced, Replaced);
    let report = match line.trim_end().split_once(' ').unwrap_or((line.trim_end(), "")) {
        ("reload", "") => supervisor.execute(Command::Reload).await?,
        ("restart", name) => supervisor.execute(Command::Restart(name.to_owned())).await?,
        ("replace", "") => {
            ensure!(supervisor.hand_over(client.into_inner()).await, Replaced);
            return Ok(Reply::Sent);
        }
        ("pause", name) => {
            let name = name.to_owned();
            supervisor.call(move |reloader| reloader.pause(&name)).await??
        }
        ("unpause", name) => {
            let name = name.to_owned();
            supervisor.call(move |reloader| reloader.unpause(&name)).await??
        }
        ("api", request) => api::answer_command(admin.clone(), request, client).await?,
        ("relay", request) => api::answer_relayed(admin.clone(), request, client).await?,
        ("status", "") => status::as_table(admin)?,
        (verb @ ("logs" | "follow"), name) => {
            let account = Account::find(name).with_context(|| format!("the server has no tenant `{name}`"))?;
            let mut follower = Follower::new(account, true);
            return Ok(if verb == "follow" { Reply::Follow(follower) } else { Reply::Report(follower.take()) });
        }
        _ => bail!("the server does not know this command; it may be of an older version"),
    };
    Ok(Reply::Report(report + "\n"))
}

async fn write(stream: &mut tokio::net::UnixStream, text: &str) -> Result<()> {
    Ok(tokio::time::timeout(CLIENT_TIMEOUT, stream.write_all(text.as_bytes())).await??)
}

/// A client that follows a log has no timeout, since it may be a pager. If it is slow it misses lines, and blocks
/// nobody.
async fn follow(mut stream: tokio::net::UnixStream, mut follower: Follower, admin: &Admin) -> Result<()> {
    let copy_lines = async {
        stream.write_all(b"ok ").await?;
        loop {
            stream.write_all(follower.take().as_bytes()).await?;
            tokio::select! {
                () = follower.wait_for_lines() => {}
                _ = stream.read_u8() => return Ok(()),
            }
        }
    };
    tokio::select! {
        outcome = copy_lines => outcome,
        () = admin.server.lifecycle.replaced() => write(&mut stream, &format!("{Replaced}\n")).await,
    }
}

/// The client's side: sends `command` to the server that uses the folder `state`, and returns a reader of its report.
pub fn send(state: &Path, command: &str) -> Result<impl io::Read + use<>> {
    loop {
        let mut stream = connect(state)
            .with_context(|| format!("cannot reach a server at {}", state.join(SOCKET_NAME).display()))?;
        stream.write_all(format!("{command}\n").as_bytes())?;
        let mut reply = io::BufReader::new(stream);
        let mut outcome = Vec::new();
        reply.read_until(b' ', &mut outcome)?;
        match &outcome[..] {
            b"ok " => return Ok(reply),
            b"again " => {}
            b"" => bail!("the server gave no answer"),
            _ => bail!("{}", io::read_to_string(reply)?),
        }
    }
}
