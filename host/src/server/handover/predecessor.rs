//! The new server's side of a hand-over. All of it blocks, since it begins before the process may have threads.

use super::message::{self, Changes, FromPredecessor, FromSuccessor, MAX_SOCKETS, Offer};
use crate::http::check_site;
use crate::http::transport::listener::ListeningSocket;
use crate::server::lifecycle::Phase;
use crate::server::reload::{Command, Reloader};
use crate::server::{Server, systemd};
use crate::tenant::Schedules;
use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

/// How long the running server has to answer. It may first finish a reload, or another successor's turn.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// How long to wait before asking again, when the server has just been replaced or is stopping.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// How long to wait for tenants' `workers` and `warmup`. A tenant whose boot hangs must not prevent an upgrade.
const BOOT_TIMEOUT: Duration = Duration::from_secs(10);
const BOOT_POLL_PERIOD: Duration = Duration::from_millis(10);

/// The names of a million tenants fit.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// The running server that this process is to replace. Dropping this leaves it running as it was.
pub struct Predecessor {
    stream: BufReader<UnixStream>,
    pid: u32,
}

impl Predecessor {
    /// Gets copies of the running server's control socket and listeners. Returns `None` if no server is running.
    pub fn find(
        connect: impl Fn() -> io::Result<UnixStream>,
    ) -> Result<Option<(Self, UnixListener, Vec<ListeningSocket>)>> {
        loop {
            let mut stream = match connect() {
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
                    return Ok(None);
                }
                connected => connected?,
            };
            stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            // If the server has exited meanwhile, the read finds that too.
            let _ = stream.write_all(b"replace\n");
            let (outcome, descriptors) = receive_outcome(&stream)?;
            match &outcome {
                b"ok " => return Self::read_offer(stream, descriptors).map(Some),
                b"fai" => bail!("{}", io::read_to_string(outcome.chain(stream))?.trim_start_matches("failed ")),
                _ => std::thread::sleep(RETRY_DELAY),
            }
        }
    }

    fn read_offer(stream: UnixStream, descriptors: Vec<OwnedFd>) -> Result<(Self, UnixListener, Vec<ListeningSocket>)> {
        let mut predecessor = Self { stream: BufReader::new(stream), pid: 0 };
        let Some(FromPredecessor::Offer(Offer { pid, is_supervised, listeners })) = predecessor.read()? else {
            bail!("it has made no offer");
        };
        predecessor.pid = pid;
        let cgroup = |process: &str| std::fs::read(format!("/proc/{process}/cgroup")).ok();
        ensure!(
            !is_supervised || systemd::is_supervised() || cgroup(&pid.to_string()) == cgroup("self"),
            "it belongs to a systemd service, which would stop when it exits: use `systemctl reload`"
        );
        ensure!(descriptors.len() == listeners.len() + 1, "not all of its sockets have arrived");
        let mut descriptors = descriptors.into_iter();
        let control = descriptors.next().context("it has no control socket")?.into();
        let listeners = listeners.into_iter().zip(descriptors);
        let listeners = listeners.map(|((key, origin), socket)| ListeningSocket { key, origin, socket: socket.into() });
        Ok((predecessor, control, listeners.collect()))
    }

    /// Returns when the predecessor has told this server to accept connections, or has died. After an error, the
    /// predecessor goes on. `is_complete` is whether all of the manifest could be read.
    pub(in crate::server) fn negotiate(
        &mut self,
        server: &Server,
        reloader: &mut Reloader,
        is_complete: bool,
    ) -> Result<()> {
        wait_for_tenants(server);
        self.write(&FromSuccessor::Ready {})?;
        match self.read()? {
            Some(FromPredecessor::Paused { changes, served }) => {
                catch_up(reloader, changes)?;
                ensure_none_is_lost(server, served, is_complete)?;
            }
            Some(_) => bail!("it has sent something unexpected"),
            // It may have acknowledged a change before it died.
            None => return catch_up(reloader, Changes { has_any: true, ..Changes::default() }),
        }
        ensure!(server.lifecycle.phase() == Phase::Starting, "this server has been told to stop");
        // From here on the predecessor may stop accepting at any moment, so this process must not give up.
        self.stream.get_ref().set_read_timeout(None)?;
        self.write(&FromSuccessor::CaughtUp {})?;
        self.read().map(drop)
    }

    /// Waits until the predecessor has stopped accepting and starting jobs. Returns `None` if it has died.
    pub(in crate::server) fn wait_for_release(mut self) -> Option<Schedules> {
        let _ = self.stream.get_ref().set_read_timeout(Some(ANSWER_TIMEOUT));
        let released = self.read();
        tracing::info!(event = "took_over", predecessor = self.pid, "took over from the running server");
        if let Ok(Some(FromPredecessor::Released { schedules })) = released { Some(schedules) } else { None }
    }

    /// A failure to send is ignored, since the next read finds its cause: a refusal, or the predecessor's death.
    fn write(&mut self, message: &FromSuccessor) -> Result<()> {
        let _ = self.stream.get_mut().write_all(&message::line(message)?);
        Ok(())
    }

    /// Returns `None` if the predecessor has died.
    fn read(&mut self) -> Result<Option<FromPredecessor>> {
        let mut line = String::new();
        match self.stream.by_ref().take(MAX_LINE_BYTES).read_line(&mut line) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("it has not answered for {ANSWER_TIMEOUT:?}"),
            Err(error) if error.kind() != ErrorKind::ConnectionReset => return Err(error.into()),
            _ if line.is_empty() => return Ok(None),
            _ => {}
        }
        match serde_json::from_str(&line).context("its answer is unreadable")? {
            FromPredecessor::Refused { reason } => bail!("it has refused the new one: {reason}"),
            message => Ok(Some(message)),
        }
    }
}

