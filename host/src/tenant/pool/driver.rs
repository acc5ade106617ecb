//! Holds a tenant's queue and its pool's state under one lock, and carries out what the two decide: it wakes and
//! spawns instances, sets timers, and answers the requests that are refused.

use super::registry::Registry;
use super::stall::{self, StallDetector, StallEvent};
use super::state::{Action, Conditions, PoolState, StartFailure, Unavailable, WhenIdle};
use crate::config::Mode;
use crate::context::TenantContext;
use crate::exchange::Exchange;
use crate::telemetry::traces::Trace;
use crate::telemetry::{Counter, Latency, in_request};
use crate::tenant::admission::{
    AdmissionQueue, Dequeued, Expired, OVERLOADED, QueueStats, ShedLog, ShedReason, Ticket,
};
use crate::tenant::generation::Generation;
use crate::tenant::images::Images;
use futures_util::future::BoxFuture;
use hyper::StatusCode;
use parking_lot::Mutex;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// How often a pool whose turn it is to start its minimum checks whether the server has room.
const ROOM_POLL_PERIOD: Duration = Duration::from_millis(500);

/// The turn lasts until the instances have started, so that the next pool sees what they use, but at most this long.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const START_POLL_PERIOD: Duration = Duration::from_millis(2);

pub type PoolRegistry = Registry<Pool>;

/// Makes the task of the instance in the slot at an index. The task must end by calling [`Pool::on_exit`].
type InstanceTask = fn(Arc<Pool>, u32) -> BoxFuture<'static, ()>;

pub struct Pool {
    pub(super) context: Arc<TenantContext>,
    pub(super) images: Arc<Images>,
    pub(super) generation: Arc<Generation>,
    pub(super) registry: Arc<PoolRegistry>,
    instance_task: InstanceTask,
    shed_log: ShedLog,
    inner: Mutex<Inner>,
}

struct Inner {
    queue: AdmissionQueue<Exchange>,
    state: PoolState<Waker>,
    stall: StallDetector,
}

/// A request that has joined the queue. Dropping this before it is answered means that its client has disconnected.
pub struct QueuedRequest<'a> {
    pool: &'a Arc<Pool>,
    ticket: Ticket,
    is_answered: bool,
}

impl QueuedRequest<'_> {
    pub fn deadline(&self) -> Option<Instant> {
        self.ticket.deadline
    }

    /// Refuses the request, unless an instance has already taken it.
    pub fn expire(&self) {
        let mut inner = self.pool.inner.lock();
        if let Some(expired) = inner.queue.expire(self.ticket, Instant::now()) {
            self.pool.refuse_expired(expired);
        }
    }

    pub fn mark_answered(&mut self) {
        self.is_answered = true;
    }
}

impl Drop for QueuedRequest<'_> {
    fn drop(&mut self) {
        if !self.is_answered && self.pool.inner.lock().queue.abandon(self.ticket).is_none() {
            self.pool.context.account.count(Counter::Abandoned);
        }
    }
}

/// What the tenant asks of its pool.
impl Pool {
    pub(super) fn start(
        generation: Arc<Generation>,
        images: Arc<Images>,
        registry: Arc<PoolRegistry>,
        instance_task: InstanceTask,
    ) -> Arc<Self> {
        let context = generation.context.clone();
        let config = &context.config;
        let workers = config.pool.workers;
        let has_minimum = config.is_served() && workers.min > 0;
        let inner = Mutex::new(Inner {
            queue: AdmissionQueue::new(&config.web, Instant::now()),
            state: PoolState::new(workers.min..=workers.max, config.pool.php_workers_idle_seconds),
            stall: StallDetector::default(),
        });
        let shed_log = ShedLog::default();
        let pool = Arc::new(Self { context, images, generation, registry, instance_task, shed_log, inner });
        let weak = Arc::downgrade(&pool);
        pool.images.set_renewal_listener(move || {
            if let Some(pool) = weak.upgrade() {
                pool.wake_ready_instances();
            }
        });
        if has_minimum {
            pool.resume_minimum_after(Duration::ZERO);
        }
        pool
    }

