//! The latest profiles, in memory. Each counts against its tenant for as long as it is kept.

use super::run::{Run, Summary};
use crate::config;
use crate::limits::quota::Quota;
use crate::telemetry::{Account, Counter};
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use tokio::sync::mpsc;

/// How many may wait to be written, and as many to be posted. Half of the places are for what the operator has asked for.
const MAX_WAITING: usize = 32;

pub struct ProfileStore {
    pub settings: config::Profiler,
    runs: Mutex<VecDeque<Arc<Run>>>,
    /// Each with what to count when it is full.
    readers: Mutex<Vec<(mpsc::Sender<Waiting>, Counter)>>,
}

/// A run that waits must not keep its tenant's memory from newer ones.
type Waiting = (Weak<Run>, Arc<Account>);

pub struct Reader {
    waiting: mpsc::Receiver<Waiting>,
    missed: Counter,
}

impl Reader {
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

/// Which of these makes room: the oldest of the tenant that has the most, so that none can push out another's last.
pub fn least_wanted<'a>(all: impl Iterator<Item = &'a Summary>) -> Option<usize> {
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

    /// Gives the runs that are added from now on.
    pub fn follow(&self, missed: Counter) -> Reader {
        let (sender, waiting) = mpsc::channel(MAX_WAITING);
        self.readers.lock().push((sender, missed));
        Reader { waiting, missed }
    }

    pub fn add(&self, run: Arc<Run>) {
        for (reader, missed) in &*self.readers.lock() {
            let has_room = run.summary.source.is_operators() || reader.capacity() > MAX_WAITING / 2;
            let is_sent = has_room && reader.try_send((Arc::downgrade(&run), run.account.clone())).is_ok();
            run.account.add(*missed, "", (!is_sent).into());
        }
        let runs = &mut *self.runs.lock();
        runs.push_back(run);
        if runs.len() > self.settings.profiler_retention_count as usize {
            least_wanted(runs.iter().map(|run| &run.summary)).map(|index| runs.remove(index));
        }
    }

    /// Drops a tenant's oldest, until half of what its profiles may take is free.
    pub fn make_room(&self, memory: &Quota) {
        let (runs, most) = (&mut *self.runs.lock(), memory.reading().2.unwrap_or(u64::MAX) / 2);
        runs.retain(|run| memory.used() <= most || !std::ptr::eq(run.recording.charge.quota(), memory));
    }

    /// The oldest first.
    pub fn all(&self) -> Vec<Arc<Run>> {
        self.runs.lock().iter().cloned().collect()
    }

    pub fn remove(&self, id: &str) {
        self.runs.lock().retain(|run| run.summary.run_id != id);
    }
}
