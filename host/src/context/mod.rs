//! What the instances of one tenant share, and what all tenants share.
//!
//! Nothing below this module names a context. Lower layers take just the parts that they need.

mod capabilities;
mod resources;

pub use capabilities::CapabilityState;
pub use resources::ServerResources;

use crate::capability::cache::Cache;
use crate::config;
use crate::filesystem::{BodyStorage, Disk};
use crate::limits::TenantQuotas;
use crate::telemetry::profiles::TenantProfiles;
use crate::telemetry::traces::TenantSpans;
use crate::telemetry::{Account, TenantLog, TenantTelemetry};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// What the instances of one tenant share. It outlives them, and holds no descriptor or mapping, so that an idle tenant
/// is cheap.
pub struct TenantContext {
    pub config: config::Tenant,
    pub log: Arc<TenantLog>,
    /// The tenant's counters, which outlast reloads.
    pub account: Arc<Account>,
    pub quotas: TenantQuotas,
    pub disk: Arc<Disk>,
    pub telemetry: TenantTelemetry,
    pub capabilities: CapabilityState,
    /// Set once an instance has found that the tenant's settings keep it from starting from the base image.
    pub needs_blank_image: AtomicBool,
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
        let quotas = TenantQuotas::new(&config, &resources.quotas, previous.map(|old| &old.quotas));
        let memory = &quotas.memory;
        let telemetry = TenantTelemetry {
            instances: Arc::default(),
            spans: resources.span_queue.as_ref().map(|queue| TenantSpans::new(queue, memory, log.clone())),
            profiles: resources.profile_store.as_ref().map(|store| TenantProfiles::new(store, memory, log.clone())),
            core_dumps: resources.core_dumps.clone(),
        };
        let capabilities =
            CapabilityState::new(&config, &quotas, &log, resources, previous.map(|old| &old.capabilities));
        Arc::new(Self {
            account: log.account.clone(),
            needs_blank_image: AtomicBool::new(false),
            config,
            log,
            quotas,
            disk,
            telemetry,
            capabilities,
        })
    }

    /// Whether a successor with these limits can go on with this generation's count of the disk. If this generation
    /// runs nothing then it writes nothing, and the successor is better off with a new count.
    fn can_share_disk_with(&self, limits: &config::Limits) -> bool {
        let own = &self.config.limits;
        (own.disk, own.files) == (limits.disk, limits.files)
            && self.quotas.instances.used() + self.quotas.spooled.used() > 0
    }

    /// For a warm-up, whose APCu, shared objects and async workers are thrown away with it. The limits stay the tenant's.
    pub fn for_warmup(&self) -> Arc<Self> {
        let telemetry = TenantTelemetry {
            instances: Arc::default(),
            spans: self.telemetry.spans.clone(),
            profiles: self.telemetry.profiles.clone(),
            core_dumps: self.telemetry.core_dumps.clone(),
        };
        let capabilities = self.capabilities.for_warmup(&self.config, &self.quotas, &self.log);
        Arc::new(Self {
            config: self.config.clone(),
            log: self.log.clone(),
            account: self.account.clone(),
            quotas: self.quotas.clone(),
            disk: self.disk.clone(),
            needs_blank_image: AtomicBool::new(self.needs_blank_image.load(Relaxed)),
            telemetry,
            capabilities,
        })
    }

    pub fn body_storage(&self) -> BodyStorage<'_> {
        BodyStorage { config: &self.config, quotas: &self.quotas, disk: &self.disk, log: &self.log }
    }

    /// Frees the memory that APCu holds.
    pub fn empty_cache(&self) {
        *self.capabilities.cache.lock() = Cache::new(&self.quotas.memory, self.config.limits.memory);
    }

    /// How many times the tenant's instances have announced that a script has changed.
    pub fn announcements(&self) -> u64 {
        self.capabilities.scripts.lock().count
    }
}
