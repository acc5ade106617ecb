//! Takes back what is not in use: idle instances when what they hold is wanted, and the heap that they leave behind.

use super::Shared;
use super::pool::Pool;
use crate::runtime::heap;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// An instance that has idled for less is between two requests, and would be started again at once.
const LEAST_IDLE: Duration = Duration::from_millis(50);

/// How many go at a time, and how long they have to give back what they hold before more do.
const BATCH: usize = 32;
const PAUSE: Duration = Duration::from_millis(10);

/// Tenants fall asleep in groups, and one trim serves all.
const TRIM_AFTER: Duration = Duration::from_secs(2);

/// The pools that have an instance, by address.
#[derive(Default)]
pub struct Awake {
    pools: Mutex<HashMap<usize, Arc<Pool>>>,
    fewer: Notify,
}

impl Awake {
    pub fn add(&self, pool: &Arc<Pool>) {
        self.pools.lock().insert(Arc::as_ptr(pool).addr(), pool.clone());
    }

    pub fn all(&self) -> Vec<Arc<Pool>> {
        self.pools.lock().values().cloned().collect()
    }

    pub fn remove(&self, pool: &Arc<Pool>) {
        self.pools.lock().remove(&Arc::as_ptr(pool).addr());
        self.fewer.notify_one();
    }
}

pub async fn trim_heap(shared: Arc<Shared>) {
    loop {
        shared.awake.fewer.notified().await;
        tokio::time::sleep(TRIM_AFTER).await;
        let _ = tokio::task::spawn_blocking(heap::trim).await;
    }
}

pub async fn under_pressure(shared: Arc<Shared>) {
    loop {
        shared.commons.pressure.notified().await;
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
fn reclaim(shared: &Shared) -> bool {
    let is_server_tight = shared.commons.is_tight();
    let pools = shared.awake.all();
    let mut idle = Vec::new();
    for pool in pools.iter().filter(|pool| is_server_tight || pool.grants.memory.is_tight()) {
        pool.grants.calls.dismiss(false);
        // A tenant's last instance keeps none of its others from starting.
        let spare = pool.spare_instances(usize::from(!is_server_tight));
        idle.extend(spare.into_iter().map(|(since, index)| (since, index, pool)));
    }
    idle.sort_by_key(|(since, ..)| *since);
    for (_, index, pool) in idle.iter().take(BATCH).filter(|(since, ..)| since.elapsed() >= LEAST_IDLE) {
        pool.dismiss(*index);
    }
    !idle.is_empty()
}
