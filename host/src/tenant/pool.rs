//! A tenant's queue of requests, and the places of the instances that take from it.
//!
//! Instances pull: a request stays in the queue until one is really free to start it.

use super::budget::Budget;
use super::folders::Folders;
use super::generation::Generation;
use super::images::{self, Images};
use super::minimum::{self, Minimum};
use super::queue::Queue;
use super::reading::Reading;
use super::shedding::Shedding;
use super::stall::{Pulse, Stall};
use super::{ProcessContext, member};
use crate::capability::http::Exchange;
use crate::config::Limit;
use crate::context::TenantContext;
use crate::runtime::{Launcher, RunQueue};
use crate::telemetry::{Counter, Timing, in_request};
use hyper::StatusCode;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// After a failed start the next waits this long, doubling with each failure up to the longest.
const FIRST_BACK_OFF: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(10);

/// An instance that has left its place, or waits for a slow client, lives on until its requests end. At this many for
/// each place, none is replaced.
const MAX_INSTANCES_FOR_A_PLACE: usize = 8;

pub struct Pool {
    pub context: Arc<TenantContext>,
    pub shared: Arc<ProcessContext>,
    pub generation: Arc<Generation>,
    pub folders: Folders,
    pub images: Images,
    pub members: TaskTracker,
    pub halted: CancellationToken,
    pub closed: CancellationToken,
    pub run_queue: Arc<RunQueue>,
    pub stall: Mutex<Stall>,
    shedding: Shedding,
    state: Mutex<State>,
}

struct State {
    queue: Queue<Waiting>,
    /// When an instance last took a request.
    last_start: Instant,
    starts: u64,
    /// When a request last ran out of time in the queue, unless one has started since.
    last_expiry: Option<Instant>,
    budget: Budget,
    /// By worker index.
    places: BTreeMap<u32, Place>,
    /// Those that have a place, and those that have left theirs.
    instances: usize,
    failed_starts: u32,
    back_off: Option<Setback>,
    minimum: Minimum,
    is_closed: bool,
    is_refusing: bool,
}

impl State {
    fn count(&self, is_wanted: impl Fn(&Place) -> bool) -> usize {
        self.places.values().filter(|place| is_wanted(place)).count()
    }

    /// The places that count against `workers`.
    fn workers(&self) -> usize {
        self.count(|place| !matches!(place, Place::SetAside))
    }
}

struct Waiting {
    exchange: Exchange,
    since: Instant,
    until: Option<Instant>,
}

/// Why an instance did not start.
#[derive(Clone, Copy, PartialEq)]
pub enum Setback {
    /// Room may soon be made, so requests go on waiting.
    NoRoom,
    Broken,
}

enum Place {
    Starting,
    /// It could take a request now. One that has none in flight has the time since when.
    Offered(Waker, Option<Instant>),
    /// It has been woken for one.
    Summoned,
    /// It has been woken to go, unless one has come.
    Dismissed,
    Busy,
    /// It sends a download at its client's pace, which may take hours. So another instance may start beside it.
    SetAside,
}

/// A request's place in the queue. If its client goes, the request goes with this.
pub struct Ticket<'a> {
    pool: &'a Arc<Pool>,
    number: u64,
    pub deadline: Option<Instant>,
    /// Until this is set, to drop it means that the client has gone.
    pub has_reply: bool,
}

impl Ticket<'_> {
    /// Refuses the request, unless an instance has taken it.
    pub fn expire(&self) {
        let state = &mut *self.pool.state.lock();
        if let Some(expired) = state.queue.withdraw(self.number) {
            self.pool.turn_away(state, expired);
        }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if !self.has_reply {
            let state = &mut *self.pool.state.lock();
            if state.queue.withdraw(self.number).is_some() {
                state.budget.note_start();
            } else {
                self.pool.context.account.count(Counter::Abandoned);
            }
            state.budget.note_abandoned();
        }
    }
}

