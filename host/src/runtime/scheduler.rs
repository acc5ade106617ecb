//! Decides, whenever an instance's guest is not running, which of its tasks runs next and whether to take a new one.
//!
//! Tasks whose wait is over come first. A new request is taken only when the turn is free and nobody wants it, so a
//! request never queues inside a busy instance while another is idle.

use super::state::State;
use crate::capability::tasks::Work;
use crate::config::Mode;
use crate::limits::deadline::Allowance;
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

/// Where an instance gets its requests, or its async tasks.
pub trait Intake: Send {
    type Work: Into<Work>;

    /// Offers the instance for one more. `None` says that there will be no more.
    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Self::Work>>;

    /// Takes back the offer, if one stands.
    fn withdraw(&mut self);

    /// Says that the instance will take no more, and may be replaced at once.
    fn leave(&mut self);
}

/// Sees that an instance is woken when it has idled too long. It is set again only when it rings, not for each request.
pub struct IdleTimer {
    limit: Duration,
    since: Option<tokio::time::Instant>,
    timer: Pin<Box<Sleep>>,
}

impl IdleTimer {
    pub fn new(limit: Duration) -> Self {
        Self { limit, since: None, timer: Box::pin(tokio::time::sleep(limit)) }
    }

    /// Since when the instance has idled, which it does now.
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

/// Ticks judge a guest that runs, and its waits end by themselves. This catches one that does neither, having
/// suspended all its threads.
#[derive(Default)]
struct Watchdog(Option<Interval>);

impl Watchdog {
    const PERIOD: Duration = Duration::from_millis(500);

    /// A timer that is set wakes the HTTP threads, so it is not set before it is needed.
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
                let held_up = if state.tasks.is_turn_free() { Duration::ZERO } else { Self::PERIOD / 2 };
                state.enforce_deadlines(Instant::now(), held_up)
            })?;
        }
        Ok(())
    }
}

fn begin(store: &Accessor<State>, work: Work, allowance: Allowance) -> TaskId {
    store.with(|mut access| {
        let tasks = &mut access.get().tasks;
        let (id, threads) = (tasks.begin(work, allowance), tasks.thread_limit());
        access.as_context_mut().set_max_component_handles(threads);
        id
    })
}

/// Runs a call as a task that shares the instance with no other.
pub async fn run_alone<R>(
    store: &Accessor<State>,
    allowance: Allowance,
    call: impl Future<Output = Result<R>>,
) -> Result<R> {
    let id = begin(store, Work::default(), allowance);
    let (mut call, mut watchdog) = (pin!(call), Watchdog::default());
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
    let allowance = store.with(|mut access| Allowance::of_request(&access.get().context.config.limits));
    let handle = |id| async move { guest.call_handle(store, id).await.map(|()| id) };
    let (mut requests, mut watchdog, mut is_leaving) = (FuturesUnordered::new(), Watchdog::default(), false);
    poll_fn(|cx| {
        loop {
            while let Poll::Ready(Some(ended)) = requests.poll_next_unpin(cx) {
                let (id, is_idle) = (ended?, requests.is_empty());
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
                Some(work) => requests.push(handle(begin(store, work.into(), allowance))),
                None => is_leaving = true,
            }
        }
    })
    .await
}

fn end(state: &mut State, id: TaskId, is_idle: bool) -> Result<()> {
    state.end_task(id)?;
    let mode = state.mode();
    if mode == Mode::Snapshot && state.recording.is_none() && !state.tasks.has_fibers() {
        state.rewind()?;
    }
    // A fatal error can keep PHP from giving back a reference or a slot.
    if mode == Mode::Classic {
        state.holdings.clear();
    }
    if is_idle {
        state.memory.settle();
    }
    if state.memory.exhausted().is_some() {
        state.process.exit_reason.get_or_insert(ExitReason::MaxMemory);
    }
    // After a fatal error PHP does not unwind its suspended Fibers, and their stacks would never come back.
    if mode != Mode::Worker && state.tasks.has_fibers() {
        state.process.exit_reason.get_or_insert(ExitReason::Error);
    }
    Ok(())
}
