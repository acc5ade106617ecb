//! What all tenants share, and what one is granted of it.

use crate::capability::cache::Cache;
use crate::capability::mail::Sent;
use crate::capability::profiles::Allotment;
use crate::capability::promises::Queue;
use crate::capability::scripts::{Compiled, Journal};
use crate::capability::shared::Space;
use crate::capability::tasks::Stopping;
use crate::capability::vitals::Roster;
use crate::capability::wit::process::Instruments;
use crate::config;
use crate::filesystem::Disk;
use crate::limits::quota::{Quota, Reading, Share};
use crate::network::Network;
use crate::telemetry::profiles::Shelf;
use crate::telemetry::traces::{Outbox, Post};
use crate::telemetry::{Account, CoreDumps, TenantLog};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{Notify, Semaphore};

/// How many threads of the blocking pool one tenant may keep waiting on the disk.
const SYNCS_AT_ONCE: usize = 4;

/// For a tenant that has no limit on its memory.
const MAX_BUFFER_BYTES: u64 = 1 << 30;

/// About what the host holds for a tenant that has no instance: its settings, its routes and its metrics.
const BYTES_OF_AN_IDLE_TENANT: u64 = 16 << 10;

pub struct Commons {
    pub network: Arc<Network>,
    memory: Arc<Quota>,
    /// The part of `memory` that is charged for tenants as such. It is at most half, so that instances still find room.
    idle_tenants: Arc<Quota>,
    instances: Arc<Quota>,
    stacks: Arc<Quota>,
    descriptors: Arc<Quota>,
    /// Told when something that idle instances hold is running out.
    pub pressure: Arc<Notify>,
    pub stopping: Arc<Stopping>,
    /// None unless spans are sent to a collector.
    pub outbox: Option<Arc<Outbox>>,
    /// None unless the profiler is on.
    pub shelf: Option<Arc<Shelf>>,
    pub core_dumps: Option<Arc<CoreDumps>>,
}

impl Commons {
    pub fn new(network: Network, memory: Option<u64>, instances: u32, stacks: u32) -> Self {
        let pressure = Arc::new(Notify::new());
        let quota = |setting, limit| Arc::new(Quota::new(setting, limit).alerting(&pressure));
        let memory = quota("server.memory", memory);
        Self {
            network: Arc::new(network),
            idle_tenants: Quota::fraction(&memory, 2, u64::MAX),
            memory,
            instances: quota("vm.max_map_count", Some(instances.into())),
            stacks: quota("vm.max_map_count", Some(stacks.into())),
            // The other half is for clients' connections.
            descriptors: quota("ulimit -n", getrlimit(Resource::Nofile).current.map(|all| all / 2)),
            pressure,
            stopping: Arc::default(),
            outbox: None,
            shelf: None,
            core_dumps: None,
        }
    }

    pub fn readings(&self) -> [(&'static str, Reading); 4] {
        let Self { memory, instances, stacks, descriptors, .. } = self;
        [("memory", memory), ("instances", instances), ("stacks", stacks), ("descriptors", descriptors)]
            .map(|(name, quota)| (name, quota.reading()))
    }

    /// Thousands of idle tenants take much of the server's memory, which instances must then leave alone.
    pub fn charge_for_tenant(&self) -> Option<Share> {
        self.idle_tenants.take(BYTES_OF_AN_IDLE_TENANT).ok()
    }

    fn quotas(&self) -> [&Quota; 4] {
        [&self.memory, &self.instances, &self.stacks, &self.descriptors]
    }

    /// Whether idle instances above their tenants' minimum should go.
    pub fn is_mostly_used(&self) -> bool {
        self.quotas().into_iter().any(Quota::is_mostly_used)
    }

    /// Whether those within it should go too.
    pub fn is_nearly_full(&self) -> bool {
        self.quotas().into_iter().any(Quota::is_nearly_full)
    }
}

/// Its instances share it. It outlives them, and holds no descriptor or mapping.
pub struct Grants {
    pub config: config::Tenant,
    pub log: Arc<TenantLog>,
    pub account: Arc<Account>,
    pub roster: Roster,
    pub post: Option<Arc<Post>>,
    pub profiles: Option<Arc<Allotment>>,
    pub core_dumps: Option<Arc<CoreDumps>>,
    pub memory: Arc<Quota>,
    pub instances: Arc<Quota>,
    /// Native stacks: one for each request and each Fiber, and a few for each instance.
    pub stacks: Arc<Quota>,
    pub descriptors: Arc<Quota>,
    pub disk: Arc<Disk>,
    pub network: Arc<Network>,
    /// The part of `memory` that bodies may take, so that slow clients leave room for instances.
    pub buffers: Arc<Quota>,
    /// The part of the disk that they may take.
    pub spooled: Arc<Quota>,
    /// The part of `spooled` that responses may take, so that slow clients leave room for uploads.
    pub spooled_responses: Arc<Quota>,
    pub stopping: Arc<Stopping>,
    pub fibers: Arc<Quota>,
    pub connections: Arc<Quota>,
    pub open_files: Arc<Quota>,
    pub processes: Arc<Quota>,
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

impl Grants {
    pub fn new(config: config::Tenant, commons: &Commons) -> Arc<Self> {
        Self::succeeding(None, config, commons)
    }

