//! Tells an application's settings from its caches, counters and databases, by how the tenant itself writes to them.
//!
//! A boot reads both. A change to settings must be seen at once, but to boot again for each change to a file that most
//! requests rewrite would cost more than the snapshot saves.

use super::stamp::PathHash;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// A file counts as busy once the tenant has rewritten it more often than this without a pause of `QUIET_PERIOD`.
const OCCASIONAL_REWRITES: u32 = 4;
const QUIET_PERIOD: Duration = Duration::from_secs(3600);

/// Sources past this number never count as busy, so each change to them makes the image stale.
const MAX_WATCHED: usize = 4096;

/// How often the tenant has rewritten each source. The counts outlive the tenant's images.
#[derive(Default)]
pub struct Rewrites(BTreeMap<PathHash, History>);

#[derive(Clone, Copy, Default)]
struct History {
    count: u32,
    last: Option<Instant>,
    /// A database is busy from the start, since one opening of it stands for any number of writes.
    is_database: bool,
}

impl History {
    fn recent_count(&self) -> u32 {
        if self.last.is_some_and(|last| last.elapsed() < QUIET_PERIOD) { self.count } else { 0 }
    }
}

impl Rewrites {
    /// Replaces the set of watched sources, keeping the counts of those that stay. The flag marks a known database.
    pub fn watch(&mut self, sources: impl Iterator<Item = (PathHash, bool)>) {
        let old = std::mem::take(&mut self.0);
        for (hash, is_database) in sources.take(MAX_WATCHED) {
            let history = self.0.entry(hash).or_insert_with(|| old.get(&hash).copied().unwrap_or_default());
            history.is_database |= is_database;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&mut self, hash: PathHash, is_database: bool) {
        if let Some(history) = self.0.get_mut(&hash) {
            history.count = history.recent_count().saturating_add(1);
            history.last = Some(Instant::now());
            history.is_database |= is_database;
        }
    }

    pub fn is_busy(&self, hash: PathHash) -> bool {
        self.0.get(&hash).is_some_and(|history| history.is_database || history.recent_count() > OCCASIONAL_REWRITES)
    }
}
