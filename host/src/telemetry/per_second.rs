//! A fixed-window counter, for limits on events per second.

use parking_lot::Mutex;
use std::time::{Duration, Instant};

/// When the current second began, and how many events it has had.
pub struct PerSecond(Mutex<(Instant, u64)>);

impl Default for PerSecond {
    fn default() -> Self {
        Self(Mutex::new((Instant::now(), 0)))
    }
}

impl PerSecond {
    /// Counts an event, and returns the number of events so far in this second.
    pub fn count(&self) -> u64 {
        let (begun, events) = &mut *self.0.lock();
        if begun.elapsed() >= Duration::from_secs(1) {
            *begun = Instant::now();
            *events = 0;
        }
        *events += 1;
        *events
    }
}
