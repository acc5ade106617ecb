//! The latest profiles, in memory. Each counts against its tenant for as long as it is kept.

use super::run::{Run, Summary};
use crate::config;
use crate::limits::quota::Quota;
use crate::telemetry::{Account, Counter};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use tokio::sync::mpsc;

/// How many runs may wait for each exporter. Half of the slots are reserved for runs that the operator has requested.
const MAX_WAITING: usize = 32;

pub struct ProfileStore {
    pub settings: config::Profiler,
    runs: Mutex<VecDeque<Arc<Run>>>,
    /// Each exporter's channel, with the counter to increment when a run does not fit in it.
    readers: Mutex<Vec<(mpsc::Sender<Waiting>, Counter)>>,
}

/// The reference is weak, so that a queued run can still be evicted to make room for its tenant's newer ones.
type Waiting = (Weak<Run>, Arc<Account>);

/// An exporter's subscription to new runs.
pub struct Subscription {
    waiting: mpsc::Receiver<Waiting>,
    missed: Counter,
}

impl Subscription {
    pub async fn next(&mut self) -> Option<Arc<Run>> {
        loop {
            let (run, account) = self.waiting.recv().await?;
            match run.upgrade() {
                Some(run) => return Some(run),
                None => account.count(self.missed),
            }
        }
    }
}

/// Returns the index of the run to evict: the oldest of the tenant that has the most, so that no tenant can push out
/// another's last.
pub fn next_to_evict<'a>(all: impl Iterator<Item = &'a Summary>) -> Option<usize> {
    let mut tenants = BTreeMap::new();
    for (index, summary) in all.enumerate() {
        tenants.entry(&summary.tenant).or_insert((0, std::cmp::Reverse(index))).0 += 1;
    }
    tenants.into_values().max().map(|(_, oldest)| oldest.0)
}

impl ProfileStore {
    pub fn new(settings: config::Profiler) -> Arc<Self> {
        Arc::new(Self { settings, runs: Mutex::default(), readers: Mutex::default() })
    }

    /// Subscribes to the runs that are added from now on. `missed` counts those that the subscriber never gets.
    pub fn follow(&self, missed: Counter) -> Subscription {
        let (sender, waiting) = mpsc::channel(MAX_WAITING);
        self.readers.lock().push((sender, missed));
        Subscription { waiting, missed }
    }

    pub fn add(&self, run: Arc<Run>) {
        for (reader, missed) in &*self.readers.lock() {
            let has_room = run.summary.source.is_operator_request() || reader.capacity() > MAX_WAITING / 2;
            let is_sent = has_room && reader.try_send((Arc::downgrade(&run), run.account.clone())).is_ok();
            run.account.add(*missed, "", (!is_sent).into());
        }
        let runs = &mut *self.runs.lock();
        runs.push_back(run);
        if runs.len() > self.settings.profiler_retention_count as usize
            && let Some(index) = next_to_evict(runs.iter().map(|run| &run.summary))
        {
            runs.remove(index);
        }
    }

    /// Evicts a tenant's oldest runs until half of `memory`, its quota for profiles, is free.
    pub fn make_room(&self, memory: &Quota) {
        let most = memory.limit().unwrap_or(u64::MAX) / 2;
        let mut runs = self.runs.lock();
        runs.retain(|run| memory.used() <= most || !std::ptr::eq(run.recording.charge.quota(), memory));
    }

    /// Returns all runs, oldest first.
    pub fn all(&self) -> Vec<Arc<Run>> {
        self.runs.lock().iter().cloned().collect()
    }

    pub fn remove(&self, id: &str) {
        self.runs.lock().retain(|run| run.summary.run_id != id);
    }
}
