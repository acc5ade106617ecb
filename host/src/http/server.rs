//! Serves the listeners, replaces sites, and stops gracefully.

use super::connection::{Link, Protocol, Terms};
use super::listener::{Entrance, Listeners, Stalls};
use super::otlp::Exporter;
use super::profiler::Profiler;
use super::site::Site;
use super::sites::Sites;
use super::tls::{self, Acme};
use crate::capability::quota::Quota;
use crate::capability::sockets::{OWN_ADDRESS, OwnCall, OwnCalls};
use crate::config::{self, Certificate, Config, Tls};
use crate::telemetry::{Account, with_requests};
use crate::tenant::{Shared, remove_image};
use anyhow::Result;
use futures_util::FutureExt;
use opentelemetry_sdk::trace::Sampler;
use parking_lot::{Mutex, RwLock};
use rustix::process::{Resource, getrlimit};
use std::collections::HashSet;
use std::pin::pin;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

/// A page that has flushed its start is no stream, and has this long to end like any other request.
const TIME_FOR_STREAMS: Duration = Duration::from_millis(500);

/// How long requests have to notice that they are cancelled, and to run their shutdown functions.
const TIME_TO_UNWIND: Duration = Duration::from_millis(2500);

/// The internal listener's, which are counted apart so that probes get through a flood.
const MAX_INTERNAL_CONNECTIONS: u32 = 256;

/// A handshake is not charged to the tenant that makes it. So its `connections` bound how many it makes in this time.
const LEAST_LIFE_OF_OWN_TLS_CALL: Duration = Duration::from_millis(250);

pub struct Server {
    pub(super) config: config::Server,
    pub(super) has_manifest: bool,
    pub(super) sites: RwLock<Arc<Sites>>,
    /// For the tenants that have none of their own.
    pub(super) certificate: RwLock<Option<Certificate>>,
    pub(super) acme: Acme,
    pub(super) https_port: OnceLock<u16>,
    pub(super) started: Instant,
    pub(super) requests: AtomicU64,
    pub(super) in_flight: TaskTracker,
    pub(super) connections: TaskTracker,
    pub(super) stalls: Arc<Stalls>,
    /// None unless requests are traced.
    pub(super) sampler: Option<Sampler>,
    pub(super) exporter: Option<Arc<Exporter>>,
    pub(super) profiler: Option<Arc<Profiler>>,
    /// For the requests that are no tenant's.
    pub(super) strays: Arc<Account>,
    /// Reports are made one at a time, since one of many tenants is large.
    pub(super) reporting: Arc<tokio::sync::Mutex<()>>,
    pub(super) shared: Arc<Shared>,
    /// The connections that have asked a tenant for something.
    clients: Arc<Quota>,
    /// The sites that have been replaced or removed, and may still have requests.
    leaving: Mutex<Vec<Arc<Site>>>,
    terms: Arc<Terms>,
    accepting: TaskTracker,
}

/// How many tenants a reload has touched.
pub struct Changes {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
}

