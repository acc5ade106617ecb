//! The accept loops: for the public listeners, for the internal one, and for tenants that call their own hosts.

use super::dispatch::Dispatcher;
use super::lifecycle::{Lifecycle, Phase};
use super::registry::SiteRegistry;
use crate::config::{self, Limit};
use crate::http::transport::accept::{AcceptQueue, StallStats};
use crate::http::transport::connection::{ConnectionDriver, ConnectionInfo, Protocol};
use crate::http::{Listeners, Response};
use crate::network::{Network, OWN_ADDRESS, SelfConnection, SelfListener};
use crate::telemetry::with_request_scope;
use anyhow::Result;
use futures_util::FutureExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{self, HeaderValue};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::field::display;

/// The internal listener has a limit of its own, so that probes get through while the public ones are flooded.
const MAX_INTERNAL_CONNECTIONS: u32 = 256;

/// A tenant is not charged for the server's half of a TLS handshake with itself. Each such connection holds its permit
/// for at least this long, so that the tenant's `connections` limit also bounds its rate of handshakes.
const MIN_SELF_CALL_TLS_DURATION: Duration = Duration::from_millis(250);

pub struct Acceptor {
    config: config::Server,
    sites: Arc<SiteRegistry>,
    dispatcher: Arc<Dispatcher>,
    network: Arc<Network>,
    lifecycle: Arc<Lifecycle>,
    /// Serves the connections of the public listeners.
    driver: Arc<ConnectionDriver>,
    internal_driver: Arc<ConnectionDriver>,
    connections: TaskTracker,
    /// Holds one token for as long as the public accept loop can still start connections.
    accept_loop: TaskTracker,
    pub stalls: Arc<StallStats>,
}

