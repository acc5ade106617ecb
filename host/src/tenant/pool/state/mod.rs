//! The pool's state machine: when to wake an idle instance, start one, retire one, or back off after failures.
//!
//! It only decides: it takes the time as an argument and does no I/O. Each instance that may still take requests has
//! a *slot*, whose index is the worker id that PHP sees. An instance that has left its slot lives on until its requests
//! end, and may be replaced meanwhile.

#[cfg(test)]
mod tests;

use super::minimum::Minimum;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;
use tokio::time::Instant;

/// After a failed start the next one waits. The pause doubles with each failure, up to the longest.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// Instances that have left their slots or wait for slow clients do not count against `workers`. So that they cannot
/// pile up, none is started while this many times the maximum of `workers` are alive.
const MAX_INSTANCES_PER_WORKER: usize = 8;

/// `W` is what wakes an instance: a [`Waker`](std::task::Waker), except in tests.
pub struct PoolState<W> {
    min_workers: usize,
    max_workers: usize,
    idle_timeout: Duration,
    slots: BTreeMap<u32, Slot<W>>,
    /// All live instances, with a slot or without.
    instances: usize,
    failed_starts: u32,
    /// Why the last start failed, while the pause after it lasts.
    back_off: Option<StartFailure>,
    minimum: Minimum,
    is_closed: bool,
    is_refusing: bool,
}

enum Slot<W> {
    Starting,
    /// The instance could take a request now. It is idle only if it has none in flight: a worker can serve several.
    Ready {
        waker: W,
        idle_since: Option<Instant>,
    },
    /// The instance has been woken to take a request.
    Woken,
    /// The instance has been woken to retire. It stays if a request has arrived by then.
    Evicted,
    Busy,
    /// The instance sends a download at its client's pace, which may take hours. Another may start beside it.
    AwaitingClient,
}

/// The facts outside the pool that its size depends on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub queued_requests: usize,
    /// Whether the tenant has used most of its memory. Instances that await slow clients then count as workers too.
    pub is_memory_low: bool,
    pub is_halted: bool,
}

#[derive(Debug, PartialEq)]
pub enum Action<W> {
    Wake(W),
    /// Start an instance in the slot at `index`. The start is cold if the pool has no other instance.
    Start {
        index: u32,
        is_cold: bool,
    },
}

/// What an instance is to do when there is no request for it.
#[derive(Debug, PartialEq)]
pub enum WhenIdle {
    Wait,
    /// If this has suspended the pool's minimum, the caller must resume it after the pause.
    Retire {
        minimum_pause: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartFailure {
    /// A quota is used up. Room may soon be made, so requests go on waiting.
    NoRoom,
    /// Anything else, such as a worker script that throws.
    Broken,
}

/// What the caller must do after a failed start.
#[derive(Debug, PartialEq)]
pub struct Recovery {
    pub retry_in: Duration,
    /// Call [`PoolState::end_back_off`] after `retry_in`. If false, an earlier failure has already arranged that.
    pub begins_back_off: bool,
    /// Resume the pool's minimum, which is now suspended, after this pause.
    pub minimum_pause: Option<Duration>,
    /// Have other pools make room: requests wait, and no instance is left to take them.
    pub is_starved: bool,
}

/// Why the queued requests are to be answered 503 at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unavailable {
    ShuttingDown,
    CannotStart,
}

/// How many slots are in the states that sizing depends on.
#[derive(Default)]
struct Counts {
    starting: usize,
    ready: usize,
    woken: usize,
    awaiting_client: usize,
}

impl<W: Clone> PoolState<W> {
    pub fn new(workers: RangeInclusive<usize>, idle_timeout: Duration) -> Self {
        Self {
            min_workers: *workers.start(),
            max_workers: *workers.end(),
            idle_timeout,
            slots: BTreeMap::new(),
            instances: 0,
            failed_starts: 0,
            back_off: None,
            minimum: Minimum::default(),
            is_closed: false,
            is_refusing: false,
        }
    }

    fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for slot in self.slots.values() {
            match slot {
                Slot::Starting => counts.starting += 1,
                Slot::Ready { .. } => counts.ready += 1,
                Slot::Woken => counts.woken += 1,
                Slot::AwaitingClient => counts.awaiting_client += 1,
                Slot::Evicted | Slot::Busy => {}
            }
        }
        counts
    }

    /// The number of instances that count against `workers`.
    pub fn workers(&self) -> usize {
        self.slots.len() - self.counts().awaiting_client
    }

    /// The number of instances that could take a request, or soon can.
    pub fn available_workers(&self) -> usize {
        self.slots.values().filter(|slot| !matches!(slot, Slot::Busy | Slot::AwaitingClient)).count()
    }

    pub fn is_starting(&self) -> bool {
        self.counts().starting > 0
    }

    /// Whether the last start has failed, and no instance is serving.
    pub fn is_broken(&self) -> bool {
        self.failed_starts > 0 && self.counts().starting == self.slots.len()
    }

    /// The next step towards giving each queued request an instance. After any change, call this until it returns
    /// `None`, and carry out each action: the state already reflects it.
    pub fn next_action(&mut self, conditions: Conditions) -> Option<Action<W>> {
        let counts = self.counts();
        let unclaimed_requests = conditions.queued_requests.saturating_sub(counts.woken);
        if counts.ready > 0 && (unclaimed_requests > 0 || self.is_closed) {
            return self.wake_lowest().map(Action::Wake);
        }

        let workers = self.slots.len() - if conditions.is_memory_low { 0 } else { counts.awaiting_client };
        let is_below_minimum = self.minimum.is_in_force() && !self.is_closed && workers < self.min_workers;
        let is_wanted = is_below_minimum || unclaimed_requests > counts.starting;
        let has_room = workers < self.max_workers && self.instances < self.max_workers * MAX_INSTANCES_PER_WORKER;
        if !is_wanted || !has_room || self.back_off.is_some() || conditions.is_halted {
            return None;
        }
        let index = (0..).find(|index| !self.slots.contains_key(index))?;
        self.slots.insert(index, Slot::Starting);
        self.instances += 1;
        Some(Action::Start { index, is_cold: self.instances == 1 })
    }

    /// Always picking the lowest ready slot leaves the others idle, so that they can retire.
    fn wake_lowest(&mut self) -> Option<W> {
        let slot = self.slots.values_mut().find(|slot| matches!(slot, Slot::Ready { .. }))?;
        match std::mem::replace(slot, Slot::Woken) {
            Slot::Ready { waker, .. } => Some(waker),
            _ => None,
        }
    }

    /// Says why the queued requests should be refused now, if no instance is going to take them.
    pub fn unavailability(&self, conditions: Conditions) -> Option<Unavailable> {
        if self.is_refusing {
            Some(Unavailable::ShuttingDown)
        } else if conditions.is_halted || self.back_off == Some(StartFailure::Broken) && self.slots.is_empty() {
            Some(Unavailable::CannotStart)
        } else {
            None
        }
    }

    /// Whether another instance has taken this one's place while it awaited a slow client. It then gets no request.
    pub fn is_replaced(&self, index: u32) -> bool {
        matches!(self.slots.get(&index), Some(Slot::AwaitingClient)) && self.workers() >= self.max_workers
    }

    /// Decides for an instance that has asked for a request and got none. If it is to wait, `waker` is kept.
    pub fn on_no_request(&mut self, index: u32, waker: &W, idle_since: Option<Instant>, now: Instant) -> WhenIdle {
        let is_evicted = matches!(self.slots.get(&index), Some(Slot::Evicted));
        let has_timed_out = idle_since.is_some_and(|since| now - since >= self.idle_timeout);
        let is_surplus = has_timed_out && self.workers() > self.min_workers;
        if self.is_closed || is_evicted || is_surplus || self.is_replaced(index) {
            self.slots.remove(&index);
            let minimum_pause = if is_evicted { self.suspend_unmet_minimum(now) } else { None };
            return WhenIdle::Retire { minimum_pause };
        }
        self.slots.insert(index, Slot::Ready { waker: waker.clone(), idle_since });
        WhenIdle::Wait
    }

