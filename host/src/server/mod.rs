//! What all listeners and requests share: the sites, the certificates, and the means of reporting.

mod accepting;
mod dispatch;
mod drain;
pub mod reload;
mod replacing;
mod sites;

pub use replacing::Changes;

use crate::config::Limit;
use crate::config::{self, Certificate, Config};
use crate::http::site::Site;
use crate::http::transport::connection::ConnectionSettings;
use crate::http::transport::listener::Stalls;
use crate::http::transport::tls::Acme;
use crate::limits::quota::Quota;
use crate::telemetry::Account;
use crate::telemetry::profiles::export::Profiler;
use crate::telemetry::traces::otlp::Exporter;
use crate::tenant::ProcessContext;
use anyhow::Result;
use opentelemetry_sdk::trace::Sampler;
use parking_lot::{Mutex, RwLock};
use rustix::process::{Resource, getrlimit};
use sites::Sites;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub struct Server {
    pub config: config::Server,
    pub has_manifest: bool,
    pub sites: RwLock<Arc<Sites>>,
    /// For the tenants that have none of their own.
    pub certificate: RwLock<Option<Certificate>>,
    pub acme: Acme,
    pub https_port: OnceLock<u16>,
    pub started: Instant,
    pub requests: AtomicU64,
    pub in_flight: TaskTracker,
    pub connections: TaskTracker,
    pub stalls: Arc<Stalls>,
    /// None unless requests are traced.
    pub sampler: Option<Sampler>,
    pub exporter: Option<Arc<Exporter>>,
    pub profiler: Option<Arc<Profiler>>,
    /// For the requests that are no tenant's.
    pub strays: Arc<Account>,
    /// Reports are made one at a time, since one of many tenants is large.
    pub reporting: Arc<tokio::sync::Mutex<()>>,
    pub shared: Arc<ProcessContext>,
    /// The connections that have asked a tenant for something.
    clients: Arc<Quota>,
    /// The sites that have been replaced or removed, and may still have requests.
    leaving: Mutex<Vec<Arc<Site>>>,
    terms: Arc<ConnectionSettings>,
    accepting: TaskTracker,
}

impl Server {
    pub fn new(config: &Config, shared: Arc<ProcessContext>) -> Result<Arc<Self>> {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |all| all / 4 * 3);
        let clients = match u64::from(config.server.max_connections) {
            // A tenant that is alone need leave none for others.
            _ if !config.has_manifest => Quota::new(Limit::MaxConnections, None::<u64>),
            connections if connections > descriptors => Quota::new(Limit::ProcessOpenFiles, Some(descriptors)),
            connections => Quota::new(Limit::MaxConnections, Some(connections)),
        };
        let exporter = shared
            .resources
            .span_queue
            .clone()
            .map(|span_queue| Exporter::start(span_queue, shared.resources.network.clone()));
        let profiler =
            shared.resources.profile_store.clone().map(|profile_store| {
                Profiler::start(profile_store, config.has_manifest, shared.resources.network.clone())
            });
        Ok(Arc::new(Self {
            profiler: profiler.transpose()?,
            exporter: exporter.transpose()?,
            sampler: config.traces.trace_context.then(|| config.traces.sampler()),
            config: config.server.clone(),
            has_manifest: config.has_manifest,
            sites: RwLock::default(),
            certificate: RwLock::new(config.certificate.clone()),
            acme: Acme::new(config, shared.resources.network.clone()),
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
            terms: ConnectionSettings::new(&config.server),
            accepting: TaskTracker::new(),
        }))
    }

    pub fn sites(&self) -> Arc<Sites> {
        self.sites.read().clone()
    }

    pub fn is_draining(&self) -> bool {
        self.accepting.is_closed()
    }
}