impl Pool {
    pub fn start(generation: Arc<Generation>, shared: Arc<ProcessContext>, images: Images) -> Arc<Self> {
        let context = generation.context.clone();
        let ceiling = Duration::from_millis(context.config.web.queue_wait_timeout_ms.into());
        let pool = Arc::new(Self {
            folders: Folders::new(context.clone()),
            images,
            members: TaskTracker::new(),
            halted: CancellationToken::new(),
            closed: CancellationToken::new(),
            run_queue: generation.run_queue.clone(),
            stall: Mutex::default(),
            shedding: Shedding::default(),
            state: Mutex::new(State {
                last_expiry: None,
                queue: Queue::new(&context.config.web),
                budget: Budget::new(ceiling, Instant::now().into()),
                last_start: Instant::now(),
                starts: 0,
                places: BTreeMap::new(),
                instances: 0,
                failed_starts: 0,
                back_off: None,
                minimum: Minimum::default(),
                is_closed: false,
                is_refusing: false,
            }),
            context,
            shared,
            generation,
        });
        if !pool.context.config.is_served() {
            pool.halted.cancel();
        } else if pool.context.config.pool.workers.min > 0 {
            minimum::start_when_there_is_room(&pool, Duration::ZERO);
        }
        pool
    }

    /// From now on, instances are started up to the minimum of `workers` even if no request waits.
    pub fn keep_minimum(self: &Arc<Self>) {
        self.change(|state| state.minimum.keep());
    }

    /// Stops doing so until the server has room again, if the pool is below that minimum.
    fn waive_minimum(self: &Arc<Self>, state: &mut State) {
        if state.workers() < self.context.config.pool.workers.min
            && let Some(pause) = state.minimum.waive()
        {
            minimum::start_when_there_is_room(self, pause);
        }
    }

    pub fn is_starting(&self) -> bool {
        self.state.lock().count(|place| matches!(place, Place::Starting)) > 0
    }

    pub fn launcher(&self) -> Launcher {
        let ProcessContext { runtime, base, .. } = &*self.shared;
        let (members, halted) = (self.members.clone(), self.halted.clone());
        Launcher {
            runtime: runtime.clone(),
            run_queue: Some(self.run_queue.clone()),
            base: base.get().cloned(),
            members,
            halted,
        }
    }

    /// Runs work that is of no use once the tenant has gone.
    pub fn spawn_until_closed(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.run_queue.spawn(self.members.track_future(self.closed.clone().run_until_cancelled_owned(work))).detach();
    }

    /// Has each instance that waits for a request look whether it is still wanted.
    pub fn wake_idle(&self) {
        for place in self.state.lock().places.values() {
            if let Place::Offered(waker, _) = place {
                waker.wake_by_ref();
            }
        }
    }