    /// For a tenant that replaces `previous`. What that generation still holds counts against this one's limits too.
    pub fn succeeding(previous: Option<&Self>, config: config::Tenant, commons: &Commons) -> Arc<Self> {
        let limits = &config.limits;
        let log = match previous.filter(|old| old.config.limits.log_rate == limits.log_rate) {
            Some(old) => old.log.clone(),
            None => Arc::new(TenantLog::new(&config.name, limits.log_rate)),
        };
        let disk = match previous.filter(|old| old.can_share_disk_with(limits)) {
            Some(old) => old.disk.clone(),
            None => Arc::new(Disk::new(limits, log.clone())),
        };
        let continued = |quota: Quota, old: fn(&Self) -> &Arc<Quota>| Arc::new(quota.continuing(previous.map(old)));
        let memory = Quota::new("limits.memory", limits.memory).drawing_on(&commons.memory).alerting(&commons.pressure);
        let memory = continued(memory, |old| &old.memory);
        let buffers = Quota::new("limits.memory", Some(limits.memory.map_or(MAX_BUFFER_BYTES, |all| all / 4)));
        let stacks = Quota::continued_part(&commons.stacks, previous.map(|old| &old.stacks));
        let descriptors = Quota::continued_part(&commons.descriptors, previous.map(|old| &old.descriptors));
        let spooled = continued(Quota::new(config.spool_setting(), Some(config.spool_limit())), |old| &old.spooled);
        let spooled_responses = Quota::new(config.spool_setting(), Some(config.spool_limit() / 2)).within(&spooled);
        let connections = Quota::new("limits.connections", limits.connections).within(&descriptors);
        let open_files = Quota::new("limits.open_files", limits.open_files).within(&descriptors);
        Arc::new(Self {
            buffers: continued(buffers.within(&memory), |old| &old.buffers),
            spooled_responses: continued(spooled_responses, |old| &old.spooled_responses),
            stopping: commons.stopping.clone(),
            fibers: continued(Quota::new("limits.fibers", limits.fibers).within(&stacks), |old| &old.fibers),
            connections: continued(connections, |old| &old.connections),
            open_files: continued(open_files, |old| &old.open_files),
            processes: continued(Quota::new("limits.processes", limits.processes), |old| &old.processes),
            cache: Mutex::new(Cache::new(&memory, limits.memory)),
            space: Space::new(&config, &memory, log.clone()),
            calls: Queue::new(&config.pool),
            needs_blank_image: AtomicBool::new(false),
            scripts: Arc::default(),
            compiled: Compiled::new(memory.empty_share()).into(),
            mail_sent: previous.map(|old| old.mail_sent.clone()).unwrap_or_default(),
            instances: Quota::continued_part(&commons.instances, previous.map(|old| &old.instances)),
            syncs: previous.map_or_else(|| Arc::new(Semaphore::new(SYNCS_AT_ONCE)), |old| old.syncs.clone()),
            network: commons.network.clone(),
            account: log.account.clone(),
            roster: Roster::default(),
            post: commons.outbox.as_ref().map(|outbox| Post::new(outbox, &memory, log.clone())),
            profiles: commons.shelf.as_ref().map(|shelf| Allotment::new(shelf, &memory, log.clone())),
            core_dumps: commons.core_dumps.clone(),
            config,
            log,
            memory,
            stacks,
            descriptors,
            disk,
            spooled,
        })
    }

    /// A generation that runs nothing writes nothing, so its successor is better off with a new count of the disk.
    fn can_share_disk_with(&self, limits: &config::Limits) -> bool {
        let own = &self.config.limits;
        (own.disk, own.files) == (limits.disk, limits.files) && self.instances.used() + self.spooled.used() > 0
    }

    /// For a warm-up, whose APCu, shared objects and async workers are thrown away with it. The limits stay the tenant's.
    pub fn for_warmup(&self) -> Arc<Self> {
        Arc::new(Self {
            cache: Mutex::new(Cache::new(&self.memory, self.config.limits.memory)),
            space: Space::new(&self.config, &self.memory, self.log.clone()),
            calls: Queue::new(&self.config.pool),
            roster: Roster::default(),
            needs_blank_image: AtomicBool::new(self.needs_blank_image.load(Relaxed)),
            compiled: Compiled::new(self.memory.empty_share()).into(),
            config: self.config.clone(),
            log: self.log.clone(),
            account: self.account.clone(),
            post: self.post.clone(),
            profiles: self.profiles.clone(),
            core_dumps: self.core_dumps.clone(),
            memory: self.memory.clone(),
            instances: self.instances.clone(),
            stacks: self.stacks.clone(),
            descriptors: self.descriptors.clone(),
            disk: self.disk.clone(),
            network: self.network.clone(),
            buffers: self.buffers.clone(),
            spooled: self.spooled.clone(),
            spooled_responses: self.spooled_responses.clone(),
            stopping: self.stopping.clone(),
            fibers: self.fibers.clone(),
            connections: self.connections.clone(),
            open_files: self.open_files.clone(),
            processes: self.processes.clone(),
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
            profiles_built_ins: self.profiles.as_ref().is_some_and(|own| own.shelf.settings.profiler_internal),
        }
    }

    /// Gives back the memory that APCu holds.
    pub fn empty_cache(&self) {
        *self.cache.lock() = Cache::new(&self.memory, self.config.limits.memory);
    }

    /// Those that its `limits` set.
    pub fn own_quotas(&self) -> [&Arc<Quota>; 5] {
        [&self.memory, &self.fibers, &self.connections, &self.open_files, &self.processes]
    }

    /// How often an instance has said that a script has changed.
    pub fn announcements(&self) -> u64 {
        self.scripts.lock().count
    }
}
