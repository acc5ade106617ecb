//! What all tenants share, and what one is granted of it.

mod quotas;
mod resources;

pub use resources::ServerResources;

use crate::capability::cache::Cache;
use crate::capability::mail::Sent;
use crate::capability::profiles::TenantProfiles;
use crate::capability::promises::Queue;
use crate::capability::scripts::{Compiled, Journal};
use crate::capability::shared::Space;
use crate::capability::tasks::Stopping;
use crate::capability::vitals::InstanceRegistry;
use crate::capability::wit::process::Instruments;
use crate::config;
use crate::filesystem::Disk;
use crate::network::Network;
use crate::telemetry::traces::TenantSpans;
use crate::telemetry::{Account, CoreDumps, TenantLog};
use parking_lot::Mutex;
use quotas::TenantQuotas;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Semaphore;

/// How many threads of the blocking pool one tenant may keep waiting on the disk.
const SYNCS_AT_ONCE: usize = 4;

/// Its instances share it. It outlives them, and holds no descriptor or mapping.
pub struct TenantContext {
    pub config: config::Tenant,
    pub log: Arc<TenantLog>,
    pub account: Arc<Account>,
    pub roster: InstanceRegistry,
    pub post: Option<Arc<TenantSpans>>,
    pub profiles: Option<Arc<TenantProfiles>>,
    pub core_dumps: Option<Arc<CoreDumps>>,
    pub quotas: TenantQuotas,
    pub disk: Arc<Disk>,
    pub network: Arc<Network>,
    pub stopping: Arc<Stopping>,
    pub syncs: Arc<Semaphore>,
    pub cache: Mutex<Cache>,
    pub space: Arc<Space>,
    pub calls: Queue,
    /// Whether an instance has found that it cannot start from the base image.
    pub needs_blank_image: AtomicBool,
    pub scripts: Arc<Mutex<Journal>>,
    pub compiled: Mutex<Compiled>,
    pub mail_sent: Arc<Mutex<Sent>>,
}

impl TenantContext {
    pub fn new(config: config::Tenant, resources: &ServerResources) -> Arc<Self> {
        Self::succeeding(None, config, resources)
    }

    /// For a tenant that replaces `previous`. What that generation still holds counts against this one's limits too.
    pub fn succeeding(previous: Option<&Self>, config: config::Tenant, resources: &ServerResources) -> Arc<Self> {
        let limits = &config.limits;
        let log = match previous.filter(|old| old.config.limits.log_rate == limits.log_rate) {
            Some(old) => old.log.clone(),
            None => Arc::new(TenantLog::new(&config.name, limits.log_rate)),
        };
        let disk = match previous.filter(|old| old.can_share_disk_with(limits)) {
            Some(old) => old.disk.clone(),
            None => Arc::new(Disk::new(limits, log.clone())),
        };
        let quotas = TenantQuotas::new(&config, resources, previous.map(|old| &old.quotas));
        let memory = &quotas.memory;
        Arc::new(Self {
            stopping: resources.stopping.clone(),
            cache: Mutex::new(Cache::new(memory, limits.memory)),
            space: Space::new(&config, memory, log.clone()),
            calls: Queue::new(&config.pool),
            needs_blank_image: AtomicBool::new(false),
            scripts: Arc::default(),
            compiled: Compiled::new(memory.empty_permit()).into(),
            mail_sent: previous.map(|old| old.mail_sent.clone()).unwrap_or_default(),
            syncs: previous.map_or_else(|| Arc::new(Semaphore::new(SYNCS_AT_ONCE)), |old| old.syncs.clone()),
            network: resources.network.clone(),
            account: log.account.clone(),
            roster: InstanceRegistry::default(),
            post: resources.span_queue.as_ref().map(|span_queue| TenantSpans::new(span_queue, memory, log.clone())),
            profiles: resources
                .profile_store
                .as_ref()
                .map(|profile_store| TenantProfiles::new(profile_store, memory, log.clone())),
            core_dumps: resources.core_dumps.clone(),
            config,
            log,
            disk,
            quotas,
        })
    }

    /// A generation that runs nothing writes nothing, so its successor is better off with a new count of the disk.
    fn can_share_disk_with(&self, limits: &config::Limits) -> bool {
        let own = &self.config.limits;
        (own.disk, own.files) == (limits.disk, limits.files)
            && self.quotas.instances.used() + self.quotas.spooled.used() > 0
    }

    /// For a warm-up, whose APCu, shared objects and async workers are thrown away with it. The limits stay the tenant's.
    pub fn for_warmup(&self) -> Arc<Self> {
        Arc::new(Self {
            cache: Mutex::new(Cache::new(&self.quotas.memory, self.config.limits.memory)),
            space: Space::new(&self.config, &self.quotas.memory, self.log.clone()),
            calls: Queue::new(&self.config.pool),
            roster: InstanceRegistry::default(),
            needs_blank_image: AtomicBool::new(self.needs_blank_image.load(Relaxed)),
            compiled: Compiled::new(self.quotas.memory.empty_permit()).into(),
            config: self.config.clone(),
            log: self.log.clone(),
            account: self.account.clone(),
            post: self.post.clone(),
            profiles: self.profiles.clone(),
            core_dumps: self.core_dumps.clone(),
            quotas: self.quotas.clone(),
            disk: self.disk.clone(),
            network: self.network.clone(),
            stopping: self.stopping.clone(),
            syncs: self.syncs.clone(),
            scripts: self.scripts.clone(),
            mail_sent: self.mail_sent.clone(),
        })
    }

    pub fn instruments(&self) -> Instruments {
        let apm = self.post.as_ref().map(|post| post.settings()).filter(|settings| settings.otel_apm_enabled);
        Instruments {
            has_apm: apm.is_some(),
            traces_parameters: apm.is_some_and(|settings| settings.otel_apm_db_capture_params_enabled),
            has_profiler: self.profiles.is_some(),
            profiles_built_ins: self.profiles.as_ref().is_some_and(|own| own.profile_store.settings.profiler_internal),
        }
    }

    /// Gives back the memory that APCu holds.
    pub fn empty_cache(&self) {
        *self.cache.lock() = Cache::new(&self.quotas.memory, self.config.limits.memory);
    }

    /// How often an instance has said that a script has changed.
    pub fn announcements(&self) -> u64 {
        self.scripts.lock().count
    }
}
