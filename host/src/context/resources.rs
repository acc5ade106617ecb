//! What all tenants of a server share.

use crate::capability::tasks::Stopping;
use crate::cluster::Cluster;
use crate::limits::ServerQuotas;
use crate::network::Network;
use crate::telemetry::CoreDumps;
use crate::telemetry::profiles::ProfileStore;
use crate::telemetry::traces::SpanQueue;
use std::sync::Arc;

/// Built once for the process. Each [`TenantContext`](super::TenantContext) is made from it.
pub struct ServerResources {
    pub quotas: ServerQuotas,
    pub network: Arc<Network>,
    pub stopping: Arc<Stopping>,
    /// `None` unless spans are sent to a collector.
    pub span_queue: Option<Arc<SpanQueue>>,
    /// `None` unless the profiler is on.
    pub profile_store: Option<Arc<ProfileStore>>,
    /// `None` unless `core_dump_dir` is set.
    pub core_dumps: Option<Arc<CoreDumps>>,
    /// `None` unless `replica_group` is set.
    pub cluster: Option<Arc<Cluster>>,
}

impl ServerResources {
    pub fn new(network: Network, memory: Option<u64>, instances: u32, stacks: u32) -> Self {
        let quotas = ServerQuotas::new(memory, instances, stacks);
        Self {
            quotas,
            network: Arc::new(network),
            stopping: Arc::default(),
            span_queue: None,
            profile_store: None,
            core_dumps: None,
            cluster: None,
        }
    }
}