    pub fn enqueue(self: &Arc<Self>, exchange: Exchange, body_bytes: u64) -> Result<QueuedRequest<'_>, StatusCode> {
        let now = Instant::now();
        let trace = exchange.trace();
        self.update(|inner| match inner.queue.enqueue(exchange, body_bytes, now) {
            Ok(ticket) => Ok(QueuedRequest { pool: self, ticket, is_answered: false }),
            Err(reason) => {
                self.record_shed(reason, trace);
                Err(OVERLOADED)
            }
        })
    }

    pub fn close(self: &Arc<Self>) {
        self.update_state(PoolState::close);
    }

    pub fn refuse_all(self: &Arc<Self>) {
        self.update_state(PoolState::refuse_all);
    }

    pub fn is_broken(&self) -> bool {
        self.inner.lock().state.is_broken()
    }

    pub fn is_stalled(&self) -> bool {
        self.inner.lock().stall.is_stalled()
    }

    pub fn workers(&self) -> usize {
        self.inner.lock().state.workers()
    }

    pub fn queue_stats(&self) -> QueueStats {
        self.inner.lock().queue.stats()
    }
}

/// What an instance tells its pool.
impl Pool {
    /// The next request for the instance at `index`, or `None` if it is to retire.
    pub(super) fn poll_request(
        self: &Arc<Self>,
        index: u32,
        waker: &Waker,
        idle_since: Option<Instant>,
    ) -> Poll<Option<Exchange>> {
        self.update(|Inner { queue, state, .. }| {
            let now = Instant::now();
            if !state.is_replaced(index)
                && let Some(exchange) = self.dequeue(queue, now)
            {
                state.on_busy(index);
                return Poll::Ready(Some(exchange));
            }
            match state.on_no_request(index, waker, idle_since, now) {
                WhenIdle::Wait => {
                    // When room ran short, there may have been no idle instance to evict.
                    let quotas = &self.registry.resources.quotas;
                    if idle_since.is_some() && (quotas.is_mostly_used() || self.context.quotas.memory.is_mostly_used())
                    {
                        quotas.pressure.notify_one();
                    }
                    Poll::Pending
                }
                WhenIdle::Retire { minimum_pause } => {
                    if let Some(pause) = minimum_pause {
                        self.resume_minimum_after(pause);
                    }
                    Poll::Ready(None)
                }
            }
        })
    }

    pub(super) fn on_started(&self) {
        self.inner.lock().state.on_started();
    }

    /// Returns how long the pool waits before it starts another instance.
    pub(super) fn on_failed_start(self: &Arc<Self>, index: u32, failure: StartFailure) -> Duration {
        self.update(|Inner { queue, state, .. }| {
            let recovery = state.on_failed_start(index, failure, queue.len(), Instant::now());
            if let Some(pause) = recovery.minimum_pause {
                self.resume_minimum_after(pause);
            }
            if recovery.is_starved {
                self.registry.report_starvation();
            }
            if recovery.begins_back_off {
                let pool = self.clone();
                tokio::spawn(async move {
                    sleep(recovery.retry_in).await;
                    pool.update_state(PoolState::end_back_off);
                });
            }
            recovery.retry_in
        })
    }

    /// After the last instance, frees what only instances need.
    pub(super) fn on_exit(self: &Arc<Self>) {
        self.update(|inner| {
            if inner.state.on_exit() {
                self.registry.remove(self);
                self.images.forget_compiled_scripts();
                if self.context.quotas.descriptors.is_server_tight() {
                    self.generation.folders.close_if_unused();
                }
                inner.stall = StallDetector::default();
            }
        });
    }

    /// Applies an event that needs no answer.
    pub(super) fn update_state(self: &Arc<Self>, event: impl FnOnce(&mut PoolState<Waker>)) {
        self.update(|inner| event(&mut inner.state));
    }
}

impl PoolRegistry {
    /// Whether any pool is starting an instance, or has its turn to start its minimum.
    pub fn is_any_starting(&self) -> bool {
        self.is_turn_taken() || self.active().iter().any(|pool| pool.inner.lock().state.is_starting())
    }
}

/// What the tasks that watch over all pools ask of each.
impl Pool {
    /// See [`PoolState::evictable`].
    pub(super) fn evictable(&self, keep: usize) -> Vec<(Instant, u32)> {
        self.inner.lock().state.evictable(keep)
    }

    /// Retires the instance at `index`, if it is still idle.
    pub(super) fn evict(&self, index: u32) {
        if let Some(waker) = self.inner.lock().state.evict(index) {
            waker.wake();
        }
    }

