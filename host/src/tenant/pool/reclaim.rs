//! Reclaims resources from all pools: evicts idle instances when a tenant or the server runs short, and returns the
//! heap that ended instances leave behind to the kernel.

use super::driver::{Pool, PoolRegistry};
use crate::runtime::heap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// An instance that has idled for less than this is between two requests, and would be started again at once.
const MIN_IDLE_TIME: Duration = Duration::from_millis(50);

/// How many instances are evicted in one round, and how long they have to free their resources before the next.
const BATCH: usize = 32;
const ROUND_PAUSE: Duration = Duration::from_millis(10);

/// An instance within its tenant's minimum may hold a worker's state, so fewer of those are evicted in a round.
const BATCH_WITHIN_MINIMUM: usize = 4;

/// Pools tend to empty at about the same time, so the heap is trimmed once for all after this delay.
const TRIM_DELAY: Duration = Duration::from_secs(2);

pub async fn trim_heap(registry: Arc<PoolRegistry>) {
    loop {
        registry.pool_emptied.notified().await;
        sleep(TRIM_DELAY).await;
        let _ = tokio::task::spawn_blocking(heap::trim).await;
    }
}

pub async fn evict_under_pressure(registry: Arc<PoolRegistry>) {
    loop {
        registry.resources.quotas.pressure.notified().await;
        loop {
            let needs_another_round = evict_round(&registry);
            sleep(ROUND_PAUSE).await;
            if !needs_another_round {
                break;
            }
        }
    }
}

/// Evicts instances above their pools' minimums, or as a last resort within them. Returns true if it has evicted one,
/// or soon could.
fn evict_round(registry: &PoolRegistry) -> bool {
    registry.resources.quotas.shrink_caches();
    let is_server_short = registry.resources.quotas.is_mostly_used();
    let has_starved_pool = registry.take_starvation();
    let mut pools = Vec::new();
    for pool in registry.active() {
        pool.context.quotas.memory.shrink_caches();
        let is_tenant_short = pool.context.quotas.memory.is_tight();
        // A closed generation shares its memory limit with its successor, which has more use for it.
        if is_tenant_short && pool.generation.closed.is_cancelled() {
            pool.context.empty_cache();
        }
        if is_server_short || is_tenant_short {
            pool.context.capabilities.calls.evict_idle_workers();
            pools.push(pool);
        }
    }
    // If only the tenant is short, its last instance stays: evicting that would make room for no other.
    let keep_at_least = usize::from(!is_server_short);
    let surplus = candidates(&pools, |pool| pool.context.config.pool.workers.min.max(keep_at_least));
    let is_critical = registry.resources.quotas.is_nearly_full() || is_server_short && has_starved_pool;
    if evict_longest_idle(&surplus, BATCH) || !is_critical {
        return !surplus.is_empty();
    }
    let all_idle = candidates(&pools, |_| 0);
    evict_longest_idle(&all_idle, BATCH_WITHIN_MINIMUM);
    !all_idle.is_empty()
}

struct Candidate<'a> {
    pool: &'a Pool,
    index: u32,
    idle_since: Instant,
}

/// The idle instances that could be evicted and leave each pool the number to `keep`, the longest idle first.
fn candidates(pools: &[Arc<Pool>], keep: impl Fn(&Pool) -> usize) -> Vec<Candidate<'_>> {
    let mut candidates = Vec::new();
    for pool in pools {
        for (idle_since, index) in pool.evictable(keep(pool)) {
            candidates.push(Candidate { pool, index, idle_since });
        }
    }
    candidates.sort_by_key(|candidate| candidate.idle_since);
    candidates
}

/// Returns true if any candidate had idled for long enough.
fn evict_longest_idle(candidates: &[Candidate], at_most: usize) -> bool {
    let count = candidates.partition_point(|candidate| candidate.idle_since.elapsed() >= MIN_IDLE_TIME).min(at_most);
    for candidate in &candidates[..count] {
        candidate.pool.evict(candidate.index);
    }
    count > 0
}
