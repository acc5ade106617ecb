//! One budget for all generations of a tenant.
//!
//! A restart or a reload makes a new generation, while the old one finishes its requests. Each has its own settings,
//! but what they use is added up, so that replacing a tenant does not multiply its limits.

use super::ProcessContext;
use crate::config::{self, Limit};
use crate::context::TenantContext;
use crate::limits::quota::{Permit, Quota};
use crate::runtime::RunQueue;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

/// The generations that are alive, the oldest first. A name can pass to another site, so the key is the tenant's `/tmp`.
#[derive(Default)]
pub struct Generations(Mutex<HashMap<PathBuf, Vec<Weak<Generation>>>>);

impl Generations {
    fn latest(&self, key: &Path) -> Option<Arc<Generation>> {
        self.0.lock().get(key)?.iter().rev().find_map(Weak::upgrade)
    }
}

pub struct Generation {
    pub context: Arc<TenantContext>,
    pub requests: Arc<Quota>,
    /// Counts the connections of the tenant's clients.
    pub clients: Arc<Quota>,
    pub run_queue: Arc<RunQueue>,
    shared: Arc<ProcessContext>,
    _own_memory: Option<Permit>,
}

impl Generation {
    pub fn begin(config: config::Tenant, shared: &Arc<ProcessContext>) -> Arc<Self> {
        let key = config.files.tmp.clone();
        let latest = shared.generations.latest(&key);
        let previous = latest.as_deref();
        let context = TenantContext::succeeding(previous.map(|old| &*old.context), config, &shared.resources);
        let limits = &context.config.limits;
        let run_queue = match previous {
            Some(old) => {
                old.run_queue.set_cores(limits.cpu);
                old.run_queue.clone()
            }
            None => shared.executor.run_queue(limits.cpu, context.account.clone()),
        };
        let requests = Quota::new(Limit::ConcurrentRequests, limits.concurrent_requests);
        let generation = Arc::new(Self {
            requests: requests.continuing(previous.map(|old| &old.requests)).into(),
            clients: previous
                .map_or_else(|| Quota::new(Limit::MaxConnections, None::<u64>).into(), |old| old.clients.clone()),
            run_queue,
            context,
            shared: shared.clone(),
            _own_memory: shared.resources.charge_for_tenant(),
        });
        // A tenant whose declaration could not be read has no folder, and runs nothing.
        if !key.as_os_str().is_empty() {
            shared.generations.0.lock().entry(key).or_default().push(Arc::downgrade(&generation));
        }
        generation
    }

    /// Whether no other generation of the tenant is alive.
    pub fn is_alone(&self) -> bool {
        self.shared.generations.0.lock().get(&self.context.config.files.tmp).is_none_or(|all| all.len() <= 1)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let key = &self.context.config.files.tmp;
        let mut by_key = self.shared.generations.0.lock();
        let Some(all) = by_key.get_mut(key) else { return };
        all.retain(|generation| generation.strong_count() > 0);
        if all.is_empty() {
            by_key.remove(key);
        }
    }
}
