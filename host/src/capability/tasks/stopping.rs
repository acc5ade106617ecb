//! What a server that is stopping no longer waits for.

use super::Tasks;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// An instance looks at it whenever its tasks are judged.
#[derive(Default)]
pub struct Stopping {
    ends_event_streams: AtomicBool,
    ends_all: AtomicBool,
}

impl Stopping {
    pub fn end_event_streams(&self) {
        self.ends_event_streams.store(true, Relaxed);
    }

    pub fn end_all(&self) {
        self.end_event_streams();
        self.ends_all.store(true, Relaxed);
    }
}

impl Tasks {
    pub fn heed(&mut self, stopping: &Stopping, now: Instant) {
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
