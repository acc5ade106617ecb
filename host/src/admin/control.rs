//! How a command talks to the running server: on a socket in the state folder, it sends a line, and is
//! answered `ok` or `failed`, a space, and text until the end.

use crate::config::Manifest;
use crate::hardening;
use crate::server::Server;
use crate::telemetry::{Account, Follower};
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, BufRead, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc, oneshot};

const SOCKET: &str = "control.sock";

const MAX_ORDER_BYTES: u64 = 1024;

/// How long a client has to give its order, and then to take the answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// More wait their turn.
const MAX_CLIENTS: usize = 64;

/// What the thread for reloads is to do.
pub enum Order {
    Reload,
    Restart(String),
}

type Errand = (Order, oneshot::Sender<Result<String>>);

/// A socket's path has room for only 107 bytes, so it is reached by way of its folder's descriptor.
fn at_socket<T>(state: &Path, work: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(state)?;
    work(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
}

pub struct Control(UnixListener);

impl Control {
    /// Fails if another server answers on the socket. One that has died leaves a socket that refuses connections.
    pub fn bind(state: &Path) -> Result<Self> {
        let unwritable = || format!("cannot write to {}: give it to this user, or set `state_dir`", state.display());
        // Of two servers that start at once, the later must find the other's socket.
        let folder = File::open(state).and_then(|folder| folder.lock().map(|()| folder));
        let _lock = folder.with_context(unwritable).with_context(hardening::as_user)?;
        ensure!(
            at_socket(state, UnixStream::connect).is_err(),
            "another server is using the state folder {}: wait until it has stopped, or set `state_dir`",
            state.display()
        );
        let _ = std::fs::remove_file(state.join(SOCKET));
        let listener =
            at_socket(state, UnixListener::bind).with_context(unwritable).with_context(hardening::as_user)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub fn listen(self, server: Arc<Server>) -> Result<mpsc::Receiver<Errand>> {
        let (listener, (orders, received)) = (tokio::net::UnixListener::try_from(self.0)?, mpsc::channel(1));
        let room = Arc::new(Semaphore::new(MAX_CLIENTS));
        tokio::spawn(async move {
            while let Ok(place) = room.clone().acquire_owned().await {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(PATIENCE).await;
                    continue;
                };
                let (server, orders) = (server.clone(), orders.clone());
                tokio::spawn(async move {
                    let _ = match obey(&mut stream, &server, &orders).await {
                        Ok((report, follower)) => answer(stream, format!("ok {report}"), follower).await,
                        Err(fault) => answer(stream, format!("failed {fault:#}"), None).await,
                    };
                    drop(place);
                });
            }
        });
        Ok(received)
    }
}

async fn obey(
    stream: &mut tokio::net::UnixStream,
    server: &Server,
    orders: &mpsc::Sender<Errand>,
) -> Result<(String, Option<Follower>)> {
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw(), "only root and the server's user may ask");
    let mut line = String::new();
    tokio::time::timeout(PATIENCE, BufReader::new(stream.take(MAX_ORDER_BYTES)).read_line(&mut line)).await??;
    let order = match line.trim_end().split_once(' ').unwrap_or((line.trim_end(), "")) {
        ("reload", "") => Order::Reload,
        ("restart", name) => Order::Restart(name.to_owned()),
        ("status", "") => return Ok((server.status().table()? + "\n", None)),
        (verb @ ("logs" | "follow"), name) => {
            let account = Account::find(name).with_context(|| format!("the server has no tenant `{name}`"))?;
            let mut follower = Follower::new(account, true);
            return Ok((follower.take(), (verb == "follow").then_some(follower)));
        }
        _ => bail!("the server does not know this command; it may be of an older version"),
    };
    let (answer, answered) = oneshot::channel();
    orders.send((order, answer)).await.ok().context("the server is stopping")?;
    Ok((answered.await.context("the server is stopping")?? + "\n", None))
}

/// A follower may read as slowly as it likes, as in a pager. It misses lines, and holds up nobody.
async fn answer(mut stream: tokio::net::UnixStream, text: String, follower: Option<Follower>) -> Result<()> {
    let Some(mut follower) = follower else {
        return Ok(tokio::time::timeout(PATIENCE, stream.write_all(text.as_bytes())).await??);
    };
    stream.write_all(text.as_bytes()).await?;
    loop {
        tokio::select! {
            () = follower.await_news() => {}
            _ = stream.read_u8() => return Ok(()),
        }
        stream.write_all(follower.take().as_bytes()).await?;
    }
}

pub fn ask(manifest: &Path, line: &str) -> Result<ExitCode> {
    let state = Manifest::read(manifest).context("name the server's manifest with -m")?.state();
    let mut stream = at_socket(&state, UnixStream::connect)
        .with_context(|| format!("cannot reach a server at {}", state.join(SOCKET).display()))?;
    stream.write_all(format!("{line}\n").as_bytes())?;
    let (mut answer, mut verdict) = (io::BufReader::new(stream), Vec::new());
    answer.read_until(b' ', &mut verdict)?;
    match &verdict[..] {
        b"ok " => match io::copy(&mut answer, &mut io::stdout()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        },
        b"" => bail!("the server gave no answer"),
        _ => bail!("{}", io::read_to_string(answer)?),
    }
}
