//! Builds the parts of the server, and holds them together.

use super::acceptor::Acceptor;
use super::billing::Billing;
use super::dispatch::Dispatcher;
use super::lifecycle::Lifecycle;
use super::registry::SiteRegistry;
use super::shared_purges::SharedPurges;
use crate::cluster::Cluster;
use crate::config::{self, ApiToken, Config};
use crate::context::ServerResources;
use crate::network::Network;
use crate::runtime::Runtime;
use crate::telemetry::CoreDumps;
use crate::telemetry::profiles::ProfileStore;
use crate::telemetry::profiles::export::Profiler;
use crate::telemetry::traces::SpanQueue;
use crate::telemetry::traces::otlp::Exporter;
use crate::tenant::ProcessContext;
use anyhow::Result;
use parking_lot::RwLock;
use std::path::PathBuf;
use std::sync::Arc;

pub struct Server {
    pub config: config::Server,
    pub has_manifest: bool,
    /// The state folder.
    pub state: PathBuf,
    /// None while the API is closed. A reload replaces it.
    pub api_token: RwLock<Option<ApiToken>>,
    pub lifecycle: Arc<Lifecycle>,
    pub process: Arc<ProcessContext>,
    pub sites: Arc<SiteRegistry>,
    pub dispatcher: Arc<Dispatcher>,
    pub acceptor: Arc<Acceptor>,
    pub billing: Billing,
    pub(super) shared_purges: Option<Arc<SharedPurges>>,
    /// Sends spans to the collector, if one is configured.
    pub exporter: Option<Arc<Exporter>>,
    /// Writes and pushes profiles, if profiling is on.
    pub profiler: Option<Arc<Profiler>>,
}

impl Server {
    /// Starts PHP's threads and the telemetry exporters. The server has no sites yet, and accepts no connections.
    pub async fn start(config: &Config, runtime: Arc<Runtime>, network: Network) -> Result<Arc<Self>> {
        let mut resources = ServerResources::new(network, config.memory, runtime.instances, runtime.stacks);
        resources.span_queue = config.traces.otel_enabled.then(|| SpanQueue::new(config.traces.clone()));
        resources.profile_store = config.profiler.clone().map(ProfileStore::new);
        resources.core_dumps = config.server.core_dump_dir.clone().map(|folder| CoreDumps::new(folder).into());
        resources.cluster = Cluster::join(config, &resources.network)?;
        let process = ProcessContext::start(runtime, resources, config.image_budget, &config.state)?;
        // The base image only pays off with many tenants, whose instances start and stop all the time.
        if config.has_manifest {
            process.make_base_image().await?;
        }

        let ServerResources { network, span_queue, profile_store, .. } = &*process.resources;
        let exporter = span_queue.clone().map(|queue| Exporter::start(queue, network.clone())).transpose()?;
        let profiler = profile_store.clone().map(|store| Profiler::start(store, network.clone())).transpose()?;
        let sites = SiteRegistry::new(config, process.clone());
        sites.certificates.fetch_shared(&config.tenants).await;
        let dispatcher = Dispatcher::new(config, sites.clone())?;
        let lifecycle = Arc::<Lifecycle>::default();
        let acceptor =
            Acceptor::new(&config.server, sites.clone(), dispatcher.clone(), network.clone(), lifecycle.clone());
        Ok(Arc::new(Self {
            config: config.server.clone(),
            has_manifest: config.has_manifest,
            state: config.state.clone(),
            api_token: config.api_token.clone().into(),
            lifecycle,
            billing: Billing::start(config, &sites)?,
            shared_purges: SharedPurges::start(config, &sites)?,
            process,
            sites,
            dispatcher,
            acceptor,
            exporter,
            profiler,
        }))
    }

    /// Takes no more connections, and has those that are open close after their next response.
    pub(super) async fn stop_accepting(&self) {
        self.dispatcher.begin_drain();
        self.process.resources.stopping.begin();
        self.acceptor.stop_accepting().await;
    }
}
