//! The wait budget: how long a request may wait for an instance.
//!
//! When clients disconnect sooner than that, PHP computes responses that nobody reads. So the budget halves while
//! that happens under load, until requests are refused before their clients give up. It grows back once the queue
//! is empty.

use std::time::Duration;
use tokio::time::Instant;

/// The budget is adjusted at most this often.
const PERIOD: Duration = Duration::from_millis(100);

/// Under load, an adjustment needs at least this many requests to go by.
const MIN_SAMPLES: u32 = 8;

/// The budget never shrinks below this, nor below a 64th of its ceiling.
const MIN_BUDGET: Duration = Duration::from_millis(10);

/// The budget grows back to its ceiling in this many steps, one for each period.
const RECOVERY_STEPS: u32 = 8;

pub struct WaitBudget {
    /// `queue_wait_timeout_ms`. Zero means that requests have no deadline.
    ceiling: Duration,
    current: Duration,
    adjusted_at: Instant,
    /// Requests that have started since the last adjustment.
    started: u32,
    /// Requests whose clients have disconnected since the last adjustment.
    abandoned: u32,
}

impl WaitBudget {
    pub fn new(ceiling: Duration, now: Instant) -> Self {
        Self { ceiling, current: ceiling, adjusted_at: now, started: 0, abandoned: 0 }
    }

    pub fn current(&self) -> Duration {
        self.current
    }

    pub fn ceiling(&self) -> Duration {
        self.ceiling
    }

    /// Counts a request that has started, or that would have if its client had stayed.
    pub fn record_start(&mut self) {
        self.started = self.started.saturating_add(1);
    }

    /// Counts a client that has disconnected before its response began.
    pub fn record_abandoned(&mut self) {
        self.abandoned = self.abandoned.saturating_add(1);
    }

    /// The budget for a request that arrives now, or `None` if it may wait for ever.
    pub fn grant(&mut self, now: Instant, is_queue_empty: bool) -> Option<Duration> {
        let periods = now.saturating_duration_since(self.adjusted_at).as_millis() / PERIOD.as_millis();
        let is_wasteful = self.abandoned > 0 && self.abandoned.saturating_mul(4) >= self.started;
        if periods > 0 && (is_queue_empty || self.started >= MIN_SAMPLES) {
            if is_queue_empty {
                let steps = u32::try_from(periods).unwrap_or(u32::MAX) - u32::from(is_wasteful);
                self.current += self.ceiling / RECOVERY_STEPS * steps.min(RECOVERY_STEPS);
            } else if is_wasteful {
                self.current = (self.current / 2).max(self.ceiling / 64).max(MIN_BUDGET);
            }
            *self = Self { current: self.current.min(self.ceiling), ..Self::new(self.ceiling, now) };
        }
        Some(self.current).filter(|budget| !budget.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn it_halves_only_on_waste_under_load_and_grows_only_when_the_queue_is_empty() {
        let periods = prop::collection::vec((8..30u32, 0..12u32, any::<bool>()), 40);
        property::check((1..20_000u64, periods), |(ceiling, periods)| {
            let ceiling = Duration::from_millis(ceiling);
            let mut now = Instant::now();
            let mut budget = WaitBudget::new(ceiling, now);
            for (started, abandoned, is_queue_empty) in periods {
                for _ in 0..started {
                    budget.record_start();
                }
                for _ in 0..abandoned {
                    budget.record_abandoned();
                }
                now += PERIOD;
                let before = budget.current();
                let expected = match (abandoned * 4 >= started, is_queue_empty) {
                    (true, false) => (before / 2).max(ceiling / 64).max(Duration::from_millis(10)),
                    (false, true) => before + ceiling / 8,
                    _ => before,
                };
                prop_assert_eq!(budget.grant(now, is_queue_empty), Some(expected.min(ceiling)));
            }
            Ok(())
        });
    }
}
