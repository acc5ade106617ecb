//! What the pools of all tenants share: the list of those that have instances, and the room to start more.

use crate::config;
use crate::context::ServerResources;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{Notify, Semaphore};

/// Lists the pools, of type `P`, that have an instance. A periodic scan thus costs nothing for an idle tenant.
pub struct Registry<P> {
    pub(super) resources: Arc<ServerResources>,
    /// Limits how many pools start their minimum of instances at once.
    pub(super) minimum_starts: Semaphore,
    /// Notified when a pool's last instance has ended.
    pub(super) pool_emptied: Notify,
    /// Keyed by the pool's address.
    active: Mutex<HashMap<usize, Arc<P>>>,
    has_starved_pool: AtomicBool,
}

fn turns() -> usize {
    config::cpus() * 2
}

impl<P> Registry<P> {
    pub(super) fn new(resources: Arc<ServerResources>) -> Self {
        Self {
            resources,
            minimum_starts: Semaphore::new(turns()),
            pool_emptied: Notify::new(),
            active: Mutex::default(),
            has_starved_pool: AtomicBool::new(false),
        }
    }

    pub(super) fn is_turn_taken(&self) -> bool {
        self.minimum_starts.available_permits() < turns()
    }

    pub(super) fn insert(&self, pool: &Arc<P>) {
        self.active.lock().insert(Arc::as_ptr(pool).addr(), pool.clone());
    }

    pub(super) fn remove(&self, pool: &Arc<P>) {
        self.active.lock().remove(&Arc::as_ptr(pool).addr());
        self.pool_emptied.notify_one();
    }

    pub(super) fn active(&self) -> Vec<Arc<P>> {
        self.active.lock().values().cloned().collect()
    }

    /// Asks for idle instances to be evicted, for a pool that has requests, no instance, and no room to start one.
    pub(super) fn report_starvation(&self) {
        self.has_starved_pool.store(true, Relaxed);
        self.resources.quotas.pressure.notify_one();
    }

    /// Whether a pool has reported starvation since the last call.
    pub(super) fn take_starvation(&self) -> bool {
        self.has_starved_pool.swap(false, Relaxed)
    }
}
