//! Counts events within one second at a time.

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
    /// Counts one more, and gives the number so far in this second.
    pub fn count(&self) -> u64 {
        let (begun, events) = &mut *self.0.lock();
        if begun.elapsed() >= Duration::from_secs(1) {
            (*begun, *events) = (Instant::now(), 0);
        }
        *events += 1;
        *events
    }
}
