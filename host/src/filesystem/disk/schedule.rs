//! When a tenant's folders are due to be counted again.

use super::Folders;
use std::time::{Duration, Instant};

/// A change starts a recount once the last count has reached an age between these two. Quick counts are repeated
/// sooner.
const MIN_AGE: Duration = Duration::from_secs(2);

const MAX_AGE: Duration = Duration::from_secs(300);

/// Ordinarily, the pause between counts is this many times as long as a count takes.
const USUAL_COST_RATIO: u32 = 10_000;

/// Even when a recount is urgent, the pause is at least this many times as long as a count takes.
const MIN_COST_RATIO: u32 = 50;

/// The record of the last count.
#[derive(Clone, Copy)]
pub struct LastCount {
    pub ended: Instant,
    pub took: Duration,
    /// Which folders were counted, and when they were opened.
    pub identity: u64,
    pub opened: Instant,
    /// When these folders replaced others. A deployment may still have been filling them, so early recounts come
    /// sooner.
    pub replaced: Option<Instant>,
}

impl LastCount {
    pub(super) fn is_older_than(&self, age: Duration) -> bool {
        self.ended.elapsed() > age.max(self.took * MIN_COST_RATIO)
    }

    pub fn is_due(&self, has_refused: bool) -> bool {
        let usual = (self.took * USUAL_COST_RATIO).min(MAX_AGE);
        let since_replaced = self.replaced.map_or(usual, |replaced| self.ended - replaced);
        self.is_older_than(if has_refused { MIN_AGE } else { usual.min(since_replaced).max(MIN_AGE) })
    }

    /// Whether `files` are other and newer folders than those counted. A generation that is draining may still hold
    /// older ones, which must not cause a count.
    pub(super) fn is_outdated_by(&self, files: &impl Folders) -> bool {
        files.opened() > self.opened && files.identity() != self.identity
    }
}
