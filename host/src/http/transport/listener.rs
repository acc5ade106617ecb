//! Binds the server's sockets, and accepts connections while there is room for them, or room can be made.

use super::connection::Occupants;
use crate::config::{self, Limit};
use crate::telemetry::PerSecond;
use anyhow::{Context, Result};
use futures_util::future::poll_fn;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

const BACKLOG: i32 = 4096;

/// How much the kernel may hold for a client beyond what is on the wire. Left to itself it takes megabytes at a time,
/// and a client that reads slowly but steadily then looks as if it had stopped.
const MAX_UNSENT_BYTES: u32 = 128 << 10;

/// How long to leave the listeners alone after an error, such as having no descriptors left.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// How long a new client waits for a connection to close, before another is asked to.
const EVICTION_PERIOD: Duration = Duration::from_millis(20);

/// A stall that comes this soon after one that was logged is logged only if it lasts beyond that time.
const QUIET_AFTER_STALL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub enum Protocol {
    Plain,
    Tls(TlsAcceptor),
}

/// They are bound while the process may still be root.
pub struct Listeners {
    pub main: std::net::TcpListener,
    pub second: Option<std::net::TcpListener>,
    pub https: Option<std::net::TcpListener>,
    pub internal: Option<std::net::TcpListener>,
}

impl Listeners {
    pub fn bind(config: &config::Server) -> Result<Self> {
        let bind = |address, key: &str| {
            let variable = key.to_uppercase();
            bind(address, config.write_timeout_seconds)
                .with_context(|| format!("cannot listen on {address}: choose another with {variable} or `{key}`"))
        };
        Ok(Self {
            main: bind(config.listen_addr, "listen_addr")?,
            second: config.second_address().and_then(|address| bind(address, "listen_addr").ok()),
            https: config.https_addr.map(|address| bind(address, "https_addr")).transpose()?,
            internal: config.internal_addr.map(|address| bind(address, "internal_addr")).transpose()?,
        })
    }

    pub fn internal_address(&self) -> Option<SocketAddr> {
        self.internal.as_ref()?.local_addr().ok()
    }

    pub fn https_address(&self) -> Option<SocketAddr> {
        self.https.as_ref()?.local_addr().ok()
    }
}

fn bind(address: SocketAddr, write_timeout: Duration) -> io::Result<std::net::TcpListener> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    // Accepted sockets inherit these. The second ends what the kernel still holds for a client after a close.
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_tcp_user_timeout(&socket, write_timeout.as_millis().try_into().unwrap_or(u32::MAX))?;
    socket2::SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES)?;
    net::bind(&socket, &address)?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket.into())
}

/// Listeners that share one limit on connections. At the limit an idle one is closed for each new client. If there is
/// none, new clients wait in the kernel's backlog.
pub struct Entrance {
    listeners: Vec<(TcpListener, Protocol)>,
    room: Arc<Semaphore>,
    occupants: Arc<Occupants>,
    /// The client that room is being made for.
    first_in_line: Option<(TcpStream, SocketAddr, Protocol)>,
    evictions: PerSecond,
    /// The setting that raises the limit.
    setting: Limit,
    quiet_until: Instant,
    stalls: Arc<Stalls>,
}

#[derive(Default)]
pub struct Stalls {
    pub count: AtomicU64,
    pub is_now: AtomicBool,
}

pub struct Accepted {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub protocol: Protocol,
    pub permit: OwnedSemaphorePermit,
}

impl Entrance {
    pub fn new(
        listeners: Vec<(TcpListener, Protocol)>,
        limit: u32,
        setting: Limit,
        occupants: Arc<Occupants>,
        stalls: Arc<Stalls>,
    ) -> Self {
        Self {
            listeners,
            room: Arc::new(Semaphore::new(limit as usize)),
            occupants,
            first_in_line: None,
            evictions: PerSecond::default(),
            setting,
            quiet_until: Instant::now(),
            stalls,
        }
    }

    /// It gives nothing only if its limit has been closed, which nobody does. To cancel it loses no client.
    pub async fn next(&mut self) -> Option<Accepted> {
        if self.first_in_line.is_none() {
            self.first_in_line = Some(self.accept().await);
        }
        let permit = self.permit().await?;
        let (stream, peer, protocol) = self.first_in_line.take()?;
        Some(Accepted { stream, peer, protocol, permit })
    }

    async fn accept(&mut self) -> (TcpStream, SocketAddr, Protocol) {
        loop {
            self.listeners.rotate_left(1);
            let accepted = poll_fn(|cx| {
                let ready = self.listeners.iter().find_map(|(listener, protocol)| match listener.poll_accept(cx) {
                    Poll::Ready(accepted) => Some(accepted.map(|accepted| (accepted, protocol.clone()))),
                    Poll::Pending => None,
                });
                ready.map_or(Poll::Pending, Poll::Ready)
            });
            match accepted.await {
                Ok(((stream, peer), protocol)) => return (stream, peer, protocol),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) && self.evict(Limit::ProcessOpenFiles) => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => {
                    tracing::warn!(event = "accept_failed", "cannot accept a connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Asks an idle connection to close. False if there is none.
    fn evict(&self, limit: Limit) -> bool {
        let has_evicted = self.occupants.evict_any();
        if has_evicted && self.evictions.count() == 1 {
            tracing::warn!(
                event = "connection_evicted",
                limit = limit.key(),
                "all connections are in use: idle ones are closed"
            );
        }
        has_evicted
    }

    async fn freed_permit(&self) -> Option<OwnedSemaphorePermit> {
        loop {
            if let Ok(permit) = tokio::time::timeout(EVICTION_PERIOD, self.room.clone().acquire_owned()).await {
                return permit.ok();
            }
            self.evict(self.setting);
        }
    }

    async fn permit(&mut self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.room.clone().try_acquire_owned() {
            return Some(permit);
        }
        if self.evict(self.setting) {
            return self.freed_permit().await;
        }
        self.stalls.count.fetch_add(1, Relaxed);
        self.stalls.is_now.store(true, Relaxed);
        let permit = self.outlast_stall().await;
        self.stalls.is_now.store(false, Relaxed);
        permit
    }

    async fn outlast_stall(&mut self) -> Option<OwnedSemaphorePermit> {
        let start = Instant::now();
        if let Ok(permit) = tokio::time::timeout_at(self.quiet_until, self.freed_permit()).await {
            return permit;
        }
        tracing::warn!(
            event = "accept_stalled",
            limit = self.setting.key(),
            "all connections are in use: new clients wait"
        );
        let permit = self.freed_permit().await;
        let duration_ms = u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX);
        tracing::info!(event = "accept_resumed", duration_ms, "accepting connections again");
        self.quiet_until = Instant::now() + QUIET_AFTER_STALL;
        permit
    }
}
