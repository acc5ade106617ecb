//! When a tenant's folders are counted again. Others change them too, and may replace them altogether.

use super::{Disk, Usage, scan};
use crate::filesystem::Namespace;
use crate::telemetry::tenant_log;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;

/// A change starts a count when the last is between these two ages: the sooner, the less time it took.
const LEAST_AGE: Duration = Duration::from_secs(2);
const GREATEST_AGE: Duration = Duration::from_secs(300);
const USUAL_COST_RATIO: u32 = 10_000;

/// However much depends on it, counting takes at most one part in this many of the time.
const LEAST_COST_RATIO: u32 = 50;

/// PHP waits for a count that is expected to take no longer than this, if the last is at least as old.
const CHEAP: Duration = Duration::from_millis(100);

/// A count that took longer than this for each name was held up by something else, and says little about the next.
const MOST_FOR_A_NAME: Duration = Duration::from_micros(200);

/// The last count.
#[derive(Clone, Copy)]
pub struct Counted {
    ended: Instant,
    took: Duration,
    /// Which folders it was of, and when those were opened.
    identity: u64,
    opened: Instant,
    /// When they took the place of others. They may still have been filling.
    replaced: Option<Instant>,
}

impl Counted {
    fn is_older_than(&self, age: Duration) -> bool {
        self.ended.elapsed() > age.max(self.took * LEAST_COST_RATIO)
    }

    fn is_due(&self, has_refused: bool) -> bool {
        let usual = (self.took * USUAL_COST_RATIO).min(GREATEST_AGE);
        let since_replaced = self.replaced.map_or(usual, |replaced| self.ended - replaced);
        self.is_older_than(if has_refused { LEAST_AGE } else { usual.min(since_replaced).max(LEAST_AGE) })
    }

    /// A tenant that is on its way out may still have the folders that these have replaced.
    fn is_outdated_by(&self, files: &Namespace) -> bool {
        files.opened > self.opened && files.identity() != self.identity
    }
}

impl Disk {
    fn lacks_count_of(&self, files: &Namespace) -> bool {
        self.is_limited() && self.ledger.lock().counted.is_none_or(|counted| counted.is_outdated_by(files))
    }

    /// Waits for the first count of these folders. Nothing may change them before that.
    pub async fn await_count(self: &Arc<Self>, files: &Arc<Namespace>) {
        if !self.lacks_count_of(files) {
            return;
        }
        let _turn = self.first_count.lock().await;
        if self.lacks_count_of(files) {
            let disk = self.clone();
            let files = files.clone();
            let count = move || {
                files.remove_abandoned_files();
                disk.count(&files);
            };
            let _ = spawn_blocking(count).await;
        }
    }

    /// Starts another count, if one is due.
    pub fn refresh(self: &Arc<Self>, files: &Arc<Namespace>) {
        let ledger = &mut *self.ledger.lock();
        let is_due = |last: Counted| last.is_due(ledger.has_refused) && last.identity == files.identity();
        if !ledger.is_counting_in_background && ledger.counted.is_some_and(is_due) {
            ledger.is_counting_in_background = true;
            let disk = self.clone();
            let files = files.clone();
            spawn_blocking(move || {
                disk.count(&files);
                let ledger = &mut *disk.ledger.lock();
                ledger.is_counting_in_background = false;
                ledger.may_overstate = true;
            });
        }
    }

    /// For an answer that an old count would make wrong. Says whether it has counted.
    pub fn count_now_if_cheap(&self, files: &Namespace) -> bool {
        let is_wanted = {
            let ledger = &mut *self.ledger.lock();
            let is_doubtful = std::mem::take(&mut ledger.may_overstate) || ledger.is_counting_in_background;
            ledger.counted.is_some_and(|last| {
                last.took <= CHEAP && (is_doubtful || last.is_older_than(CHEAP)) && last.identity == files.identity()
            })
        };
        if is_wanted {
            self.count(files);
        }
        is_wanted
    }

    pub fn count(&self, files: &Namespace) {
        let _counting = self.counting.lock();
        let start = Instant::now();
        let identity = files.identity();
        {
            let _changing = self.changing.lock();
            let ledger = &mut *self.ledger.lock();
            (ledger.added, ledger.has_moves, ledger.has_relinked, ledger.has_refused) = Default::default();
        }
        let (found, own_links) = scan::take(files).unwrap_or_else(|fault| {
            let event = "disk_not_counted";
            tenant_log!(
                self.log,
                ERROR,
                event,
                "cannot count the writable folders, so they are taken as full: {fault}"
            );
            (Usage { bytes: u64::MAX, names: 0 }, Default::default())
        });
        let _changing = self.changing.lock();
        let ledger = &mut *self.ledger.lock();
        if ledger.counted.is_some_and(|last| last.identity != identity && last.opened > files.opened) {
            return;
        }
        let nameless = ledger.open.values().filter_map(|opened| opened.nameless_bytes);
        let bytes = nameless.chain([ledger.added.bytes]).fold(found.bytes, u64::saturating_add);
        let least = if ledger.has_moves { ledger.used } else { Usage::default() };
        ledger.used =
            Usage { bytes: bytes.max(least.bytes), names: (found.names + ledger.added.names).max(least.names) };
        // A name that was moved or removed meanwhile may have been met twice or in vain, and so stand in for another's.
        if !ledger.has_moves && !ledger.has_relinked {
            ledger.own_links = own_links;
        }
        let names = u32::try_from(found.names + 1).unwrap_or(u32::MAX);
        let took = if found.bytes == u64::MAX { start.elapsed() } else { start.elapsed().min(MOST_FOR_A_NAME * names) };
        let replaced =
            ledger.counted.and_then(|last| if last.identity == identity { last.replaced } else { Some(start) });
        ledger.counted = Some(Counted { ended: Instant::now(), took, identity, opened: files.opened, replaced });
    }
}
