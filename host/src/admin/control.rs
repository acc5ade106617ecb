//! The control socket in the state folder, through which `kraal reload` and similar commands reach the server.
//!
//! The client sends one line. The server answers `ok` or `failed`, a space, and then text until it closes the socket.

use super::state::Admin;
use super::{api, status};
use crate::server::{Command, SupervisorHandle};
use crate::telemetry::{Account, Follower};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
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

pub struct ControlSocket(UnixListener);

impl ControlSocket {
    /// Returns None if another server is listening there. A socket that a dead server has left behind is replaced.
    pub fn bind(state: &Path) -> io::Result<Option<Self>> {
        // If two servers start at once, the lock makes sure that the second finds the first one's socket.
        let folder = File::open(state)?;
        folder.lock()?;
        if with_socket_path(state, UnixStream::connect).is_ok() {
            return Ok(None);
        }
        let _ = std::fs::remove_file(state.join(SOCKET_NAME));
        let listener = with_socket_path(state, UnixListener::bind)?;
        listener.set_nonblocking(true)?;
        Ok(Some(Self(listener)))
    }

    pub fn listen(self, admin: Arc<Admin>, supervisor: SupervisorHandle) -> Result<()> {
        let listener = tokio::net::UnixListener::try_from(self.0)?;
        let permits = Arc::new(Semaphore::new(MAX_CLIENTS));
        tokio::spawn(async move {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_ERROR_DELAY).await;
                    continue;
                };
                let admin = admin.clone();
                let supervisor = supervisor.clone();
                tokio::spawn(async move {
                    let _ = match execute(&mut stream, &admin, &supervisor).await {
                        Ok((report, follower)) => reply(stream, format!("ok {report}"), follower).await,
                        Err(error) => reply(stream, format!("failed {error:#}"), None).await,
                    };
                    drop(permit);
                });
            }
        });
        Ok(())
    }
}

/// Reads the client's command and runs it. Returns the reply's text and, for `follow`, the source of further log lines.
async fn execute(
    stream: &mut tokio::net::UnixStream,
    admin: &Arc<Admin>,
    supervisor: &SupervisorHandle,
) -> Result<(String, Option<Follower>)> {
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw(), "only root and the server's user may ask");
    let mut line = String::new();
    let mut client = BufReader::new(stream);
    tokio::time::timeout(CLIENT_TIMEOUT, (&mut client).take(MAX_COMMAND_BYTES).read_line(&mut line)).await??;
    let report = match line.trim_end().split_once(' ').unwrap_or((line.trim_end(), "")) {
        ("reload", "") => supervisor.execute(Command::Reload).await?,
        ("restart", name) => supervisor.execute(Command::Restart(name.to_owned())).await?,
        ("api", request) => api::answer_command(admin.clone(), request, client).await?,
        ("status", "") => status::as_table(admin)?,
        (verb @ ("logs" | "follow"), name) => {
            let account = Account::find(name).with_context(|| format!("the server has no tenant `{name}`"))?;
            let mut follower = Follower::new(account, true);
            return Ok((follower.take(), (verb == "follow").then_some(follower)));
        }
        _ => bail!("the server does not know this command; it may be of an older version"),
    };
    Ok((report + "\n", None))
}

/// A client that follows a log has no timeout, since it may be a pager. If it is slow it misses lines, and blocks
/// nobody.
async fn reply(mut stream: tokio::net::UnixStream, text: String, follower: Option<Follower>) -> Result<()> {
    let Some(mut follower) = follower else {
        return Ok(tokio::time::timeout(CLIENT_TIMEOUT, stream.write_all(text.as_bytes())).await??);
    };
    stream.write_all(text.as_bytes()).await?;
    loop {
        tokio::select! {
            () = follower.wait_for_lines() => {}
            _ = stream.read_u8() => return Ok(()),
        }
        stream.write_all(follower.take().as_bytes()).await?;
    }
}

/// The client's side: sends `command` to the server that uses the folder `state`, and returns a reader of its report.
pub fn send(state: &Path, command: &str) -> Result<impl io::Read + use<>> {
    let mut stream = with_socket_path(state, UnixStream::connect)
        .with_context(|| format!("cannot reach a server at {}", state.join(SOCKET_NAME).display()))?;
    stream.write_all(format!("{command}\n").as_bytes())?;
    let mut reply = io::BufReader::new(stream);
    let mut outcome = Vec::new();
    reply.read_until(b' ', &mut outcome)?;
    match &outcome[..] {
        b"ok " => Ok(reply),
        b"" => bail!("the server gave no answer"),
        _ => bail!("{}", io::read_to_string(reply)?),
    }
}
