//! What all tenants share, and what one is granted of it.

use super::cache::Cache;
use super::files::Disk;
use super::mail::Sent;
use super::profiles::{Allotment, Shelf};
use super::promises::Queue;
use super::quota::{Quota, Reading};
use super::scripts::{Compiled, Journal};
use super::shared::Space;
use super::sockets::Network;
use super::tasks::Stopping;
use super::traces::{Outbox, Post};
use super::vitals::Roster;
use super::wit::process::Instruments;
use crate::config;
use crate::telemetry::{Account, CoreDumps, TenantLog};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use tokio::sync::{Notify, Semaphore};

/// How many threads of the blocking pool one tenant may keep waiting on the disk.
const SYNCS_AT_ONCE: usize = 4;

/// For a tenant that has no limit on its memory.
const MAX_BUFFER_BYTES: u64 = 1 << 30;

pub struct Commons {
    pub network: Arc<Network>,
    memory: Arc<Quota>,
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
        Self {
            network: Arc::new(network),
            memory: quota("server.memory", memory),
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

    pub fn is_tight(&self) -> bool {
        [&self.memory, &self.instances, &self.stacks, &self.descriptors].iter().any(|quota| quota.is_tight())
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
    pub(super) network: Arc<Network>,
    /// The part of `memory` that bodies may take, so that slow clients leave room for instances.
    pub buffers: Arc<Quota>,
    /// The part of the disk that they may take.
    pub(super) spooled: Arc<Quota>,
    pub(super) stopping: Arc<Stopping>,
    pub(super) fibers: Arc<Quota>,
    pub(super) connections: Arc<Quota>,
    pub(super) open_files: Arc<Quota>,
    pub(super) processes: Arc<Quota>,
    pub(super) syncs: Arc<Semaphore>,
    pub(super) cache: Mutex<Cache>,
    pub space: Arc<Space>,
    pub calls: Queue,
    /// Whether an instance has found that it cannot start from the base image.
    pub needs_blank_image: AtomicBool,
    pub(super) scripts: Mutex<Journal>,
    pub compiled: Mutex<Compiled>,
    pub(super) mail_sent: Mutex<Sent>,
}

impl Grants {
    pub fn new(config: config::Tenant, commons: &Commons) -> Arc<Self> {
        let limits = &config.limits;
        let log = Arc::new(TenantLog::new(&config.name, limits.log_rate));
        let memory = Quota::new("limits.memory", limits.memory).drawing_on(&commons.memory);
        let memory = Arc::new(memory.alerting(&commons.pressure));
        let (stacks, descriptors) = (Quota::tenants_part(&commons.stacks), Quota::tenants_part(&commons.descriptors));
        Arc::new(Self {
            buffers: Quota::new("limits.memory", Some(limits.memory.map_or(MAX_BUFFER_BYTES, |all| all / 4)))
                .within(&memory)
                .into(),
            spooled: Quota::new(config.spool_setting(), Some(config.spool_limit())).into(),
            stopping: commons.stopping.clone(),
            fibers: Quota::new("limits.fibers", limits.fibers).within(&stacks).into(),
            connections: Quota::new("limits.connections", limits.connections).within(&descriptors).into(),
            open_files: Quota::new("limits.open_files", limits.open_files).within(&descriptors).into(),
            processes: Quota::new("limits.processes", limits.processes).into(),
            cache: Mutex::new(Cache::new(&memory, limits.memory)),
            space: Space::new(&config, &memory, log.clone()),
            calls: Queue::new(&config.pool),
            needs_blank_image: AtomicBool::new(false),
            scripts: Mutex::default(),
            compiled: Compiled::new(memory.empty_share()).into(),
            mail_sent: Mutex::default(),
            instances: Quota::tenants_part(&commons.instances),
            disk: Arc::new(Disk::new(limits, log.clone())),
            syncs: Arc::new(Semaphore::new(SYNCS_AT_ONCE)),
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

    /// Those that its `limits` set.
    pub fn own_quotas(&self) -> [&Arc<Quota>; 5] {
        [&self.memory, &self.fibers, &self.connections, &self.open_files, &self.processes]
    }

    /// How often an instance has said that a script has changed.
    pub fn announcements(&self) -> u64 {
        self.scripts.lock().count
    }
}
