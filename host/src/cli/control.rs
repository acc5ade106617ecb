//! How a command talks to the running server: a line each way, on a socket in the state folder.

use super::wall;
use crate::config::Manifest;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

const SOCKET: &str = "control.sock";

const MAX_ORDER_BYTES: u64 = 1024;

/// How long a client has to give its order, and then to take the answer.
const PATIENCE: Duration = Duration::from_secs(5);

pub enum Order {
    Reload,
    Restart(String),
}

pub type Orders = mpsc::Receiver<(Order, oneshot::Sender<Result<String>>)>;

/// A socket's path has room for only 107 bytes, so it is reached by way of its folder's descriptor.
fn at_socket<T>(state: &Path, work: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(state)?;
    work(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()))
}

pub struct Control(UnixListener);

impl Control {
    /// Of two servers with one state folder, as when one takes over from another, the later gets the orders.
    pub fn bind(state: &Path) -> Result<Self> {
        let _ = std::fs::remove_file(state.join(SOCKET));
        let listener = at_socket(state, UnixListener::bind)
            .with_context(|| format!("cannot write to {}: give it to this user, or set `state_dir`", state.display()))
            .with_context(wall::as_user)?;
        listener.set_nonblocking(true)?;
        Ok(Self(listener))
    }

    pub fn listen(self) -> Result<Orders> {
        let (listener, (orders, received)) = (tokio::net::UnixListener::try_from(self.0)?, mpsc::channel(1));
        tokio::spawn(async move {
            loop {
                let Ok((mut stream, _)) = listener.accept().await else {
                    tokio::time::sleep(PATIENCE).await;
                    continue;
                };
                let outcome = async {
                    let (order, (answer, answered)) =
                        (read_order(&mut stream).await?, oneshot::channel::<Result<String>>());
                    orders.send((order, answer)).await.ok().context("the server is stopping")?;
                    answered.await.context("the server is stopping")?
                };
                let text =
                    outcome.await.map_or_else(|fault| format!("failed {fault:#}"), |report| format!("ok {report}"));
                let _ = tokio::time::timeout(PATIENCE, stream.write_all(text.as_bytes())).await;
            }
        });
        Ok(received)
    }
}

async fn read_order(stream: &mut tokio::net::UnixStream) -> Result<Order> {
    let user = stream.peer_cred()?.uid();
    ensure!(user == 0 || user == rustix::process::geteuid().as_raw(), "only root and the server's user may ask");
    let mut line = String::new();
    tokio::time::timeout(PATIENCE, BufReader::new(stream.take(MAX_ORDER_BYTES)).read_line(&mut line)).await??;
    match line.trim_end().split_once(' ').unwrap_or((line.trim_end(), "")) {
        ("reload", "") => Ok(Order::Reload),
        ("restart", name) => Ok(Order::Restart(name.to_owned())),
        _ => bail!("the server does not know this command; it may be of an older version"),
    }
}

pub fn ask(manifest: &Path, order: &Order) -> Result<ExitCode> {
    let state = Manifest::read(manifest).context("name the server's manifest with -m")?.state();
    let mut stream = at_socket(&state, UnixStream::connect)
        .with_context(|| format!("cannot reach a server at {}", state.join(SOCKET).display()))?;
    match order {
        Order::Reload => writeln!(stream, "reload")?,
        Order::Restart(name) => stream.write_all(format!("restart {name}\n").as_bytes())?,
    }
    match io::read_to_string(stream)?.split_once(' ') {
        Some(("ok", report)) => println!("{report}"),
        Some((_, fault)) => bail!("{fault}"),
        None => bail!("the server gave no answer"),
    }
    Ok(ExitCode::SUCCESS)
}
