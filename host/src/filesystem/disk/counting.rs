//! Counts a tenant's folders, and counts them again: others change them too, and may replace them altogether.

use super::schedule::Counted;
use super::{Disk, Folders, Usage, scan};
use crate::telemetry::tenant_log;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;

/// PHP waits for a count that is expected to take no longer than this, if the last is at least as old.
const CHEAP: Duration = Duration::from_millis(100);

/// A count that took longer than this for each name was held up by something else, and says little about the next.
const MOST_FOR_A_NAME: Duration = Duration::from_micros(200);

impl Disk {
    fn lacks_count_of(&self, files: &impl Folders) -> bool {
        self.is_limited() && self.ledger.lock().counted.is_none_or(|counted| counted.is_outdated_by(files))
    }

    /// Waits for the first count of these folders. Nothing may change them before that.
    pub async fn await_count(self: &Arc<Self>, files: &Arc<impl Folders>) {
        if !self.lacks_count_of(&**files) {
            return;
        }
        let _turn = self.first_count.lock().await;
        if self.lacks_count_of(&**files) {
            let disk = self.clone();
            let files = files.clone();
            let count = move || {
                files.remove_abandoned_files();
                disk.count(&*files);
            };
            let _ = spawn_blocking(count).await;
        }
    }

    /// Starts another count, if one is due.
    pub fn refresh(self: &Arc<Self>, files: &Arc<impl Folders>) {
        let ledger = &mut *self.ledger.lock();
        let is_due = |last: Counted| last.is_due(ledger.has_refused) && last.identity == files.identity();
        if !ledger.is_counting_in_background && ledger.counted.is_some_and(is_due) {
            ledger.is_counting_in_background = true;
            let disk = self.clone();
            let files = files.clone();
            spawn_blocking(move || {
                disk.count(&*files);
                let ledger = &mut *disk.ledger.lock();
                ledger.is_counting_in_background = false;
                ledger.may_overstate = true;
            });
        }
    }

    /// For an answer that an old count would make wrong. Says whether it has counted.
    pub fn count_now_if_cheap(&self, files: &impl Folders) -> bool {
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

    pub fn count(&self, files: &impl Folders) {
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
        if ledger.counted.is_some_and(|last| last.identity != identity && last.opened > files.opened()) {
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
        ledger.counted = Some(Counted { ended: Instant::now(), took, identity, opened: files.opened(), replaced });
    }
}
