//! Decides whether a pool keeps its minimum of `workers` running while no request waits.
//!
//! The minimum is a preference. An instance that nobody has asked for must not take the room of one that a visitor is
//! waiting for, so the minimum is suspended when the server runs short, and resumed when there is room again.

use std::time::Duration;
use tokio::time::Instant;

/// A minimum that is suspended again soon after it was resumed does not fit: its own instances fill the server. It
/// then pauses for twice as long each time, so that they are not started and evicted without end.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A minimum that has been in force for this long does fit, and the pauses start over.
const STABLE_AFTER: Duration = Duration::from_secs(120);

/// Starts out suspended.
#[derive(Default)]
pub struct Minimum {
    in_force_since: Option<Instant>,
    next_pause: Duration,
}

impl Minimum {
    pub fn is_in_force(&self) -> bool {
        self.in_force_since.is_some()
    }

    pub fn resume(&mut self, now: Instant) {
        self.in_force_since = Some(now);
    }

    /// Returns the pause before it may be resumed, or `None` if it was already suspended.
    pub fn suspend(&mut self, now: Instant) -> Option<Duration> {
        let was_stable = now - self.in_force_since.take()? >= STABLE_AFTER;
        let pause = if was_stable { Duration::ZERO } else { self.next_pause };
        self.next_pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Some(pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_until_the_minimum_has_been_stable() {
        let now = Instant::now();
        let mut minimum = Minimum::default();
        let pauses = [1, 1, 1, 1, 120, 1].map(|seconds_in_force| {
            assert_eq!(minimum.suspend(now), None);
            minimum.resume(now);
            minimum.suspend(now + Duration::from_secs(seconds_in_force)).unwrap().as_secs()
        });
        assert_eq!(pauses, [0, 5, 10, 20, 0, 5]);
    }
}
