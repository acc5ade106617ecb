//! One budget for all generations of a tenant.
//!
//! A restart or a reload makes a new generation, while the old one finishes its requests. Each has its own settings,
//! but what they use is added up, so that replacing a tenant does not multiply its limits.

use super::Shared;
use crate::config;
use crate::context::Grants;
use crate::limits::quota::{Quota, Share};
use crate::runtime::Lane;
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
    pub grants: Arc<Grants>,
    pub requests: Arc<Quota>,
    /// Counts the connections of the tenant's clients.
    pub clients: Arc<Quota>,
    pub lane: Arc<Lane>,
    shared: Arc<Shared>,
    _own_memory: Option<Share>,
}

impl Generation {
    pub fn begin(config: config::Tenant, shared: &Arc<Shared>) -> Arc<Self> {
        let key = config.files.tmp.clone();
        let latest = shared.generations.latest(&key);
        let previous = latest.as_deref();
        let grants = Grants::succeeding(previous.map(|old| &*old.grants), config, &shared.commons);
        let limits = &grants.config.limits;
        let lane = match previous {
            Some(old) => {
                old.lane.set_cores(limits.cpu);
                old.lane.clone()
            }
            None => shared.executor.lane(limits.cpu, grants.account.clone()),
        };
        let requests = Quota::new("limits.concurrent_requests", limits.concurrent_requests);
        let generation = Arc::new(Self {
            requests: requests.continuing(previous.map(|old| &old.requests)).into(),
            clients: previous
                .map_or_else(|| Quota::new("max_connections", None::<u64>).into(), |old| old.clients.clone()),
            lane,
            grants,
            shared: shared.clone(),
            _own_memory: shared.commons.charge_for_tenant(),
        });
        // A tenant whose declaration could not be read has no folder, and runs nothing.
        if !key.as_os_str().is_empty() {
            shared.generations.0.lock().entry(key).or_default().push(Arc::downgrade(&generation));
        }
        generation
    }

    /// Whether no other generation of the tenant is alive.
    pub fn is_alone(&self) -> bool {
        self.shared.generations.0.lock().get(&self.grants.config.files.tmp).is_none_or(|all| all.len() <= 1)
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        let key = &self.grants.config.files.tmp;
        let mut by_key = self.shared.generations.0.lock();
        let Some(all) = by_key.get_mut(key) else { return };
        all.retain(|generation| generation.strong_count() > 0);
        if all.is_empty() {
            by_key.remove(key);
        }
    }
}
