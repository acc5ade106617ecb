//! When a tenant's folders are due to be counted again.

use super::Folders;
use std::time::{Duration, Instant};

/// A change starts a count when the last is between these two ages: the sooner, the less time it took.
const LEAST_AGE: Duration = Duration::from_secs(2);

const GREATEST_AGE: Duration = Duration::from_secs(300);

const USUAL_COST_RATIO: u32 = 10_000;

/// However much depends on it, counting takes at most one part in this many of the time.
const LEAST_COST_RATIO: u32 = 50;

/// The last count.
#[derive(Clone, Copy)]
pub struct Counted {
    pub ended: Instant,
    pub took: Duration,
    /// Which folders it was of, and when those were opened.
    pub identity: u64,
    pub opened: Instant,
    /// When they took the place of others. They may still have been filling.
    pub replaced: Option<Instant>,
}

impl Counted {
    pub fn is_older_than(&self, age: Duration) -> bool {
        self.ended.elapsed() > age.max(self.took * LEAST_COST_RATIO)
    }

    pub fn is_due(&self, has_refused: bool) -> bool {
        let usual = (self.took * USUAL_COST_RATIO).min(GREATEST_AGE);
        let since_replaced = self.replaced.map_or(usual, |replaced| self.ended - replaced);
        self.is_older_than(if has_refused { LEAST_AGE } else { usual.min(since_replaced).max(LEAST_AGE) })
    }

    /// A tenant that is on its way out may still have the folders that these have replaced.
    pub fn is_outdated_by(&self, files: &impl Folders) -> bool {
        files.opened() > self.opened && files.identity() != self.identity
    }
}
