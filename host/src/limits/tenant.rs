//! The quotas that hold one tenant to its limits.

use super::proxy::ProxyQuotas;
use super::quota::Quota;
use super::server::ServerQuotas;
use crate::config::{self, Limit};
use std::sync::Arc;

/// The most that buffered bodies may take in a tenant that has no `limits.memory`.
const MAX_BUFFER_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct TenantQuotas {
    pub memory: Arc<Quota>,
    /// The part of `memory` that bodies may take, so that slow clients leave room for instances.
    pub buffers: Arc<Quota>,
    pub instances: Arc<Quota>,
    pub processes: Arc<Quota>,
    /// Native stacks: one for each request and each Fiber, and a few for each instance.
    pub stacks: Arc<Quota>,
    pub fibers: Arc<Quota>,
    /// File descriptors of the host. `connections` and `open_files` are parts of it.
    pub descriptors: Arc<Quota>,
    pub connections: Arc<Quota>,
    pub open_files: Arc<Quota>,
    /// The disk space that spooled bodies may take.
    pub spooled: Arc<Quota>,
    /// The part of `spooled` that responses may take, so that slow clients leave room for uploads.
    pub spooled_responses: Arc<Quota>,
    /// None unless the tenant passes paths on.
    pub proxy: Option<Arc<ProxyQuotas>>,
}

impl TenantQuotas {
    /// `previous` belongs to the generation that this one replaces. What it still holds counts against these limits too.
    pub fn new(config: &config::Tenant, server: &ServerQuotas, previous: Option<&Self>) -> Self {
        let limits = &config.limits;
        let continued = |quota: Quota, old: fn(&Self) -> &Arc<Quota>| Arc::new(quota.continuing(previous.map(old)));

        let memory = Quota::new(Limit::Memory, limits.memory).within_shared(&server.memory).notifying(&server.pressure);
        let memory = continued(memory, |old| &old.memory);
        let buffers = Quota::new(Limit::Memory, Some(limits.memory.map_or(MAX_BUFFER_BYTES, |all| all / 4)));
        let stacks = Quota::continued_part(&server.stacks, previous.map(|old| &old.stacks));
        let descriptors = Quota::continued_part(&server.descriptors, previous.map(|old| &old.descriptors));
        let connections = Quota::new(Limit::Connections, limits.connections).within(&descriptors);
        let open_files = Quota::new(Limit::OpenFiles, limits.open_files).within(&descriptors);
        let spooled = continued(Quota::new(config.spool_setting(), Some(config.spool_limit())), |old| &old.spooled);
        let spooled_responses = Quota::new(config.spool_setting(), Some(config.spool_limit() / 2)).within(&spooled);
        let proxy = || ProxyQuotas::new(limits, &descriptors, previous.and_then(|old| old.proxy.as_deref())).into();
        Self {
            proxy: (!config.site.proxy.is_empty()).then(proxy),
            buffers: continued(buffers.within(&memory), |old| &old.buffers),
            instances: Quota::continued_part(&server.instances, previous.map(|old| &old.instances)),
            processes: continued(Quota::new(Limit::Processes, limits.processes), |old| &old.processes),
            fibers: continued(Quota::new(Limit::Fibers, limits.fibers).within(&stacks), |old| &old.fibers),
            connections: continued(connections, |old| &old.connections),
            open_files: continued(open_files, |old| &old.open_files),
            spooled_responses: continued(spooled_responses, |old| &old.spooled_responses),
            memory,
            stacks,
            descriptors,
            spooled,
        }
    }

    /// The quotas that the manifest's `limits` set directly. Metrics and `/status.json` show these.
    pub fn configured(&self) -> impl Iterator<Item = &Arc<Quota>> {
        let websockets = self.proxy.as_ref().map(|proxy| &proxy.websockets);
        [&self.memory, &self.fibers, &self.connections, &self.open_files, &self.processes].into_iter().chain(websockets)
    }
}