    pub fn enqueue(self: &Arc<Self>, exchange: Exchange, body_bytes: u64) -> Result<Ticket<'_>, StatusCode> {
        let (now, trace) = (Instant::now(), exchange.trace());
        self.change(|state| {
            let deadline = state.budget.grant(now.into(), state.queue.len() == 0).map(|budget| now + budget);
            let number = state.queue.push(Waiting { exchange, since: now, until: deadline }, body_bytes);
            let number = number.map_err(|setting| self.shedding.refuse(self, setting, trace))?;
            Ok(Ticket { pool: self, number, deadline, has_reply: false })
        })
    }

    pub fn close(self: &Arc<Self>) {
        self.change(|state| state.is_closed = true);
        self.context.calls.dismiss(true);
        self.closed.cancel();
        self.members.close();
    }

    /// Answers 503 to those that wait, and to any that come.
    pub fn refuse_all(self: &Arc<Self>) {
        self.change(|state| state.is_refusing = true);
    }

    /// Whether its last start has failed, and no instance is serving.
    pub fn is_broken(&self) -> bool {
        let state = self.state.lock();
        state.failed_starts > 0 && state.places.values().all(|place| matches!(place, Place::Starting))
    }

    pub fn places(&self) -> usize {
        self.state.lock().workers()
    }

    pub fn pulse(&self) -> Pulse {
        let state = self.state.lock();
        let workers_idle = state.count(|place| !matches!(place, Place::Busy | Place::SetAside));
        Pulse { starts: state.starts, last_expiry: state.last_expiry, workers_idle }
    }

    pub fn queue_reading(&self) -> Reading {
        let state = self.state.lock();
        Reading::new(state.queue.len(), self.context.config.web.queue_capacity, state.budget.lengths())
    }

    pub fn halt(self: &Arc<Self>) {
        self.halted.cancel();
        self.close();
    }

    /// The idle instances that could go and leave at least `kept`, each with the time since when it has idled.
    pub fn spare_instances(&self, kept: usize) -> Vec<(Instant, u32)> {
        let state = self.state.lock();
        let staying = state.places.iter().filter(|(_, place)| !matches!(place, Place::Dismissed | Place::SetAside));
        let spare = staying.clone().count().saturating_sub(kept);
        let idle = |(index, place): (&u32, &Place)| match place {
            Place::Offered(_, since) => Some(((*since)?, *index)),
            _ => None,
        };
        staying.rev().filter_map(idle).take(spare).collect()
    }

    pub fn dismiss(&self, index: u32) {
        if let Some(place) = self.state.lock().places.get_mut(&index)
            && let Place::Offered(waker, Some(_)) = place
        {
            waker.wake_by_ref();
            *place = Place::Dismissed;
        }
    }

    /// The next request for the instance at `index`, or `None` if it is to go.
    pub fn take(self: &Arc<Self>, index: u32, waker: &Waker, idle_since: Option<Instant>) -> Poll<Option<Exchange>> {
        let pool = &self.context.config.pool;
        self.change(|state| {
            let place = state.places.get(&index);
            let is_dismissed = matches!(place, Some(Place::Dismissed));
            let is_replaced = matches!(place, Some(Place::SetAside)) && state.workers() >= pool.workers.max;
            let has_idled = || idle_since.is_some_and(|since| since.elapsed() >= pool.php_workers_idle_seconds);
            if !is_replaced && let Some(exchange) = self.next_in_time(state) {
                state.places.insert(index, Place::Busy);
                Poll::Ready(Some(exchange))
            } else if state.is_closed
                || is_dismissed
                || is_replaced
                || has_idled() && state.workers() > pool.workers.min
            {
                state.places.remove(&index);
                if is_dismissed {
                    self.waive_minimum(state);
                }
                Poll::Ready(None)
            } else {
                state.places.insert(index, Place::Offered(waker.clone(), idle_since));
                Poll::Pending
            }
        })
    }

    fn next_in_time(self: &Arc<Self>, state: &mut State) -> Option<Exchange> {
        loop {
            let (waiting, now) = (state.queue.pop()?, Instant::now());
            if waiting.until.is_none_or(|until| now < until) {
                state.budget.note_start();
                (state.last_start, state.starts, state.last_expiry) = (now, state.starts + 1, None);
                self.context.account.observe(Timing::QueueWait, now - waiting.since);
                return Some(waiting.exchange);
            }
            self.turn_away(state, waiting);
        }
    }

    fn turn_away(self: &Arc<Self>, state: &mut State, Waiting { exchange, since, .. }: Waiting) {
        state.last_expiry = Some(Instant::now());
        let is_wasted = state.last_start <= since && since.elapsed() >= state.budget.lengths().1;
        self.context.account.add(Counter::WaitWasted, "", is_wasted.into());
        let status = in_request(&exchange.id, || self.shedding.refuse(self, Limit::Workers, exchange.trace()));
        exchange.refuse(status);
    }

    pub fn withdraw(self: &Arc<Self>, index: u32) {
        self.change(|state| state.places.insert(index, Place::Busy));
    }

    /// The instance is about to ask again. A request that it has been summoned for need not go to another.
    pub fn hold(self: &Arc<Self>, index: u32) {
        self.change(|state| {
            if let Some(place @ Place::Offered(..)) = state.places.get_mut(&index) {
                *place = Place::Busy;
            }
        });
    }

    /// The instance has begun to wait for a slow client. It counts against `workers` again when it asks for a request.
    pub fn set_aside(self: &Arc<Self>, index: u32) {
        self.change(|state| {
            if let Some(place @ Place::Busy) = state.places.get_mut(&index) {
                *place = Place::SetAside;
            }
        });
    }

    pub fn leave(self: &Arc<Self>, index: u32) {
        self.change(|state| state.places.remove(&index));
    }

    pub fn note_end(self: &Arc<Self>) {
        self.change(|state| {
            state.instances -= 1;
            if state.instances == 0 {
                self.shared.awake.remove(self);
                images::rest(self);
                if self.context.quotas.descriptors.is_server_tight() {
                    self.folders.close_if_unused();
                }
                *self.stall.lock() = Stall::default();
            }
        });
    }

    pub fn note_start(&self) {
        self.state.lock().failed_starts = 0;
    }

    /// Frees the place of an instance that did not start, and returns how long until the next try.
    pub fn note_failed_start(self: &Arc<Self>, index: u32, setback: Setback) -> Duration {
        self.change(|state| {
            state.places.remove(&index);
            if setback == Setback::NoRoom {
                self.waive_minimum(state);
                if state.queue.len() > 0 && state.places.is_empty() {
                    self.shared.awake.note_starving(&self.shared.resources);
                }
            }
            let pause = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(state.failed_starts)).min(LONGEST_BACK_OFF);
            if state.back_off.replace(setback).is_none() {
                state.failed_starts = state.failed_starts.saturating_add((setback == Setback::Broken).into());
                let pool = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(pause).await;
                    pool.change(|state| state.back_off = None);
                });
            }
            pause
        })
    }

    /// Counts an instance that is about to start, and gives its index.
    fn add_place(self: &Arc<Self>, state: &mut State) -> u32 {
        self.context.account.add(Counter::ColdStarts, "", (state.instances == 0).into());
        state.instances += 1;
        self.shared.awake.add(self);
        let index = (0..).find(|index| !state.places.contains_key(index)).unwrap_or_default();
        state.places.insert(index, Place::Starting);
        index
    }

    /// Applies a change, and then sees that each queued request has an instance on its way.
    fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);

        let mut unserved = state.queue.len().saturating_sub(state.count(|place| matches!(place, Place::Summoned)));
        // The lowest first, so that the others stay idle and can go.
        for place in state.places.values_mut() {
            if let Place::Offered(waker, _) = place
                && (unserved > 0 || state.is_closed)
            {
                waker.wake_by_ref();
                *place = Place::Summoned;
                unserved = unserved.saturating_sub(1);
            }
        }

        let workers = self.context.config.pool.workers;
        let least = if state.minimum.is_kept() && !state.is_closed { workers.min } else { 0 };
        let mut present =
            if self.context.quotas.memory.is_mostly_used() { state.places.len() } else { state.workers() };
        let needed = present + unserved.saturating_sub(state.count(|place| matches!(place, Place::Starting)));
        let is_halted = self.halted.is_cancelled();
        while state.back_off.is_none()
            && !is_halted
            && present < needed.clamp(least, workers.max)
            && state.instances < workers.max * MAX_INSTANCES_FOR_A_PLACE
        {
            let index = self.add_place(state);
            present += 1;
            self.run_queue.spawn(self.members.track_future(member::live(self.clone(), index))).detach();
        }
        if is_halted || state.is_refusing || state.back_off == Some(Setback::Broken) && state.places.is_empty() {
            let reason = if state.is_refusing { "shutting_down" } else { "pool_unavailable" };
            while let Some(waiting) = state.queue.pop() {
                self.context.account.add(Counter::AdmissionRefused, reason, 1);
                waiting.exchange.trace().inspect(|trace| trace.note_shed(reason));
                waiting.exchange.refuse(StatusCode::SERVICE_UNAVAILABLE);
            }
        }
        result
    }
}
