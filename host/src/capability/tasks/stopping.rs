//! Cancels tasks while the server shuts down: first the event streams, which never end by themselves, and then all.

use super::Tasks;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// How far the shutdown has got. Each instance reads it whenever it checks its deadlines.
#[derive(Default)]
pub struct Stopping {
    has_begun: AtomicBool,
    ends_event_streams: AtomicBool,
    ends_all: AtomicBool,
}

impl Stopping {
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    /// Whether the server has stopped accepting, and so starts no more daemons.
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn end_event_streams(&self) {
        self.ends_event_streams.store(true, Relaxed);
    }

    pub fn ends_event_streams(&self) -> bool {
        self.ends_event_streams.load(Relaxed)
    }

    pub fn end_all(&self) {
        self.end_event_streams();
        self.ends_all.store(true, Relaxed);
    }
}

impl Tasks {
    pub fn cancel_for_shutdown(&mut self, stopping: &Stopping, now: Instant) {
        if !stopping.ends_event_streams.load(Relaxed) {
            return;
        }
        for task in self.all.values_mut() {
            let is_endless = task.exchange.as_ref().is_some_and(|exchange| exchange.response.is_event_stream());
            if (is_endless || stopping.ends_all.load(Relaxed)) && task.deadline.cancel(now) {
                task.end_wait();
            }
        }
    }
}
