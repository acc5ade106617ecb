//! The quotas that all tenants of a server draw on.

use super::quota::{Permit, Quota, QuotaUsage};
use crate::config::Limit;
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use tokio::sync::Notify;

/// Roughly what the host holds for a tenant that has no instance: its settings, its routes and its metrics.
const IDLE_TENANT_BYTES: u64 = 16 << 10;

pub struct ServerQuotas {
    pub(super) memory: Arc<Quota>,
    /// The part of `memory` that pays for the tenants themselves. It is at most half, so that instances still find
    /// room.
    idle_tenants: Arc<Quota>,
    pub(super) instances: Arc<Quota>,
    pub(super) stacks: Arc<Quota>,
    pub(super) descriptors: Arc<Quota>,
    /// Notified when something that idle instances hold is running out.
    pub pressure: Arc<Notify>,
}

impl ServerQuotas {
    pub fn new(memory: Option<u64>, instances: u32, stacks: u32) -> Self {
        let pressure = Arc::new(Notify::new());
        let quota = |setting, limit| Arc::new(Quota::new(setting, limit).notifying(&pressure));
        let memory = Arc::new(Quota::new(Limit::ServerMemory, memory).notifying(&pressure).with_caches());
        Self {
            idle_tenants: Quota::fraction(&memory, 2, u64::MAX),
            memory,
            instances: quota(Limit::MaxMapCount, Some(instances.into())),
            stacks: quota(Limit::MaxMapCount, Some(stacks.into())),
            // The other half is for clients' connections.
            descriptors: quota(Limit::ProcessOpenFiles, getrlimit(Resource::Nofile).current.map(|all| all / 2)),
            pressure,
        }
    }

    pub fn usage(&self) -> [(&'static str, QuotaUsage); 4] {
        let Self { memory, instances, stacks, descriptors, .. } = self;
        [("memory", memory), ("instances", instances), ("stacks", stacks), ("descriptors", descriptors)]
            .map(|(name, quota)| (name, quota.usage()))
    }

    /// Charges for a tenant's fixed overhead. Thousands of idle tenants take memory that instances must not count on.
    pub fn charge_for_tenant(&self) -> Option<Permit> {
        self.idle_tenants.take(IDLE_TENANT_BYTES).ok()
    }

    /// Shrinks the tenants' caches while the server's memory is running out.
    pub fn shrink_caches(&self) {
        self.memory.shrink_caches();
    }

    fn all(&self) -> [&Quota; 4] {
        [&self.memory, &self.instances, &self.stacks, &self.descriptors]
    }

    /// Whether to retire idle instances, down to each tenant's minimum.
    pub fn is_mostly_used(&self) -> bool {
        self.all().into_iter().any(Quota::is_mostly_used)
    }

    /// Whether to retire idle instances even below their tenants' minimum.
    pub fn is_nearly_full(&self) -> bool {
        self.all().into_iter().any(Quota::is_nearly_full)
    }
}
