//! A tenant's calls that wait for an async worker, and what each worker is doing.
//!
//! Workers pull calls, as the instances that serve requests do. A worker is started when a call finds none free.

use super::call::{Call, Outcome};
use crate::config::{self, Limit};
use crate::limits::quota::Quota;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// After a worker has failed to start, no other is started for this long, as long as one is running.
const BACK_OFF: Duration = Duration::from_millis(500);

pub struct Queue {
    state: Mutex<State>,
    pub last_id: AtomicU64,
    pub in_flight: Arc<Quota>,
    max_workers: usize,
}

#[derive(Default)]
struct State {
    waiting: BTreeMap<u64, Call>,
    workers: BTreeMap<u32, Worker>,
    failed_at: Option<Instant>,
    is_closed: bool,
}

enum Worker {
    /// The worker is starting or has been woken, and is about to take a call.
    Waking,
    Free {
        waker: Waker,
        is_idle: bool,
    },
    /// The worker has been woken to retire. It stays if a call has arrived by then.
    Evicted,
    Busy,
}

/// Starts the worker that has this index.
pub trait Start: FnMut(u32) {}
impl<F: FnMut(u32)> Start for F {}

impl Queue {
    pub fn new(pool: &config::Pool) -> Self {
        Self {
            state: Mutex::default(),
            last_id: AtomicU64::new(0),
            in_flight: Quota::new(Limit::AsyncMaxFibers, Some(pool.async_in_flight())).into(),
            max_workers: pool.async_workers as usize,
        }
    }

    pub fn in_flight(&self) -> u64 {
        self.in_flight.used()
    }

    /// Queues a call. Returns it instead if `capacity` calls are waiting already, or if it has been cancelled.
    pub fn push(&self, call: Call, capacity: usize, start: impl Start) -> Result<(), Box<Call>> {
        self.change(start, |state| {
            if state.waiting.len() >= capacity || call.cancellation().is_none_or(|token| token.is_cancelled()) {
                return Err(call.into());
            }
            state.waiting.insert(call.id, call);
            Ok(())
        })
    }

    pub fn withdraw(&self, id: u64) {
        self.state.lock().waiting.remove(&id);
    }

    /// The next call for a worker, or `None` if the worker is to retire.
    pub fn take(
        &self,
        index: u32,
        waker: &Waker,
        is_idle: bool,
        is_idle_timeout: bool,
        start: impl Start,
    ) -> Poll<Option<Call>> {
        self.change(start, |state| {
            let is_evicted = matches!(state.workers.insert(index, Worker::Busy), Some(Worker::Evicted));
            if let Some((_, call)) = state.waiting.pop_first() {
                Poll::Ready(Some(call))
            } else if is_idle && (is_idle_timeout || is_evicted || state.is_closed) {
                state.workers.remove(&index);
                Poll::Ready(None)
            } else {
                state.workers.insert(index, Worker::Free { waker: waker.clone(), is_idle });
                Poll::Pending
            }
        })
    }

    pub fn note_busy(&self, index: u32, start: impl Start) {
        self.change(start, |state| state.workers.insert(index, Worker::Busy));
    }

    pub fn note_gone(&self, index: u32, start: impl Start) {
        self.change(start, |state| state.workers.remove(&index));
    }

    /// Forgets a worker that could not start. If there is no other worker, all waiting calls fail.
    pub fn note_failed_start(&self, index: u32, why: &str) {
        let state = &mut *self.state.lock();
        state.workers.remove(&index);
        state.failed_at = Some(Instant::now());
        if state.workers.is_empty() {
            for mut call in std::mem::take(&mut state.waiting).into_values() {
                call.settle(Outcome::Lost(format!("no async worker could start: {why}")));
            }
        }
    }

    /// Retires the idle workers now, and the busy ones as soon as they are idle.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.evict_idle_workers();
    }

    /// Retires the workers that are idle now. A later call starts another.
    pub fn evict_idle_workers(&self) {
        for worker in self.state.lock().workers.values_mut() {
            if let Worker::Free { waker, is_idle: true } = worker {
                waker.wake_by_ref();
                *worker = Worker::Evicted;
            }
        }
    }

    /// Applies a change, and then wakes or starts a worker for each call that has none on its way.
    fn change<R>(&self, mut start: impl Start, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);
        let waking = state.workers.values().filter(|worker| matches!(worker, Worker::Waking)).count();
        for _ in waking..state.waiting.len() {
            let is_backing_off = !state.workers.is_empty() && state.failed_at.is_some_and(|at| at.elapsed() < BACK_OFF);
            let free = state.workers.iter().filter_map(|(index, worker)| match worker {
                Worker::Free { waker, is_idle } => Some((*index, waker, *is_idle)),
                _ => None,
            });
            // An idle worker is preferred: a call that computes would hold up the calls that are waiting in a busy one.
            let index = match free.min_by_key(|(.., is_idle)| !is_idle) {
                Some((index, waker, _)) => {
                    waker.wake_by_ref();
                    index
                }
                None if is_backing_off || state.workers.len() >= self.max_workers => break,
                None => {
                    let index = (0..).find(|index| !state.workers.contains_key(index)).unwrap_or_default();
                    start(index);
                    index
                }
            };
            state.workers.insert(index, Worker::Waking);
        }
        result
    }
}
