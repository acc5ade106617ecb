//! A tenant's queue of requests, and the places of the instances that take from it.
//!
//! Instances pull: a request stays in the queue until one is really free to start it.

use super::{Shared, member};
use crate::capability::Grants;
use crate::capability::http::Exchange;
use crate::runtime::Runtime;
use hyper::StatusCode;
use parking_lot::Mutex;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

/// After a failed start the next waits this long, doubling with each failure up to the longest.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// An instance that has left its place lives on until its requests end. At this many for each place, none is replaced.
const MAX_INSTANCES_FOR_A_PLACE: usize = 8;

pub struct Pool {
    pub grants: Arc<Grants>,
    pub runtime: Arc<Runtime>,
    threads: Handle,
    members: TaskTracker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By ticket number, which only rises.
    queue: VecDeque<(u64, Exchange)>,
    last_ticket: u64,
    /// By worker index.
    places: BTreeMap<u32, Place>,
    /// Those that have a place, and those that have left theirs.
    instances: usize,
    failed_starts: u32,
    is_backing_off: bool,
    is_closed: bool,
}

enum Place {
    Starting,
    /// It could take a request now.
    Offered(Waker),
    /// It has been woken for one.
    Summoned,
    Busy,
}

/// A request's place in the queue. If its client goes, the request goes with this.
pub struct Ticket<'a> {
    pool: &'a Pool,
    number: u64,
}

impl Ticket<'_> {
    /// False if an instance has taken the request.
    pub fn cancel(&self) -> bool {
        let queue = &mut self.pool.state.lock().queue;
        queue.binary_search_by_key(&self.number, |queued| queued.0).is_ok_and(|found| queue.remove(found).is_some())
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl Pool {
    pub fn new(grants: Arc<Grants>, shared: &Shared) -> Arc<Self> {
        let (runtime, threads) = (shared.runtime.clone(), shared.threads.clone());
        Arc::new(Self { grants, runtime, threads, members: TaskTracker::new(), state: Mutex::default() })
    }

    pub fn fill(self: &Arc<Self>) {
        self.change(|_| ());
    }

    pub fn enqueue(self: &Arc<Self>, exchange: Exchange) -> Ticket<'_> {
        let number = self.change(|state| {
            state.last_ticket += 1;
            state.queue.push_back((state.last_ticket, exchange));
            state.last_ticket
        });
        Ticket { pool: self, number }
    }

    pub async fn close(self: &Arc<Self>) {
        self.change(|state| state.is_closed = true);
        self.members.close();
        self.members.wait().await;
    }

    /// The next request for the instance at `index`, or `None` if it is to go.
    pub fn take(self: &Arc<Self>, index: u32, waker: &Waker, has_idled: bool) -> Poll<Option<Exchange>> {
        self.change(|state| {
            if let Some((_, exchange)) = state.queue.pop_front() {
                state.places.insert(index, Place::Busy);
                Poll::Ready(Some(exchange))
            } else if state.is_closed || has_idled && state.places.len() > self.grants.config.pool.workers.min {
                state.places.remove(&index);
                Poll::Ready(None)
            } else {
                state.places.insert(index, Place::Offered(waker.clone()));
                Poll::Pending
            }
        })
    }

    pub fn withdraw(self: &Arc<Self>, index: u32) {
        self.change(|state| state.places.insert(index, Place::Busy));
    }

    pub fn leave(self: &Arc<Self>, index: u32) {
        self.change(|state| state.places.remove(&index));
    }

    pub fn note_end(self: &Arc<Self>) {
        self.change(|state| state.instances -= 1);
    }

    pub fn note_start(&self) {
        self.state.lock().failed_starts = 0;
    }

    /// Frees the place of an instance that did not start, and returns how long until the next try.
    pub fn note_failed_start(self: &Arc<Self>, index: u32) -> Duration {
        self.change(|state| {
            state.places.remove(&index);
            let pause = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(state.failed_starts)).min(LONGEST_BACK_OFF);
            if !std::mem::replace(&mut state.is_backing_off, true) {
                state.failed_starts = state.failed_starts.saturating_add(1);
                let pool = self.clone();
                self.threads.spawn(async move {
                    tokio::time::sleep(pause).await;
                    pool.change(|state| state.is_backing_off = false);
                });
            }
            pause
        })
    }

    /// Applies a change, and then sees that each queued request has an instance on its way.
    fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);

        let count =
            |state: &State, wanted: fn(&Place) -> bool| state.places.values().filter(|place| wanted(place)).count();
        let mut unserved = state.queue.len().saturating_sub(count(state, |place| matches!(place, Place::Summoned)));
        // The lowest first, so that the others stay idle and can go.
        for place in state.places.values_mut() {
            if let Place::Offered(waker) = place
                && (unserved > 0 || state.is_closed)
            {
                waker.wake_by_ref();
                *place = Place::Summoned;
                unserved = unserved.saturating_sub(1);
            }
        }

        let workers = self.grants.config.pool.workers;
        let least = if state.is_closed { 0 } else { workers.min };
        let needed =
            state.places.len() + unserved.saturating_sub(count(state, |place| matches!(place, Place::Starting)));
        while !state.is_backing_off
            && state.places.len() < needed.clamp(least, workers.max)
            && state.instances < workers.max * MAX_INSTANCES_FOR_A_PLACE
        {
            state.instances += 1;
            let index = (0..).find(|index| !state.places.contains_key(index)).unwrap_or_default();
            state.places.insert(index, Place::Starting);
            self.members.spawn_on(member::live(self.clone(), index), &self.threads);
        }
        if state.is_backing_off && state.places.is_empty() {
            state.queue.drain(..).for_each(|(_, exchange)| exchange.refuse(StatusCode::SERVICE_UNAVAILABLE));
        }
        result
    }
}