    /// The instance has taken a request, or for another reason cannot take one now.
    pub fn on_busy(&mut self, index: u32) {
        self.slots.insert(index, Slot::Busy);
    }

    /// The instance cannot take a request now, but will ask again in a moment. If it has been woken for one it keeps
    /// that claim, so that no other instance is woken or started in its place.
    pub fn on_brief_delay(&mut self, index: u32) {
        if let Some(slot @ Slot::Ready { .. }) = self.slots.get_mut(&index) {
            *slot = Slot::Busy;
        }
    }

    /// The instance has begun to wait for a slow client. It counts against `workers` again when it asks for a request.
    pub fn on_slow_client(&mut self, index: u32) {
        if let Some(slot @ Slot::Busy) = self.slots.get_mut(&index) {
            *slot = Slot::AwaitingClient;
        }
    }

    /// The instance will take no more requests, and may be replaced at once.
    pub fn on_leave(&mut self, index: u32) {
        self.slots.remove(&index);
    }

    /// An instance has ended, whether or not it ever started. Returns true if it was the last.
    pub fn on_exit(&mut self) -> bool {
        self.instances -= 1;
        self.instances == 0
    }

    pub fn on_started(&mut self) {
        self.failed_starts = 0;
    }

    /// Frees the slot of an instance that did not start, and starts no other until the back-off ends.
    pub fn on_failed_start(&mut self, index: u32, failure: StartFailure, queued: usize, now: Instant) -> Recovery {
        self.slots.remove(&index);
        let lacks_room = failure == StartFailure::NoRoom;
        let retry_in = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(self.failed_starts)).min(LONGEST_BACK_OFF);
        // Instances that were started together, and fail together, count as one failure.
        let begins_back_off = self.back_off.replace(failure).is_none();
        if begins_back_off && !lacks_room {
            self.failed_starts = self.failed_starts.saturating_add(1);
        }
        Recovery {
            retry_in,
            begins_back_off,
            minimum_pause: if lacks_room { self.suspend_unmet_minimum(now) } else { None },
            is_starved: lacks_room && queued > 0 && self.slots.is_empty(),
        }
    }

    pub fn end_back_off(&mut self) {
        self.back_off = None;
    }

    /// From now on, instances are started up to the minimum of `workers` even if no request waits.
    pub fn resume_minimum(&mut self, now: Instant) {
        self.minimum.resume(now);
    }

    fn suspend_unmet_minimum(&mut self, now: Instant) -> Option<Duration> {
        if self.workers() < self.min_workers { self.minimum.suspend(now) } else { None }
    }

    /// From now on, instances retire as soon as there is no request for them.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// From now on, every queued request is refused.
    pub fn refuse_all(&mut self) {
        self.is_refusing = true;
    }

    /// The wakers of the instances that wait for a request.
    pub fn ready_wakers(&self) -> impl Iterator<Item = &W> {
        self.slots.values().filter_map(|slot| match slot {
            Slot::Ready { waker, .. } => Some(waker),
            _ => None,
        })
    }

    /// The idle instances that could be evicted and leave `keep` workers, as pairs of `idle_since` and index.
    pub fn evictable(&self, keep: usize) -> Vec<(Instant, u32)> {
        let staying = self.slots.iter().filter(|(_, slot)| !matches!(slot, Slot::Evicted | Slot::AwaitingClient));
        let surplus = staying.clone().count().saturating_sub(keep);
        let idle = staying.rev().filter_map(|(index, slot)| match slot {
            Slot::Ready { idle_since: Some(since), .. } => Some((*since, *index)),
            _ => None,
        });
        idle.take(surplus).collect()
    }

    /// Marks an instance to retire, if it is still idle. The caller must wake it.
    pub fn evict(&mut self, index: u32) -> Option<W> {
        let slot = self.slots.get_mut(&index)?;
        let Slot::Ready { waker, idle_since: Some(_) } = slot else { return None };
        let waker = waker.clone();
        *slot = Slot::Evicted;
        Some(waker)
    }
}
