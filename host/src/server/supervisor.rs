//! The server's main loop: it reloads on SIGHUP, on a command or on a change on disk, and drains on SIGINT or SIGTERM.

use super::drain::drain;
use super::reload::{Command, Reloader};
use super::state::Server;
use crate::config::{Config, Manifest};
use crate::tenant::ReplacedFolders;
use anyhow::{Context, Result};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

/// How often `watch_manifest` reads the manifest.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How long a shutdown waits for a reload that is in progress.
const RELOAD_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// A command, and where its outcome is sent.
type Message = (Command, oneshot::Sender<Result<String>>);

pub struct Supervisor {
    server: Arc<Server>,
    reloader: Reloader,
    shutdown: BoxFuture<'static, ()>,
    hangup: Signal,
    commands: mpsc::Receiver<Message>,
}

/// Sends commands to the [`Supervisor`].
#[derive(Clone)]
pub struct SupervisorHandle(mpsc::Sender<Message>);

impl SupervisorHandle {
    /// Waits until the command has run, and returns its report.
    pub async fn execute(&self, command: Command) -> Result<String> {
        let (reply, outcome) = oneshot::channel();
        self.0.send((command, reply)).await.ok().context("the server is stopping")?;
        outcome.await.context("the server is stopping")?
    }
}

impl Supervisor {
    /// Starts the configured sites and installs the signal handlers. Call it before the server listens: once it looks
    /// ready, a signal must not kill it.
    pub fn start(server: Arc<Server>, config: Config, manifest: Option<Manifest>) -> Result<(Self, SupervisorHandle)> {
        let reloader = Reloader::start(server.clone(), config, manifest);
        let shutdown = shutdown_signal()?.boxed();
        let hangup = signal(SignalKind::hangup())?;
        let (sender, commands) = mpsc::channel(1);
        Ok((Self { server, reloader, shutdown, hangup, commands }, SupervisorHandle(sender)))
    }

    /// Returns when the server has been told to stop, and has drained.
    pub async fn run(self) -> Result<()> {
        let Self { server, mut reloader, shutdown, mut hangup, mut commands } = self;
        let (stop_reloads, mut is_stopped) = oneshot::channel::<()>();
        let sites = server.sites.clone();
        let reloads = async move {
            loop {
                tokio::select! {
                    _ = &mut is_stopped => return commands,
                    () = tokio::time::sleep(WATCH_INTERVAL), if reloader.is_watching() => reloader.poll_manifest(),
                    _ = hangup.recv() => drop(reloader.execute(Command::Reload)),
                    Some((command, reply)) = commands.recv() => drop(reply.send(reloader.execute(command))),
                    Some(replaced) = ReplacedFolders::next() => {
                        let _ = replaced.answer.send(sites.reopen_folders(&replaced.context));
                    }
                }
            }
        };
        // Reloads read tenants' folders. On a thread of their own, a stalled disk delays neither requests nor shutdown.
        let mut reloads = tokio::task::spawn_blocking(|| Handle::current().block_on(reloads));
        tokio::select! {
            () = shutdown => drop(stop_reloads),
            Err(panic) = &mut reloads => return Err(panic.into()),
        }
        // The channel stays open, so a command that arrives during the drain waits until the process exits.
        let _commands = tokio::time::timeout(RELOAD_GRACE_PERIOD, reloads).await;
        drain(&server).await;
        Ok(())
    }
}

/// Installs handlers for SIGINT and SIGTERM at once. The future resolves when either arrives.
fn shutdown_signal() -> Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}
