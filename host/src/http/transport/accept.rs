//! Accepts connections up to a limit. At the limit, an idle connection is evicted for each new client. If none is idle,
//! accepting stalls, and new clients wait in the kernel's backlog.

use super::connection::{Accepted, ConnectionDriver, ConnectionTable, Protocol};
use crate::config::Limit;
use crate::telemetry::PerSecond;
use futures_util::future::poll_fn;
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

/// How long to pause after `accept` has failed, as it does when no file descriptor is left.
const ACCEPT_ERROR_DELAY: Duration = Duration::from_millis(100);

/// How long a new client waits for an evicted connection to close, before another one is evicted.
const EVICTION_INTERVAL: Duration = Duration::from_millis(20);

/// After a stall has been logged, the next is logged only once this time has passed, and only if it still lasts.
const STALL_LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Listeners that share one limit on open connections.
pub struct AcceptQueue {
    listeners: Vec<(TcpListener, Protocol)>,
    permits: Arc<Semaphore>,
    /// The setting that log lines name as the one to raise.
    limit: Limit,
    open: Arc<ConnectionTable>,
    /// A client that has been accepted, and is waiting for a permit.
    pending: Option<(TcpStream, SocketAddr, Protocol)>,
    evictions: PerSecond,
    stalls: Arc<StallStats>,
    next_stall_log: Instant,
}

#[derive(Default)]
pub struct StallStats {
    pub count: AtomicU64,
    pub is_stalled: AtomicBool,
}

impl AcceptQueue {
    /// `driver` must be the one that serves the accepted connections, since those are the ones to evict.
    pub fn new(
        listeners: Vec<(TcpListener, Protocol)>,
        max_connections: u32,
        limit: Limit,
        driver: &ConnectionDriver,
        stalls: Arc<StallStats>,
    ) -> Self {
        Self {
            listeners,
            permits: Arc::new(Semaphore::new(max_connections as usize)),
            limit,
            open: driver.open.clone(),
            pending: None,
            evictions: PerSecond::default(),
            stalls,
            next_stall_log: Instant::now(),
        }
    }

    /// This is cancel safe: dropping the future loses no client. It never returns None, as the semaphore is never
    /// closed.
    pub async fn next(&mut self) -> Option<Accepted> {
        if self.pending.is_none() {
            self.pending = Some(self.accept().await);
        }
        let permit = self.acquire_permit().await?;
        let (stream, peer, protocol) = self.pending.take()?;
        Some(Accepted { stream, peer, protocol, permit })
    }

    /// Closes the listeners. If a client has been accepted and is waiting for a permit, the future returns it.
    pub fn close(mut self) -> impl Future<Output = Option<Accepted>> {
        self.listeners.clear();
        async move {
            self.pending.as_ref()?;
            self.next().await
        }
    }

    async fn accept(&mut self) -> (TcpStream, SocketAddr, Protocol) {
        loop {
            // The order rotates, so that a busy listener cannot starve the others.
            self.listeners.rotate_left(1);
            let accepted = poll_fn(|cx| {
                for (listener, protocol) in &self.listeners {
                    if let Poll::Ready(accepted) = listener.poll_accept(cx) {
                        return Poll::Ready(accepted.map(|(stream, peer)| (stream, peer, protocol.clone())));
                    }
                }
                Poll::Pending
            });
            match accepted.await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) && self.evict(Limit::ProcessOpenFiles) => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => {
                    tracing::warn!(event = "accept_failed", "cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_ERROR_DELAY).await;
                }
            }
        }
    }

    /// Asks an idle connection to close. Returns false if there is none.
    fn evict(&self, limit: Limit) -> bool {
        let has_evicted = self.open.evict_any();
        if has_evicted && self.evictions.count() == 1 {
            tracing::warn!(
                event = "connection_evicted",
                limit = limit.key(),
                "all connections are in use: idle ones are closed"
            );
        }
        has_evicted
    }

    async fn acquire_permit(&mut self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return Some(permit);
        }
        if self.evict(self.limit) {
            return self.evict_until_permit().await;
        }
        self.stalls.count.fetch_add(1, Relaxed);
        self.stalls.is_stalled.store(true, Relaxed);
        let permit = self.wait_out_stall().await;
        self.stalls.is_stalled.store(false, Relaxed);
        permit
    }

    async fn evict_until_permit(&self) -> Option<OwnedSemaphorePermit> {
        loop {
            if let Ok(permit) = tokio::time::timeout(EVICTION_INTERVAL, self.permits.clone().acquire_owned()).await {
                return permit.ok();
            }
            self.evict(self.limit);
        }
    }

    async fn wait_out_stall(&mut self) -> Option<OwnedSemaphorePermit> {
        let start = Instant::now();
        if let Ok(permit) = tokio::time::timeout_at(self.next_stall_log, self.evict_until_permit()).await {
            return permit;
        }
        tracing::warn!(
            event = "accept_stalled",
            limit = self.limit.key(),
            "all connections are in use: new clients wait"
        );
        let permit = self.evict_until_permit().await;
        let duration_ms = u64::try_from(start.elapsed().as_millis()).unwrap_or(u64::MAX);
        tracing::info!(event = "accept_resumed", duration_ms, "accepting connections again");
        self.next_stall_log = Instant::now() + STALL_LOG_INTERVAL;
        permit
    }
}
