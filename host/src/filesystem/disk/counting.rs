//! Counts a tenant's disk usage, at first and then periodically, since other processes can change or replace its
//! folders.

use super::schedule::LastCount;
use super::{Disk, Folders, Usage, scan};
use crate::telemetry::tenant_log;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;

/// PHP waits for a recount only if the last count took no longer than this, and is at least this old.
const CHEAP_COUNT: Duration = Duration::from_millis(100);

/// A count that took longer than this per name was delayed by something else, so its duration is capped at this rate.
const MAX_TIME_PER_NAME: Duration = Duration::from_micros(200);

impl Disk {
    fn lacks_count_of(&self, files: &impl Folders) -> bool {
        self.is_limited() && self.ledger.lock().counted.is_none_or(|counted| counted.is_outdated_by(files))
    }

    /// Waits until these folders have been counted once. Call it before any change to them.
    pub async fn await_count(self: &Arc<Self>, files: &Arc<impl Folders>) {
        if !self.lacks_count_of(&**files) {
            return;
        }
        let _guard = self.first_count.lock().await;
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

    /// Starts a recount in the background, if one is due.
    pub fn refresh(self: &Arc<Self>, files: &Arc<impl Folders>) {
        let ledger = &mut *self.ledger.lock();
        let is_due = |last: LastCount| last.is_due(ledger.has_refused) && last.identity == files.identity();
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

    /// Recounts on this thread if that is quick, for a caller that needs current figures. Returns whether it did.
    pub fn count_now_if_cheap(&self, files: &impl Folders) -> bool {
        let is_wanted = {
            let ledger = &mut *self.ledger.lock();
            let may_be_wrong = std::mem::take(&mut ledger.may_overstate) || ledger.is_counting_in_background;
            ledger.counted.is_some_and(|last| {
                last.took <= CHEAP_COUNT
                    && (may_be_wrong || last.is_older_than(CHEAP_COUNT))
                    && last.identity == files.identity()
            })
        };
        if is_wanted {
            self.count(files);
        }
        is_wanted
    }

    /// Scans the folders and corrects the ledger. The tenant may go on writing during the scan.
    pub fn count(&self, files: &impl Folders) {
        let _counting = self.counting.lock();
        let start = Instant::now();
        let identity = files.identity();
        {
            let _changing = self.changing.lock();
            let ledger = &mut *self.ledger.lock();
            ledger.added = Usage::default();
            ledger.has_moves = false;
            ledger.has_relinked = false;
            ledger.has_refused = false;
        }
        let (found, own_links) = scan::run(files).unwrap_or_else(|error| {
            let event = "disk_not_counted";
            tenant_log!(
                self.log,
                ERROR,
                event,
                "cannot count the writable folders, so they are taken as full: {error}"
            );
            (Usage { bytes: u64::MAX, names: 0 }, Default::default())
        });
        let _changing = self.changing.lock();
        let ledger = &mut *self.ledger.lock();
        if ledger.counted.is_some_and(|last| last.identity != identity && last.opened > files.opened()) {
            return;
        }
        let nameless = ledger.open.values().filter_map(|opened| opened.unlinked_bytes);
        let bytes = nameless.chain([ledger.added.bytes]).fold(found.bytes, u64::saturating_add);
        let floor = if ledger.has_moves { ledger.used } else { Usage::default() };
        ledger.used =
            Usage { bytes: bytes.max(floor.bytes), names: (found.names + ledger.added.names).max(floor.names) };
        // The scan may have seen a moved or removed name twice, or counted one that no longer exists. A link count that
        // is too high could make a file that is shared with another tenant look private.
        if !ledger.has_moves && !ledger.has_relinked {
            ledger.own_links = own_links;
        }
        let names = u32::try_from(found.names + 1).unwrap_or(u32::MAX);
        let took =
            if found.bytes == u64::MAX { start.elapsed() } else { start.elapsed().min(MAX_TIME_PER_NAME * names) };
        let replaced =
            ledger.counted.and_then(|last| if last.identity == identity { last.replaced } else { Some(start) });
        ledger.counted = Some(LastCount { ended: Instant::now(), took, identity, opened: files.opened(), replaced });
    }
}