/// Reads the first three bytes of the control socket's reply, and the descriptors that come with them.
fn receive_outcome(stream: &UnixStream) -> Result<([u8; 3], Vec<OwnedFd>)> {
    let mut outcome = [0; 3];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    match recvmsg(stream, &mut [IoSliceMut::new(&mut outcome)], &mut attached, RecvFlags::CMSG_CLOEXEC) {
        Ok(_) | Err(Errno::CONNRESET | Errno::INTR) => {}
        Err(Errno::AGAIN) => bail!("it has not answered for {ANSWER_TIMEOUT:?}"),
        Err(error) => return Err(error.into()),
    }
    let mut descriptors = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok((outcome, descriptors))
}

/// Lets the instances that tenants start ahead of their visitors boot, while the predecessor still serves those.
fn wait_for_tenants(server: &Server) {
    let deadline = Instant::now() + BOOT_TIMEOUT;
    loop {
        std::thread::sleep(BOOT_POLL_PERIOD);
        if !server.process.is_booting() || Instant::now() >= deadline || server.lifecycle.phase() != Phase::Starting {
            return;
        }
    }
}

fn catch_up(reloader: &mut Reloader, Changes { has_any, restarted }: Changes) -> Result<()> {
    if has_any {
        reloader.reload().context("the manifest has changed meanwhile")?;
    }
    for name in restarted {
        let _ = reloader.execute(Command::Restart(name));
    }
    reloader.restarted.clear();
    Ok(())
}

/// A reload holds a working tenant at its old settings if the new ones have an error. A new process has no old
/// settings, so it must not take over.
fn ensure_none_is_lost(server: &Server, served: BTreeMap<String, u32>, is_complete: bool) -> Result<()> {
    for (name, layout) in served {
        let site = server.sites.find(&name);
        let outcome = match site.as_ref().map(|site| site.config()) {
            None if is_complete => Ok(()),
            Some(tenant) if tenant.is_halted => Ok(()),
            // Only an edit counts. A tenant that breaks its own files must not be able to prevent an upgrade.
            Some(tenant) if tenant.is_valid && message::layout_checksum(tenant) == layout => Ok(()),
            Some(tenant) if tenant.is_valid => check_site(tenant),
            _ => Err(anyhow!("`kraal config --check` shows the error")),
        };
        outcome.with_context(|| format!("the manifest would take down `{name}`; correct it, or disable the tenant"))?;
    }
    Ok(())
}