    /// Only worker mode is checked: in the other modes an instance takes a request as soon as it has started.
    pub(super) fn check_for_stall(&self) {
        if self.context.config.site.mode != Mode::Worker {
            return;
        }
        let (event, queue, workers_idle) = {
            let Inner { queue, state, stall } = &mut *self.inner.lock();
            // A request that has timed out counts as waiting for another minute, or a short budget would hide a stall.
            let has_timed_out = queue.last_timeout().is_some_and(|at| at.elapsed().as_secs() < stall::MINUTE.into());
            let has_work = queue.len() > 0 || has_timed_out;
            let workers_idle = state.available_workers();
            (stall.check(queue.starts(), has_work && workers_idle > 0), queue.stats(), workers_idle)
        };
        let tenant = self.context.log.name();
        match event {
            Some(StallEvent::Stuck) => tracing::warn!(
                tenant,
                event = "pool_stalled",
                queue_depth = queue.depth,
                queue_capacity = queue.capacity,
                admission_slots_available = queue.free_slots(),
                workers_idle,
                "PHP requests are waiting while the pool has idle workers"
            ),
            Some(StallEvent::Recovered) => {
                tracing::info!(tenant, event = "pool_recovered", "PHP pool is reaching workers again");
            }
            None => {}
        }
    }
}

/// Carrying out decisions.
impl Pool {
    /// Applies a change and, under the same lock, finds an instance for each queued request or refuses it.
    fn update<R>(self: &Arc<Self>, change: impl FnOnce(&mut Inner) -> R) -> R {
        let inner = &mut *self.inner.lock();
        let result = change(inner);
        let conditions = Conditions {
            queued_requests: inner.queue.len(),
            is_memory_low: self.context.quotas.memory.is_mostly_used(),
            is_halted: self.generation.halted.is_cancelled(),
        };
        while let Some(action) = inner.state.next_action(conditions) {
            match action {
                Action::Wake(waker) => waker.wake(),
                Action::Start { index, is_cold } => {
                    self.context.account.add(Counter::ColdStarts, "", is_cold.into());
                    self.registry.insert(self);
                    self.generation.spawn((self.instance_task)(self.clone(), index));
                }
            }
        }
        if let Some(unavailable) = inner.state.unavailability(conditions) {
            self.refuse_queued(&mut inner.queue, unavailable);
        }
        result
    }

    /// Takes the oldest request that is still within its deadline, and refuses those before it.
    fn dequeue(self: &Arc<Self>, queue: &mut AdmissionQueue<Exchange>, now: Instant) -> Option<Exchange> {
        loop {
            match queue.dequeue(now)? {
                Dequeued::Start { request, waited } => {
                    self.context.account.observe(Latency::QueueWait, waited);
                    return Some(request);
                }
                Dequeued::Refuse(expired) => self.refuse_expired(expired),
            }
        }
    }

    fn refuse_expired(self: &Arc<Self>, Expired { request, is_wait_wasted }: Expired<Exchange>) {
        self.context.account.add(Counter::WaitWasted, "", is_wait_wasted.into());
        in_request(&request.id, || self.record_shed(ShedReason::WaitTimeout, request.trace()));
        request.refuse(OVERLOADED);
    }

    fn refuse_queued(&self, queue: &mut AdmissionQueue<Exchange>, unavailable: Unavailable) {
        let reason = match unavailable {
            Unavailable::ShuttingDown => "shutting_down",
            Unavailable::CannotStart => "pool_unavailable",
        };
        while let Some(exchange) = queue.discard() {
            self.context.account.add(Counter::AdmissionRefused, reason, 1);
            if let Some(trace) = exchange.trace() {
                trace.set_shed_reason(reason);
            }
            exchange.refuse(StatusCode::SERVICE_UNAVAILABLE);
        }
    }

    fn record_shed(self: &Arc<Self>, reason: ShedReason, trace: Option<Arc<Trace>>) {
        if let Some(episode) = self.shed_log.record(&self.context, reason, trace) {
            // An episode can outlast its tenant, and must not keep it alive.
            let pool = Arc::downgrade(self);
            tokio::spawn(episode.report(move || pool.upgrade().map(|pool| pool.queue_stats()).unwrap_or_default()));
        }
    }

    /// Has each instance that waits for a request check whether a newer image has made it outdated.
    fn wake_ready_instances(&self) {
        for waker in self.inner.lock().state.ready_wakers() {
            waker.wake_by_ref();
        }
    }

    /// Puts the minimum of `workers` in force once `pause` is over, the pool has its turn, and the server has room.
    fn resume_minimum_after(self: &Arc<Self>, pause: Duration) {
        let pool = self.clone();
        tokio::spawn(self.generation.closed.clone().run_until_cancelled_owned(async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let _turn = pool.registry.minimum_starts.acquire().await;
            while pool.registry.resources.quotas.is_mostly_used() {
                sleep(ROOM_POLL_PERIOD).await;
            }
            pool.update_state(|state| state.resume_minimum(Instant::now()));
            let started = async {
                while pool.inner.lock().state.is_starting() {
                    sleep(START_POLL_PERIOD).await;
                }
            };
            let _ = timeout(LONGEST_TURN, started).await;
        }));
    }
}
