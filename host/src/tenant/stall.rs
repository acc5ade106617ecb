//! Tells when a pool has stalled: requests wait, an instance has none, and yet none starts.

use super::ProcessContext;
use super::pool::Pool;
use crate::config::Mode;
use std::sync::Arc;
use std::time::Duration;

/// In scans, which are a second apart.
const REPORTED_AFTER: u32 = 2;
const A_MINUTE: u32 = 60;

#[derive(Default)]
pub struct Stall {
    /// How many requests had started by the last scan.
    progress: u64,
    /// How many scans in a row have shown it, or have not.
    with_symptom: u32,
    without: u32,
    is_reported: bool,
    is_stalled: bool,
}

pub struct Pulse {
    pub starts: u64,
    /// Of a request that has waited in vain since the last start. For a minute it counts as still waiting.
    pub last_expiry: Option<tokio::time::Instant>,
    /// Those that are starting too.
    pub workers_idle: usize,
}

#[derive(Debug, PartialEq)]
pub enum News {
    Stuck,
    Recovered,
}

impl Stall {
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// A pool that has never served a request is starting, and not stalled.
    pub fn scan(&mut self, progress: u64, is_work_left_waiting: bool) -> Option<News> {
        let has_moved = std::mem::replace(&mut self.progress, progress) != progress;
        if is_work_left_waiting && !has_moved && progress > 0 {
            (self.with_symptom, self.without) = (self.with_symptom.saturating_add(1), 0);
            self.is_stalled |= self.with_symptom >= REPORTED_AFTER + A_MINUTE;
            let is_due = self.with_symptom % A_MINUTE == REPORTED_AFTER;
            self.is_reported |= is_due;
            return is_due.then_some(News::Stuck);
        }
        (self.with_symptom, self.without) = (0, self.without.saturating_add(1));
        let is_over = self.is_reported && (has_moved || self.without >= A_MINUTE);
        is_over.then(|| (self.is_reported, self.is_stalled) = (false, false)).map(|()| News::Recovered)
    }
}

/// Only workers are looked at: in the other modes an instance takes a request as soon as it has started.
pub async fn scan_each_second(shared: Arc<ProcessContext>) {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        shared
            .awake
            .all()
            .iter()
            .filter(|pool| pool.context.config.site.mode == Mode::Worker)
            .for_each(|pool| scan(pool));
    }
}

fn scan(pool: &Pool) {
    let (tenant, Pulse { starts, last_expiry, workers_idle }) = (pool.context.log.name(), pool.pulse());
    let queue = pool.queue_reading();
    let is_work_waiting = queue.waiting > 0 || last_expiry.is_some_and(|at| at.elapsed().as_secs() < A_MINUTE.into());
    let news = pool.stall.lock().scan(starts, is_work_waiting && workers_idle > 0);
    match news {
        Some(News::Stuck) => {
            tracing::warn!(
                tenant,
                event = "pool_stalled",
                queue_depth = queue.depth,
                queue_capacity = queue.capacity,
                admission_slots_available = queue.free_slots(),
                workers_idle,
                "PHP requests are waiting while the pool has idle workers"
            );
        }
        Some(News::Recovered) => tracing::info!(tenant, event = "pool_recovered", "PHP pool is reaching workers again"),
        None => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scans(stall: &mut Stall, count: u32, progress: u64, symptom: bool) -> Vec<News> {
        (0..count).filter_map(|_| stall.scan(progress, symptom)).collect()
    }

    #[test]
    fn a_stall_is_reported_at_once_and_counts_after_a_minute() {
        let stall = &mut Stall::default();
        assert_eq!(scans(stall, 100, 0, true), []);
        assert_eq!((scans(stall, 62, 1, true), stall.is_stalled()), (vec![News::Stuck], false));
        assert_eq!((scans(stall, 1, 1, true), stall.is_stalled()), (vec![News::Stuck], true));
        assert_eq!((scans(stall, 59, 1, false), stall.is_stalled()), (vec![], true));
        assert_eq!((scans(stall, 1, 1, false), stall.is_stalled()), (vec![News::Recovered], false));
        assert_eq!(scans(stall, 2, 1, true), [News::Stuck]);
        assert_eq!(scans(stall, 1, 2, true), [News::Recovered]);
    }
}
