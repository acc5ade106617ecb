//! Takes back what is not in use: idle instances when what they hold is wanted, and the heap that they leave behind.

use super::ProcessContext;
use super::pool::Pool;
use crate::context::ServerResources;
use crate::runtime::heap;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// An instance that has idled for less is between two requests, and would be started again at once.
const LEAST_IDLE: Duration = Duration::from_millis(50);

/// How many go at a time, and how long they have to give back what they hold before more do.
const BATCH: usize = 32;
const PAUSE: Duration = Duration::from_millis(10);

/// An instance within its tenant's minimum may hold a worker's state, so fewer of those go at a time.
const BATCH_WITHIN_MINIMUM: usize = 4;

/// Tenants fall asleep in groups, and one trim serves all.
const TRIM_AFTER: Duration = Duration::from_secs(2);

/// The pools that have an instance, by address.
#[derive(Default)]
pub struct Awake {
    pools: Mutex<HashMap<usize, Arc<Pool>>>,
    fewer: Notify,
    /// Whether a tenant that has a request and no instance has found no room to start one.
    has_starving: AtomicBool,
}

impl Awake {
    pub fn add(&self, pool: &Arc<Pool>) {
        self.pools.lock().insert(Arc::as_ptr(pool).addr(), pool.clone());
    }

    pub fn all(&self) -> Vec<Arc<Pool>> {
        self.pools.lock().values().cloned().collect()
    }

    pub fn note_starving(&self, resources: &ServerResources) {
        self.has_starving.store(true, Relaxed);
        resources.pressure.notify_one();
    }

    pub fn remove(&self, pool: &Arc<Pool>) {
        self.pools.lock().remove(&Arc::as_ptr(pool).addr());
        self.fewer.notify_one();
    }
}

pub async fn trim_heap(shared: Arc<ProcessContext>) {
    loop {
        shared.awake.fewer.notified().await;
        tokio::time::sleep(TRIM_AFTER).await;
        let _ = tokio::task::spawn_blocking(heap::trim).await;
    }
}

pub async fn under_pressure(shared: Arc<ProcessContext>) {
    loop {
        shared.resources.pressure.notified().await;
        loop {
            let is_worth_more = reclaim(&shared);
            tokio::time::sleep(PAUSE).await;
            if !is_worth_more {
                break;
            }
        }
    }
}

/// True if an instance has been dismissed, or soon could be.
fn reclaim(shared: &ProcessContext) -> bool {
    let is_server_tight = shared.resources.is_mostly_used();
    let has_starving = shared.awake.has_starving.swap(false, Relaxed);
    let mut pools = shared.awake.all();
    pools.retain(|pool| {
        let is_tenant_tight = pool.context.quotas.memory.is_tight();
        // A generation that is on its way out shares the memory with its successor.
        if is_tenant_tight && pool.closed.is_cancelled() {
            pool.context.empty_cache();
        }
        is_server_tight || is_tenant_tight
    });
    for pool in &pools {
        pool.context.calls.dismiss(false);
    }
    // A tenant's last instance keeps none of its others from starting.
    let spare = idle_instances(&pools, |pool| pool.context.config.pool.workers.min.max(usize::from(!is_server_tight)));
    let is_room_needed = shared.resources.is_nearly_full() || is_server_tight && has_starving;
    if dismiss_oldest(&spare, BATCH) || !is_room_needed {
        return !spare.is_empty();
    }
    let idle = idle_instances(&pools, |_| 0);
    dismiss_oldest(&idle, BATCH_WITHIN_MINIMUM);
    !idle.is_empty()
}

/// Since when an instance has idled, its index, and its pool.
type Idle<'a> = (Instant, u32, &'a Arc<Pool>);

/// Those that could go and leave `kept` in their pool, the longest idle first.
fn idle_instances(pools: &[Arc<Pool>], kept: impl Fn(&Pool) -> usize) -> Vec<Idle<'_>> {
    let mut idle = Vec::new();
    for pool in pools {
        idle.extend(pool.spare_instances(kept(pool)).into_iter().map(|(since, index)| (since, index, pool)));
    }
    idle.sort_by_key(|(since, ..)| *since);
    idle
}

/// True if any has idled for long enough.
fn dismiss_oldest(idle: &[Idle], most: usize) -> bool {
    let count = idle.partition_point(|(since, ..)| since.elapsed() >= LEAST_IDLE).min(most);
    for (_, index, pool) in &idle[..count] {
        pool.dismiss(*index);
    }
    count > 0
}
