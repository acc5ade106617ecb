//! Decides, whenever an instance's guest is not running, which of its tasks runs next and whether to take a new one.
//!
//! Only one task of an instance runs at a time: the one that has the *turn*. Tasks whose wait is over get it first. A
//! new request is taken only when no task has or wants the turn, so a request never queues inside a busy instance while
//! another is idle.

use super::Failure;
use super::state::State;
use crate::capability::tasks::Work;
use crate::config::Mode;
use crate::limits::deadline::TaskLimits;
use crate::wit::process::ExitReason;
use crate::wit::{Guest, TaskId};
use futures_util::future::poll_fn;
use futures_util::stream::{FuturesUnordered, StreamExt};
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::time::{Interval, MissedTickBehavior, Sleep};
use wasmtime::component::Accessor;
use wasmtime::{AsContextMut, Result};

/// The source of an instance's work: requests, or async calls.
pub trait Intake: Send {
    type Work: Into<Work>;

    /// Offers the instance for one more piece of work. `None` means that there will be no more.
    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Self::Work>>;

    /// Withdraws the offer of `poll_next`, if one stands, because the instance is busy.
    fn withdraw(&mut self);

    /// Announces that the instance will take no more work, and may be replaced at once.
    fn leave(&mut self);
}

/// Wakes an instance when it has been idle for too long. The timer is rearmed only when it fires, not for each request.
pub struct IdleTimer {
    limit: Duration,
    since: Option<tokio::time::Instant>,
    timer: Pin<Box<Sleep>>,
}

impl IdleTimer {
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: None, timer: Box::pin(tokio::time::sleep(limit)) }
    }

    /// Marks the instance as idle, and returns since when it has been.
    pub fn since(&mut self, cx: &mut Context) -> tokio::time::Instant {
        let since = *self.since.get_or_insert_with(tokio::time::Instant::now);
        while self.timer.as_mut().poll(cx).is_ready() {
            let start = if since.elapsed() < self.limit { since } else { tokio::time::Instant::now() };
            self.timer.as_mut().reset(start + self.limit);
        }
        since
    }

    pub fn reset(&mut self) {
        self.since = None;
    }
}

/// Enforces limits on a guest that has suspended all its threads. The tick reaches only a guest that runs, and
/// a timeout only one that waits in an import.
#[derive(Default)]
struct Watchdog(Option<Interval>);

impl Watchdog {
    const PERIOD: Duration = Duration::from_millis(500);

    /// The timer is created on first use, since setting one wakes the HTTP threads.
    fn interval(&mut self) -> &mut Interval {
        self.0.get_or_insert_with(|| {
            let mut interval = tokio::time::interval_at(tokio::time::Instant::now() + Self::PERIOD, Self::PERIOD);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            interval
        })
    }

    fn check(&mut self, store: &Accessor<State>, cx: &mut Context) -> Result<()> {
        while self.interval().poll_tick(cx).is_ready() {
            store.with(|mut access| {
                let state = access.get();
                // What a guest has touched just before a long wait has not been charged at a tick.
                state.memory.check().map_err(Failure::OutOfMemory)?;
                let held_up = if state.tasks.is_turn_free() { Duration::ZERO } else { Self::PERIOD / 2 };
                state.enforce_deadlines(Instant::now(), held_up)
            })?;
        }
        Ok(())
    }
}

fn begin(store: &Accessor<State>, work: Work, limits: TaskLimits) -> TaskId {
    store.with(|mut access| {
        let tasks = &mut access.get().tasks;
        let id = tasks.begin(work, limits);
        let threads = tasks.thread_limit();
        access.as_context_mut().set_max_component_handles(threads);
        id
    })
}

/// Runs a call as a task that shares the instance with no other.
pub async fn run_alone<R>(
    store: &Accessor<State>,
    limits: TaskLimits,
    call: impl Future<Output = Result<R>>,
) -> Result<R> {
    let id = begin(store, Work::default(), limits);
    let mut call = pin!(call);
    let mut watchdog = Watchdog::default();
    let result = poll_fn(|cx| {
        watchdog.check(store, cx)?;
        call.as_mut().poll(cx)
    });
    let result = result.await?;
    store.with(|mut access| access.get().end_task(id))?;
    Ok(result)
}

/// Serves requests, up to `capacity` at once, until there are no more to take and the last has ended.
pub async fn serve(store: &Accessor<State>, guest: &Guest, intake: &mut impl Intake, capacity: usize) -> Result<()> {
    let limits = store.with(|mut access| TaskLimits::of_request(&access.get().context.config.limits));
    let handle = |id| async move { guest.call_handle(store, id).await.map(|()| id) };
    let mut requests = FuturesUnordered::new();
    let mut watchdog = Watchdog::default();
    let mut is_leaving = false;
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(ended)) = requests.poll_next_unpin(cx) {
                let id = ended?;
                let is_idle = requests.is_empty();
                store.with(|mut access| end(access.get(), id, is_idle))?;
            }
            if !requests.is_empty() {
                watchdog.check(store, cx)?;
            }
            let (is_turn_free, wants_replacing) = store.with(|mut access| {
                let state = access.get();
                (state.tasks.pass_turn(cx), state.process.exit_reason.is_some())
            });
            if is_leaving || wants_replacing {
                intake.leave();
                return if requests.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending };
            }
            if !is_turn_free || requests.len() >= capacity {
                intake.withdraw();
                return Poll::Pending;
            }
            match std::task::ready!(intake.poll_next(cx, requests.is_empty())) {
                Some(work) => requests.push(handle(begin(store, work.into(), limits))),
                None => is_leaving = true,
            }
        }
    })
    .await
}

/// Ends a task, readies the instance for the next, and decides whether the instance must be replaced.
fn end(state: &mut State, id: TaskId, is_idle: bool) -> Result<()> {
    state.end_task(id)?;
    let mode = state.mode();
    if mode == Mode::Snapshot && state.recording.is_none() && !state.tasks.has_fibers() {
        state.rewind()?;
    }
    // A fatal error can keep PHP from releasing its shared objects and pool slots.
    if mode == Mode::Classic {
        state.handles.clear();
    }
    if is_idle {
        state.memory.settle();
    }
    if state.memory.exhausted().is_some() {
        state.process.exit_reason.get_or_insert(ExitReason::MaxMemory);
    }
    // After a fatal error PHP does not unwind its suspended Fibers, so their stacks would leak.
    if mode != Mode::Worker && state.tasks.has_fibers() {
        state.process.exit_reason.get_or_insert(ExitReason::Error);
    }
    Ok(())
}
