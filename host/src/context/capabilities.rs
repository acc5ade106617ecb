//! The state that the capabilities keep for a tenant, rather than for one of its instances.

use super::ServerResources;
use crate::async_call::Queue;
use crate::capability::cache::Cache;
use crate::capability::mail::Mailer;
use crate::capability::page_cache::PageCaches;
use crate::capability::scripts::{Announcements, Compiled};
use crate::capability::signals::Processes;
use crate::capability::sockets::Loopback;
use crate::capability::tasks::Stopping;
use crate::config;
use crate::limits::TenantQuotas;
use crate::network::Network;
use crate::shared_state::ObjectStore;
use crate::sources::Rewrites;
use crate::telemetry::TenantLog;
use parking_lot::Mutex;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// How many threads of the blocking pool one tenant may keep waiting in `fsync`.
const SYNCS_AT_ONCE: usize = 4;

/// Each capability's view borrows its own fields of this, and no others.
pub struct CapabilityState {
    /// APCu's entries.
    pub cache: Mutex<Cache>,
    pub page_caches: Arc<PageCaches>,
    /// The objects of `OxPHP\Shared`.
    pub shared_objects: Arc<ObjectStore>,
    /// The async calls that wait for a worker.
    pub calls: Arc<Queue>,
    /// The scripts that instances have announced as changed.
    pub scripts: Arc<Mutex<Announcements>>,
    /// The scripts that instances have had to compile.
    pub compiled: Mutex<Compiled>,
    /// How often the tenant rewrites the files that its snapshot has read.
    pub rewrites: Arc<Mutex<Rewrites>>,
    pub mailer: Arc<Mailer>,
    /// Limits the calls of `fsync` that run at once.
    pub syncs: Arc<Semaphore>,
    /// The programs that signals can reach.
    pub processes: Arc<Processes>,
    /// The addresses that the tenant has bound.
    pub loopback: Arc<Loopback>,
    pub network: Arc<Network>,
    pub stopping: Arc<Stopping>,
}

impl CapabilityState {
    /// Limits on rates, programs and listeners carry over from `previous`, the generation that this one replaces.
    pub(super) fn new(
        config: &config::Tenant,
        quotas: &TenantQuotas,
        log: &Arc<TenantLog>,
        resources: &ServerResources,
        previous: Option<&Self>,
    ) -> Self {
        let mailer = Mailer::new(config, quotas, log, &resources.network, previous.map(|old| &*old.mailer));
        Self {
            cache: Mutex::new(Cache::new(&quotas.memory, config.limits.memory)),
            shared_objects: ObjectStore::new(config, &quotas.memory, log.clone()),
            calls: Arc::new(Queue::new(&config.pool)),
            compiled: Mutex::new(Compiled::new(quotas.memory.empty_permit())),
            scripts: Arc::default(),
            rewrites: Arc::default(),
            mailer: Arc::new(mailer),
            syncs: previous.map_or_else(|| Arc::new(Semaphore::new(SYNCS_AT_ONCE)), |old| old.syncs.clone()),
            processes: previous.map_or_else(Arc::default, |old| old.processes.clone()),
            page_caches: previous.map_or_else(Arc::default, |old| old.page_caches.clone()),
            loopback: previous.map_or_else(Arc::default, |old| old.loopback.clone()),
            network: resources.network.clone(),
            stopping: resources.stopping.clone(),
        }
    }

    /// A copy in which all that PHP could leave behind starts empty.
    pub(super) fn for_warmup(&self, config: &config::Tenant, quotas: &TenantQuotas, log: &Arc<TenantLog>) -> Self {
        Self {
            cache: Mutex::new(Cache::new(&quotas.memory, config.limits.memory)),
            shared_objects: ObjectStore::new(config, &quotas.memory, log.clone()),
            calls: Arc::new(Queue::new(&config.pool)),
            compiled: Mutex::new(Compiled::new(quotas.memory.empty_permit())),
            scripts: self.scripts.clone(),
            rewrites: self.rewrites.clone(),
            mailer: self.mailer.clone(),
            syncs: self.syncs.clone(),
            processes: Arc::default(),
            page_caches: self.page_caches.clone(),
            loopback: Arc::default(),
            network: self.network.clone(),
            stopping: self.stopping.clone(),
        }
    }
}
