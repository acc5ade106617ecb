//! The running server's side of a hand-over.

use super::message::{self, Changes, FromPredecessor, FromSuccessor, MAX_SOCKETS, Offer};
use crate::http::transport::listener::ListeningSocket;
use crate::server::lifecycle::Phase;
use crate::server::{Server, systemd};
use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, send, sendmsg};
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Mutex, MutexGuard, Semaphore};
use tokio::time::{sleep, timeout};

/// A successor may take as long as it needs to start, unless another is waiting. It then has only this long in all.
const TURN: Duration = Duration::from_secs(10);

/// How long a successor may hold back the operator's commands.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);

const WRITE_TIMEOUT: Duration = Duration::from_secs(10);

const MAX_LINE_BYTES: u64 = 4096;

/// Offers the server's sockets to one successor at a time.
pub struct Offers {
    server: Arc<Server>,
    /// Locked for a whole hand-over. `None` once the server has been replaced, or if it has no control socket.
    sockets: Mutex<Option<Sockets>>,
    /// Has a permit for each successor that is waiting for `sockets`.
    waiting: Semaphore,
    /// Locked while a command runs, and during the last steps of a hand-over.
    pub(in crate::server) changes: Mutex<Changes>,
}

/// Copies of the sockets that the server accepts from.
struct Sockets {
    control: OwnedFd,
    listeners: Vec<ListeningSocket>,
}

impl Offers {
    pub fn new(server: Arc<Server>, control: Option<OwnedFd>, listeners: Vec<ListeningSocket>) -> Arc<Self> {
        let sockets = Mutex::new(control.map(|control| Sockets { control, listeners }));
        Arc::new(Self { server, sockets, waiting: Semaphore::new(0), changes: Mutex::default() })
    }

    /// Answers the command `replace`. Returns false, having sent nothing, if this server is no longer the one to ask.
    pub async fn hand_over(&self, stream: &mut UnixStream) -> bool {
        let mut turn = self.wait_for_turn().await;
        let Some(sockets) = turn.as_ref().filter(|_| self.server.lifecycle.phase() == Phase::Serving) else {
            return false;
        };
        let successor = stream.peer_cred().ok().and_then(|peer| peer.pid()).unwrap_or_default();
        tracing::info!(event = "replace_started", successor, "a new server is starting");
        let outcome = tokio::select! {
            biased;
            outcome = self.negotiate(stream, sockets) => outcome,
            _ = self.server.lifecycle.wait_for(|phase| phase == Phase::Stopping) => Err(anyhow!("this one is stopping")),
        };
        match outcome {
            Ok(_paused) => {
                *turn = None;
                self.release(stream, successor).await;
            }
            Err(error) => {
                tracing::warn!(event = "replace_failed", successor, "the new server has not taken over: {error:#}");
                let _ = write(stream, &FromPredecessor::Refused { reason: format!("{error:#}") }).await;
            }
        }
        true
    }

    /// Gives the sockets this server's options. Call it before the server takes charge, when no successor can have them.
    pub(in crate::server) fn tune_listeners(&self) {
        for listener in self.sockets.blocking_lock().iter().flat_map(|sockets| &sockets.listeners) {
            let _ = listener.tune(self.server.config.write_timeout_seconds);
        }
    }

    async fn wait_for_turn(&self) -> MutexGuard<'_, Option<Sockets>> {
        self.waiting.add_permits(1);
        let turn = self.sockets.lock().await;
        self.waiting.forget_permits(1);
        turn
    }

    /// If this succeeds, the server has been replaced. Commands are held back for as long as the result is kept.
    async fn negotiate(&self, stream: &mut UnixStream, sockets: &Sockets) -> Result<MutexGuard<'_, Changes>> {
        *self.changes.lock().await = Changes::default();
        offer(stream, sockets).await?;
        tokio::select! {
            ready = expect(stream, FromSuccessor::Ready {}) => ready?,
            _ = async { sleep(TURN).await; self.waiting.acquire().await } => {
                bail!("a later `--replace` has taken its place");
            }
        }

        let changes = self.changes.lock().await;
        let sites = self.server.sites.snapshot();
        let served = sites.iter().map(|site| site.config()).filter(|tenant| tenant.is_served());
        let served = served.map(|tenant| (tenant.name.clone(), message::layout_checksum(tenant))).collect();
        write(stream, &FromPredecessor::Paused { changes: changes.clone(), served }).await?;
        let caught_up = timeout(PAUSE_TIMEOUT, expect(stream, FromSuccessor::CaughtUp {})).await;
        caught_up.with_context(|| format!("it has not answered for {PAUSE_TIMEOUT:?}"))??;

        // The successor has read all that was sent, so this short line fails only if the successor has died.
        let go = message::line(&FromPredecessor::Go {})?;
        let send_go = || send(&*stream, &go, SendFlags::NOSIGNAL) == Ok(go.len());
        ensure!(self.server.lifecycle.advance(Phase::Serving, Phase::Replaced, send_go), "one of the two has stopped");
        Ok(changes)
    }

    async fn release(&self, stream: &mut UnixStream, successor: i32) {
        let server = &self.server;
        // systemd must hear this before the process exits, or it would stop the successor too.
        if successor > 0 {
            systemd::notify(&format!("MAINPID={successor}"));
        }
        tracing::info!(event = "replaced", successor, "a new server has taken over");
        for site in server.sites.active_and_retired() {
            site.tenant.stop_jobs();
        }
        server.stop_accepting().await;
        server.lifecycle.duties_ended().await;
        let _ = write(stream, &FromPredecessor::Released { schedules: crate::tenant::schedules() }).await;
    }
}

/// Sends the control socket's `ok`, with the descriptors attached, and then their description.
async fn offer(stream: &mut UnixStream, Sockets { control, listeners }: &Sockets) -> Result<()> {
    {
        let descriptors = listeners.iter().map(|listener| listener.socket.as_fd());
        let descriptors = Vec::from_iter([control.as_fd()].into_iter().chain(descriptors));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        ensure!(attached.push(SendAncillaryMessage::ScmRights(&descriptors)), "there are too many sockets");
        // Nothing has been sent yet, so the socket has room.
        sendmsg(&*stream, &[IoSlice::new(b"ok ")], &mut attached, SendFlags::NOSIGNAL)?;
    }
    let listeners = listeners.iter().map(|listener| (listener.key.clone(), listener.origin)).collect();
    let offer = Offer { pid: std::process::id(), is_supervised: systemd::is_supervised(), listeners };
    write(stream, &FromPredecessor::Offer(offer)).await
}

async fn write(stream: &mut UnixStream, message: &FromPredecessor) -> Result<()> {
    let line = message::line(message)?;
    Ok(timeout(WRITE_TIMEOUT, stream.write_all(&line)).await.context("it does not read")??)
}

/// The two sides take turns, so nothing follows the line that the reader could drop.
async fn expect(stream: &mut UnixStream, expected: FromSuccessor) -> Result<()> {
    let mut line = String::new();
    let read = BufReader::new(stream.take(MAX_LINE_BYTES)).read_line(&mut line).await;
    ensure!(read.is_ok_and(|length| length > 0), "it has exited");
    ensure!(serde_json::from_str(&line).ok() == Some(expected), "it has sent something unexpected");
    Ok(())
}