impl Acceptor {
    pub(super) fn new(
        config: &config::Server,
        sites: Arc<SiteRegistry>,
        dispatcher: Arc<Dispatcher>,
        network: Arc<Network>,
        lifecycle: Arc<Lifecycle>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            sites,
            dispatcher,
            network,
            lifecycle,
            driver: ConnectionDriver::new(config),
            internal_driver: ConnectionDriver::new(config),
            connections: TaskTracker::new(),
            accept_loop: TaskTracker::new(),
            stalls: Arc::default(),
        })
    }

    /// Prepares the accept loops, which begin once the server is in charge, and returns a function that logs that.
    /// `handle_internal` gets each request to the internal listener, and its peer.
    pub fn listen<F: Future<Output = Response> + Send + 'static>(
        self: &Arc<Self>,
        listeners: Listeners,
        handle_internal: impl Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + 'static,
    ) -> Result<Box<dyn FnOnce() + Send>> {
        let address = listeners.main.local_addr()?;
        let https_address = listeners.https_address();
        let internal_address = listeners.internal_address().map(display);
        let is_main_tls = self.config.has_tls() && https_address.is_none();
        let tls = || self.sites.certificates.acceptor(self.config.tls_min_version).map(Protocol::Tls);

        let main_protocol = if is_main_tls { tls()? } else { Protocol::Plain };
        let mut public = Vec::new();
        for listener in [listeners.main].into_iter().chain(listeners.second) {
            public.push((listener.try_into()?, main_protocol.clone()));
        }
        // The ports on which a tenant can call its own hosts, each with whether it speaks TLS.
        let mut ports = vec![(address.port(), is_main_tls), (80, false)];
        if let Some((listener, address)) = listeners.https.zip(https_address) {
            public.push((listener.try_into()?, tls()?));
            ports.push((address.port(), true));
            self.dispatcher.set_https_port(address.port());
        }
        if self.config.has_tls() {
            ports.push((443, true));
        }

        let (calls, self_calls) = mpsc::unbounded_channel();
        self.network.self_listener.get_or_init(|| SelfListener { ports, calls });
        tokio::spawn(self.clone().serve_self_calls(self_calls, tls()?));

        let max_connections = self.config.max_connections;
        let queue = AcceptQueue::new(public, max_connections, Limit::MaxConnections, &self.driver, self.stalls.clone());
        tokio::spawn(self.clone().serve_public(queue, self.accept_loop.token()));

        if let Some(listener) = listeners.internal {
            let listeners = vec![(listener.try_into()?, Protocol::Plain)];
            let driver = &self.internal_driver;
            let queue =
                AcceptQueue::new(listeners, MAX_INTERNAL_CONNECTIONS, Limit::InternalAddr, driver, Arc::default());
            self.lifecycle.while_in_charge(self.clone().serve_internal(queue, handle_internal));
        }

        let scheme = if is_main_tls { "https" } else { "http" };
        let tenants = self.sites.snapshot().iter().len();
        Ok(Box::new(move || {
            tracing::info!(
                event = "listening",
                %address,
                https_address = https_address.map(display),
                internal_address,
                tenants,
                "listening on {scheme}://{address}"
            );
        }))
    }

    /// Counts the connections of the public listeners.
    pub fn open_connections(&self) -> usize {
        self.connections.len()
    }

    /// Ends the public accept loop, and asks its connections to close. Self-calls are still served, and so are
    /// probes unless the server has been replaced.
    pub(super) async fn stop_accepting(&self) {
        self.accept_loop.close();
        if self.lifecycle.phase() == Phase::Replaced {
            self.driver.drain_for_successor();
            self.internal_driver.drain_for_successor();
        }
        self.driver.draining.cancel();
        self.accept_loop.wait().await;
        self.connections.close();
    }

    /// After [`Self::stop_accepting`], waits for the public connections and for requests that have outlived theirs.
    pub(super) async fn wait_until_idle(&self) {
        self.connections.wait().await;
        self.driver.detached.wait().await;
    }

    async fn serve_public(self: Arc<Self>, mut queue: AcceptQueue, running: TaskTrackerToken) {
        if !self.lifecycle.started().await {
            return;
        }
        let dispatcher = self.dispatcher.clone();
        let handler = move |request, connection| with_request_scope(dispatcher.clone().handle(request, connection));
        let serve = |accepted| drop(self.connections.spawn(self.driver.clone().serve(accepted, handler.clone())));
        while let Some(Some(accepted)) = self.driver.draining.run_until_cancelled(queue.next()).await {
            serve(accepted);
        }
        // Clients in the kernel's backlog have completed their handshakes and expect an answer, so they are served too.
        while let Some(Some(accepted)) = tokio::task::unconstrained(queue.next()).now_or_never() {
            serve(accepted);
        }
        if self.lifecycle.phase() == Phase::Replaced {
            let waiting = queue.close();
            let _counted = self.connections.token();
            drop(running);
            if let Some(accepted) = waiting.await {
                serve(accepted);
            }
            return;
        }
        drop(running);
        // The listeners stay open, so that a load balancer that is slow to notice the shutdown is not refused.
        std::future::pending::<()>().await;
    }

    /// Keeps running during the drain, since a request in flight may be waiting for a call to its own site.
    async fn serve_self_calls(self: Arc<Self>, mut calls: mpsc::UnboundedReceiver<SelfConnection>, tls: Protocol) {
        let driver = self.driver.for_self_calls(&self.config);
        let address = (OWN_ADDRESS, 0).into();
        while let Some(SelfConnection { stream, tenant, is_tls, connection: permit }) = calls.recv().await {
            let dispatcher = self.dispatcher.clone();
            let handler = move |request, connection| with_request_scope(dispatcher.clone().handle(request, connection));
            let driver = driver.clone();
            let info = ConnectionInfo::new(address, address, Some(tenant));
            let protocol = if is_tls { tls.clone() } else { Protocol::Plain };
            tokio::spawn(async move {
                let _permit = permit;
                let Ok(stream) = UnixStream::from_std(stream) else { return };
                let min_duration = tokio::time::sleep(if is_tls { MIN_SELF_CALL_TLS_DURATION } else { Duration::ZERO });
                driver.serve_stream(stream, info, protocol, &Semaphore::new(0), handler).await;
                min_duration.await;
            });
        }
    }

    async fn serve_internal<F: Future<Output = Response> + Send + 'static>(
        self: Arc<Self>,
        mut queue: AcceptQueue,
        handle: impl Fn(Request<Incoming>, IpAddr) -> F + Clone + Send + 'static,
    ) {
        while let Some(accepted) = queue.next().await {
            let handle = handle.clone();
            let lifecycle = self.lifecycle.clone();
            self.lifecycle.operators.spawn(self.internal_driver.clone().serve(accepted, move |request, info| {
                let lifecycle = lifecycle.clone();
                handle(request, info.peer.ip()).map(move |mut response| {
                    // hyper leaves this header out in HTTP/2.
                    if lifecycle.phase() == Phase::Replaced {
                        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                    }
                    response
                })
            }));
        }
    }
}
