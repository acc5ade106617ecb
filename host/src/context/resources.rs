//! What all tenants of a server draw on.

use crate::capability::tasks::Stopping;
use crate::config::Limit;
use crate::limits::quota::{Permit, Quota, Reading};
use crate::network::Network;
use crate::telemetry::CoreDumps;
use crate::telemetry::profiles::ProfileStore;
use crate::telemetry::traces::SpanQueue;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use tokio::sync::Notify;

/// About what the host holds for a tenant that has no instance: its settings, its routes and its metrics.
const BYTES_OF_AN_IDLE_TENANT: u64 = 16 << 10;

pub struct ServerResources {
    pub network: Arc<Network>,
    pub(super) memory: Arc<Quota>,
    /// The part of `memory` that is charged for tenants as such. It is at most half, so that instances still find room.
    idle_tenants: Arc<Quota>,
    pub(super) instances: Arc<Quota>,
    pub(super) stacks: Arc<Quota>,
    pub(super) descriptors: Arc<Quota>,
    /// Told when something that idle instances hold is running out.
    pub pressure: Arc<Notify>,
    pub stopping: Arc<Stopping>,
    /// None unless spans are sent to a collector.
    pub span_queue: Option<Arc<SpanQueue>>,
    /// None unless the profiler is on.
    pub profile_store: Option<Arc<ProfileStore>>,
    pub core_dumps: Option<Arc<CoreDumps>>,
}

impl ServerResources {
    pub fn new(network: Network, memory: Option<u64>, instances: u32, stacks: u32) -> Self {
        let pressure = Arc::new(Notify::new());
        let quota = |setting, limit| Arc::new(Quota::new(setting, limit).alerting(&pressure));
        let memory = quota(Limit::ServerMemory, memory);
        Self {
            network: Arc::new(network),
            idle_tenants: Quota::fraction(&memory, 2, u64::MAX),
            memory,
            instances: quota(Limit::MaxMapCount, Some(instances.into())),
            stacks: quota(Limit::MaxMapCount, Some(stacks.into())),
            // The other half is for clients' connections.
            descriptors: quota(Limit::ProcessOpenFiles, getrlimit(Resource::Nofile).current.map(|all| all / 2)),
            pressure,
            stopping: Arc::default(),
            span_queue: None,
            profile_store: None,
            core_dumps: None,
        }
    }

    pub fn readings(&self) -> [(&'static str, Reading); 4] {
        let Self { memory, instances, stacks, descriptors, .. } = self;
        [("memory", memory), ("instances", instances), ("stacks", stacks), ("descriptors", descriptors)]
            .map(|(name, quota)| (name, quota.reading()))
    }

    /// Thousands of idle tenants take much of the server's memory, which instances must then leave alone.
    pub fn charge_for_tenant(&self) -> Option<Permit> {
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
