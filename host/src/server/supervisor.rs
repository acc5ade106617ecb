//! The server's main loop: it reloads on SIGHUP, on a command or on a change on disk, and drains on SIGINT or SIGTERM,
//! or when a new server has taken over.

use super::drain::drain;
use super::handover::{Offers, Predecessor};
use super::lifecycle::Phase;
use super::reload::{Command, Reloader};
use super::state::Server;
use super::systemd;
use crate::config::{Config, Manifest, Tls};
use crate::http::transport::listener::ListeningSocket;
use crate::tenant::{ReplacedFolders, continue_schedules};
use anyhow::{Context, Result, bail};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UnixStream;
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
    /// Whether all of the manifest could be read at the start.
    is_complete: bool,
    offers: Arc<Offers>,
    shutdown: Shared<BoxFuture<'static, ()>>,
    hangup: Signal,
    commands: mpsc::Receiver<Message>,
}

/// The error for a command that has not been run, and is to be sent again, to the server that has taken over.
#[derive(Debug)]
pub struct Replaced;

impl std::fmt::Display for Replaced {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a new server has taken over: try again")
    }
}

impl std::error::Error for Replaced {}

/// Sends commands to the [`Supervisor`].
#[derive(Clone)]
pub struct SupervisorHandle {
    server: Arc<Server>,
    offers: Arc<Offers>,
    commands: mpsc::Sender<Message>,
}

impl SupervisorHandle {
    /// Waits until the command has run, and returns its report.
    pub async fn execute(&self, command: Command) -> Result<String> {
        let (reply, outcome) = oneshot::channel();
        let _ = self.commands.send((command, reply)).await;
        outcome.await.unwrap_or_else(|_| match self.server.lifecycle.phase() {
            Phase::Replaced => Err(Replaced.into()),
            _ => bail!("the server is stopping"),
        })
    }

    /// Offers the server to the new process at the other end of `stream`. Returns false, having sent nothing, if it has
    /// been replaced already or is stopping.
    pub async fn hand_over(&self, stream: &mut UnixStream) -> bool {
        self.offers.hand_over(stream).await
    }
}

impl Supervisor {
    /// Starts the configured sites and installs the signal handlers. Call it before the server listens: once it looks
    /// ready, a signal must not kill it. `control` and `listeners` are copies of its sockets, for a successor.
    pub fn start(
        server: Arc<Server>,
        config: Config,
        manifest: Option<Manifest>,
        control: Option<OwnedFd>,
        listeners: Vec<ListeningSocket>,
    ) -> Result<(Self, SupervisorHandle)> {
        let is_complete = config.is_complete;
        let reloader = Reloader::start(server.clone(), config, manifest);
        let shutdown = shutdown_signal()?.boxed().shared();
        let hangup = signal(SignalKind::hangup())?;
        let (sender, commands) = mpsc::channel(1);
        let offers = Offers::new(server.clone(), control, listeners);
        let handle = SupervisorHandle { server: server.clone(), offers: offers.clone(), commands: sender };
        Ok((Self { server, reloader, is_complete, offers, shutdown, hangup, commands }, handle))
    }

    /// Takes charge, from `predecessor` if there is one, and then calls `announce`. Returns when the server has been
    /// told to stop or has been replaced, and has drained.
    pub async fn run(
        mut self,
        predecessor: Option<Predecessor>,
        announce: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let server = self.server.clone();
        let shutdown = self.shutdown.clone();
        let lifecycle = &server.lifecycle;
        // Reloads read tenants' folders. On a thread of their own, a stalled disk delays neither requests nor shutdown.
        let mut reloads = tokio::task::spawn_blocking(move || {
            if self.take_charge(predecessor)? {
                announce();
            }
            anyhow::Ok(Handle::current().block_on(self.run_commands()))
        });
        tokio::select! {
            biased;
            () = lifecycle.replaced() => {}
            () = shutdown.clone() => {
                // A successor that never took over is not the service, and must not make systemd stop that.
                if !lifecycle.advance(Phase::Starting, Phase::Stopping, || true)
                    && lifecycle.advance(Phase::Serving, Phase::Stopping, || true)
                {
                    systemd::notify("STOPPING=1");
                }
                tracing::info!("Received shutdown signal, draining connections");
            }
            outcome = &mut reloads => drop(outcome??),
        }
        // In a shutdown the channel stays open, so a command that arrives during the drain waits until the process exits.
        let _commands = match lifecycle.phase() {
            Phase::Replaced => None,
            _ => Some(tokio::time::timeout(RELOAD_GRACE_PERIOD, reloads).await),
        };
        drain(&server, shutdown).await;
        Ok(())
    }

    /// Begins to accept connections and to run jobs. Returns false if the server has been told to stop first.
    fn take_charge(&mut self, mut predecessor: Option<Predecessor>) -> Result<bool> {
        let Self { server, reloader, offers, .. } = self;
        // The next successor must wait until this server has all that it would pass on.
        let _changes = offers.changes.blocking_lock();
        let mut notice = "READY=1".to_owned();
        if let Some(predecessor) = &mut predecessor {
            predecessor.negotiate(server, reloader, self.is_complete).context("cannot replace the running server")?;
            offers.tune_listeners();
            notice += &format!("\nMAINPID={}", std::process::id());
        }
        if !server.lifecycle.advance(Phase::Starting, Phase::Serving, || true) {
            return Ok(false);
        }
        if let Some(predecessor) = predecessor {
            continue_schedules(predecessor.wait_for_release().as_ref());
            // The predecessor may have obtained a certificate since this server read them.
            for site in server.sites.snapshot().iter().filter(|site| site.config().tls == Tls::Acme) {
                server.sites.certificates.update(site.config());
            }
        }
        server.process.start_jobs();
        if server.config.https_addr.is_some() {
            server.lifecycle.while_in_charge(server.sites.certificates.renewals());
        }
        systemd::notify(&notice);
        Ok(true)
    }

    /// Runs until the server stops serving. Unless it has been replaced, returns the commands that are still to come.
    async fn run_commands(self) -> Option<mpsc::Receiver<Message>> {
        let Self { server, mut reloader, offers, mut hangup, mut commands, .. } = self;
        loop {
            let event = tokio::select! {
                _ = server.lifecycle.wait_for(|phase| phase != Phase::Serving) => break,
                () = tokio::time::sleep(WATCH_INTERVAL), if reloader.is_watching() => Event::Poll,
                _ = hangup.recv() => Event::Command((Command::Reload, oneshot::channel().0)),
                Some(message) = commands.recv() => Event::Command(message),
                Some(replaced) = ReplacedFolders::next() => Event::Folders(replaced),
            };
            let mut changes = offers.changes.lock().await;
            if server.lifecycle.phase() == Phase::Replaced {
                break;
            }
            match event {
                Event::Poll => reloader.poll_manifest(),
                Event::Command((command, reply)) => {
                    let outcome = reloader.execute(command);
                    changes.has_any = true;
                    changes.restarted.extend(reloader.restarted.drain(..));
                    let _ = reply.send(outcome);
                }
                Event::Folders(replaced) => drop(replaced.answer.send(server.sites.reopen_folders(&replaced.context))),
            }
        }
        (server.lifecycle.phase() != Phase::Replaced).then_some(commands)
    }
}

enum Event {
    Poll,
    Command(Message),
    Folders(ReplacedFolders),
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