impl Server {
    pub fn new(config: &Config, shared: Arc<Shared>) -> Result<Arc<Self>> {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |all| all / 4 * 3);
        let clients = match u64::from(config.server.max_connections) {
            // A tenant that is alone need leave none for others.
            _ if !config.has_manifest => Quota::new("max_connections", None::<u64>),
            connections if connections > descriptors => Quota::new("ulimit -n", Some(descriptors)),
            connections => Quota::new("max_connections", Some(connections)),
        };
        let exporter =
            shared.commons.outbox.clone().map(|outbox| Exporter::start(outbox, shared.commons.network.clone()));
        let profiler = shared
            .commons
            .shelf
            .clone()
            .map(|shelf| Profiler::start(shelf, config.has_manifest, shared.commons.network.clone()));
        Ok(Arc::new(Self {
            profiler: profiler.transpose()?,
            exporter: exporter.transpose()?,
            sampler: config.traces.trace_context.then(|| config.traces.sampler()),
            config: config.server.clone(),
            has_manifest: config.has_manifest,
            sites: RwLock::default(),
            certificate: RwLock::new(config.certificate.clone()),
            acme: Acme::new(config, shared.commons.network.clone()),
            https_port: OnceLock::new(),
            started: Instant::now(),
            requests: AtomicU64::new(0),
            in_flight: TaskTracker::new(),
            connections: TaskTracker::new(),
            stalls: Arc::default(),
            strays: Account::of(config.tenants.first().filter(|_| !config.has_manifest).map_or("", |only| &only.name)),
            reporting: Arc::default(),
            shared,
            clients: Arc::new(clients),
            leaving: Mutex::default(),
            terms: Terms::new(&config.server),
            accepting: TaskTracker::new(),
        }))
    }

    pub fn listen(self: &Arc<Self>, listeners: Listeners) -> Result<()> {
        let (address, https_address) = (listeners.main.local_addr()?, listeners.https_address());
        let internal_address = listeners.internal_address().map(tracing::field::display);
        let is_main_tls = self.config.has_tls() && https_address.is_none();
        let secure = || tls::acceptor(self).map(Protocol::Tls);
        let protocol = if is_main_tls { secure()? } else { Protocol::Plain };
        let mut public = Vec::new();
        for listener in [listeners.main].into_iter().chain(listeners.second) {
            public.push((listener.try_into()?, protocol.clone()));
        }
        if let Some((listener, address)) = listeners.https.zip(https_address) {
            public.push((listener.try_into()?, secure()?));
            self.https_port.get_or_init(|| address.port());
            tokio::spawn(self.clone().keep_certificates());
        }
        let mut ports = vec![(address.port(), is_main_tls), (80, false)];
        ports.extend(
            https_address
                .map(|address| (address.port(), true))
                .into_iter()
                .chain(self.config.has_tls().then_some((443, true))),
        );
        let (calls, own_calls) = mpsc::unbounded_channel();
        self.shared.commons.network.own_calls.get_or_init(|| OwnCalls { ports, calls });
        tokio::spawn(self.clone().serve_own_calls(own_calls, secure()?));
        let entrance = Entrance::new(public, self.config.max_connections, "max_connections", self.stalls.clone());
        tokio::spawn(self.clone().serve_public(entrance, self.accepting.token()));
        if let Some(listener) = listeners.internal {
            let listeners = vec![(listener.try_into()?, Protocol::Plain)];
            tokio::spawn(self.clone().serve_internal(Entrance::new(
                listeners,
                MAX_INTERNAL_CONNECTIONS,
                "internal_addr",
                Arc::default(),
            )));
        }
        let (tenants, scheme) = (self.sites().all().len(), if is_main_tls { "https" } else { "http" });
        let (event, https_address) = ("listening", https_address.map(tracing::field::display));
        tracing::info!(event, %address, https_address, internal_address, tenants, "listening on {scheme}://{address}");
        Ok(())
    }

    async fn serve_public(self: Arc<Self>, mut entrance: Entrance, accepting: impl Send) {
        let serve = |accepted| {
            let server = self.clone();
            self.connections.spawn(
                self.terms
                    .clone()
                    .serve(accepted, move |request, link| with_requests(server.clone().answer(request, link))),
            );
        };
        while let Some(Some(accepted)) = self.terms.draining.run_until_cancelled(entrance.next()).await {
            serve(accepted);
        }
        // To their clients, those in the backlog are accepted already.
        while let Some(Some(accepted)) = tokio::task::unconstrained(entrance.next()).now_or_never() {
            serve(accepted);
        }
        drop(accepting);
        // A balancer that is slow to notice gets no refusal from a socket that stays open.
        std::future::pending::<()>().await;
    }

    /// They go on while the server stops, since a request under way may wait for one.
    async fn serve_own_calls(self: Arc<Self>, mut calls: mpsc::UnboundedReceiver<OwnCall>, secure: Protocol) {
        let terms = Terms::new(&self.config);
        while let Some(OwnCall { stream, tenant, is_tls, connection }) = calls.recv().await {
            let (server, terms, here) = (self.clone(), terms.clone(), (OWN_ADDRESS, 0).into());
            let (link, protocol) =
                (Link::new(here, here, Some(tenant)), if is_tls { secure.clone() } else { Protocol::Plain });
            tokio::spawn(async move {
                let (_connection, Ok(stream)) = (connection, UnixStream::from_std(stream)) else { return };
                let least_life = tokio::time::sleep(if is_tls { LEAST_LIFE_OF_OWN_TLS_CALL } else { Duration::ZERO });
                terms
                    .serve_stream(stream, link, protocol, &Semaphore::new(0), move |request, link| {
                        with_requests(server.clone().answer(request, link))
                    })
                    .await;
                least_life.await;
            });
        }
    }

    async fn serve_internal(self: Arc<Self>, mut entrance: Entrance) {
        let terms = Terms::new(&self.config);
        while let Some(accepted) = entrance.next().await {
            let server = self.clone();
            tokio::spawn(terms.clone().serve(accepted, move |request, link| {
                server.clone().answer_internal(request.into_parts().0, link.peer.ip())
            }));
        }
    }

    pub(super) fn sites(&self) -> Arc<Sites> {
        self.sites.read().clone()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.accepting.is_closed()
    }

    pub fn set_certificate(&self, certificate: Certificate) {
        *self.certificate.write() = Some(certificate);
    }

    /// Serves these tenants from now on. If the list may lack some, those that it lacks keep their hosts, and answer 503.
    pub fn set_tenants(&self, tenants: Vec<config::Tenant>, is_complete: bool) -> Changes {
        let old = self.sites();
        let named: HashSet<_> = tenants.iter().map(|tenant| &tenant.name).collect();
        let missing =
            old.all().map(|site| site.config()).filter(|tenant| !is_complete && !named.contains(&tenant.name));
        let missing: Vec<_> = missing.map(|tenant| config::Tenant { is_sound: false, ..tenant.clone() }).collect();
        self.replace(Sites::of(missing.into_iter().chain(tenants).map(|tenant| self.site_of(tenant, &old, true))))
    }

    /// Gives one tenant new instances and a new image, whether or not it has changed.
    pub fn restart(&self, tenant: config::Tenant) {
        let old = self.sites();
        // From here on the old one stores no image.
        old.named(&tenant.name).inspect(|site| site.tenant.end_jobs());
        remove_image(&tenant);
        self.replace(old.with(self.site_of(tenant, &old, false)));
    }

    /// A certificate that cannot be replaced stays in use.
    fn site_of(&self, tenant: config::Tenant, old: &Sites, may_keep: bool) -> Arc<Site> {
        let before = old.named(&tenant.name);
        let in_use = || before.and_then(|site| site.certificate.read().clone());
        let certificate = match &tenant.tls {
            Tls::Servers => None,
            Tls::Own(certificate) => certificate.clone().or_else(in_use),
            Tls::Acme => self.acme.stored(&tenant.name).or_else(in_use),
        };
        let kept = before.filter(|site| may_keep && *site.config() == tenant).cloned();
        let site = kept.unwrap_or_else(|| Site::start(tenant, &self.shared, &self.clients));
        *site.certificate.write() = certificate;
        site
    }

    fn replace(&self, new: Sites) -> Changes {
        let new = Arc::new(new);
        let old = std::mem::replace(&mut *self.sites.write(), new.clone());
        self.acme.look_again();
        let mut leaving = self.leaving.lock();
        leaving.retain(|site| Arc::strong_count(site) > 1 || !site.tenant.has_ended());
        leaving.extend(old.except(&new).cloned());
        for site in leaving.iter() {
            let is_halted = new.named(&site.config().name).is_some_and(|successor| successor.config().is_halted);
            if is_halted { site.tenant.halt() } else { site.tenant.close() }
        }
        old.except(&new)
            .map(|site| site.config())
            .filter(|gone| new.named(&gone.name).is_none())
            .for_each(remove_image);
        let changed = new.except(&old).filter(|site| old.named(&site.config().name).is_some()).count();
        Changes { added: new.except(&old).count() - changed, changed, removed: old.except(&new).count() - changed }
    }

    pub async fn stop(&self) {
        tracing::info!("Received shutdown signal, draining connections");
        self.accepting.close();
        self.terms.draining.cancel();
        self.accepting.wait().await;
        self.connections.close();
        let (active_connections, in_flight_requests) = (self.connections.len(), self.in_flight.len());
        tracing::info!(active_connections, in_flight_requests, "Draining in-flight connections");

        let all: Vec<_> = self.sites().all().chain(&*self.leaving.lock()).cloned().collect();
        all.iter().for_each(|site| site.tenant.end_jobs());
        let drained = async {
            self.connections.wait().await;
            tracing::info!("All connections drained");
            all.iter().for_each(|site| site.tenant.close());
            for site in &all {
                site.tenant.ended().await;
            }
        };
        let (mut drained, stopping) = (pin!(drained), &self.shared.commons.stopping);
        let deadline = Instant::now() + self.config.drain_timeout_seconds;
        if timeout_at(deadline.min(Instant::now() + TIME_FOR_STREAMS), &mut drained).await.is_err() {
            stopping.end_streams();
            if timeout_at(deadline, &mut drained).await.is_err() {
                let (remaining_connections, in_flight_requests) = (self.connections.len(), self.in_flight.len());
                tracing::warn!(
                    remaining_connections,
                    in_flight_requests,
                    "Drain timeout reached, cancelling in-flight requests"
                );
                all.iter().for_each(|site| site.tenant.refuse_all());
                stopping.end_all();
                let _ = timeout(TIME_TO_UNWIND, drained).await;
            }
        }
        if let Some(exporter) = &self.exporter {
            let _ = timeout(TIME_TO_UNWIND, exporter.flush()).await;
        }
        tracing::info!("Server stopped");
    }
}
