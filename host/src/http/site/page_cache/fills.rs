//! Lets simultaneous misses wait for one run of a script, unless that has lately proved to be of no use.

use lru::LruCache;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::Instant;

/// How long others wait for a fill, from its start. It is also the most that one request waits in all.
pub const MAX_WAIT: Duration = Duration::from_secs(5);

/// For how long after an uncacheable response the requests for it do not wait for each other.
const PASS_TIME: Duration = Duration::from_secs(120);

/// Only a page that requests have competed for is remembered, so that a crawler does not displace those.
const MAX_PASSES: usize = 1024;

/// A hash of all that selects a page. If two pages share one, a request at worst waits in vain.
pub type PageId = u64;

pub struct Fills(Mutex<State>);

struct State {
    running: HashMap<PageId, Fill>,
    /// When each page was last found to be uncacheable.
    passes: LruCache<PageId, Instant>,
}

struct Fill {
    deadline: Instant,
    /// Dropping it wakes those who wait.
    end: watch::Sender<()>,
    is_contended: bool,
}

pub enum Turn {
    Lead(Lead),
    /// Wait until the receiver is closed, or until the time.
    Wait(watch::Receiver<()>, Instant),
    /// Run the script, with nobody waiting for it.
    Pass,
}

/// The right to fill a page. If it is dropped early, as when its client leaves, one of those who wait takes over.
pub struct Lead {
    fills: Arc<Fills>,
    id: PageId,
}

impl Default for Fills {
    fn default() -> Self {
        Self(Mutex::new(State { running: HashMap::new(), passes: LruCache::unbounded() }))
    }
}

impl Fills {
    pub fn join(self: &Arc<Self>, id: PageId, may_lead: bool) -> Turn {
        let State { running, passes } = &mut *self.0.lock();
        if passes.peek(&id).is_some_and(|found| found.elapsed() < PASS_TIME) {
            return Turn::Pass;
        }
        passes.pop(&id);
        match running.get_mut(&id) {
            Some(fill) => {
                fill.is_contended = true;
                Turn::Wait(fill.end.subscribe(), fill.deadline)
            }
            None if may_lead => Turn::Lead(self.begin(running, id)),
            None => Turn::Pass,
        }
    }

    /// For the renewal of a stale page. `None` if one is under way.
    pub fn try_lead(self: &Arc<Self>, id: PageId) -> Option<Lead> {
        let running = &mut self.0.lock().running;
        (!running.contains_key(&id)).then(|| self.begin(running, id))
    }

    fn begin(self: &Arc<Self>, running: &mut HashMap<PageId, Fill>, id: PageId) -> Lead {
        running
            .insert(id, Fill { deadline: Instant::now() + MAX_WAIT, end: watch::Sender::new(()), is_contended: false });
        Lead { fills: self.clone(), id }
    }

    /// Records what a run of the script has shown. Call it before its `Lead` is dropped.
    pub fn note(&self, id: PageId, is_cacheable: bool) {
        let State { running, passes } = &mut *self.0.lock();
        let was_passed = passes.pop(&id).is_some();
        if !is_cacheable && (was_passed || running.get(&id).is_some_and(|fill| fill.is_contended)) {
            passes.put(id, Instant::now());
            if passes.len() > MAX_PASSES {
                passes.pop_lru();
            }
        }
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        let fill = self.fills.0.lock().running.remove(&self.id);
        drop(fill);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contended_page_that_is_uncacheable_is_passed_until_it_is_cacheable() {
        let fills = Arc::<Fills>::default();
        let lead = fills.join(1, true);
        fills.note(1, false);
        drop(lead);
        let lead = fills.join(1, true);
        assert!(matches!(lead, Turn::Lead(_)), "nobody had waited");
        let Turn::Wait(end, _) = fills.join(1, true) else { panic!("the second must wait") };
        assert!(matches!(fills.join(2, true), Turn::Lead(_)) && fills.try_lead(1).is_none());
        fills.note(1, false);
        drop(lead);
        assert!(end.has_changed().is_err(), "the waiter is woken");
        assert!(matches!([(); 2].map(|()| fills.join(1, true)), [Turn::Pass, Turn::Pass]));
        fills.note(1, true);
        assert!(matches!(fills.join(1, true), Turn::Lead(_)));
    }
}
