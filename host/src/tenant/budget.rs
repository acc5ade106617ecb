//! How long a request may wait for an instance.
//!
//! When clients give up sooner than that, PHP works for nobody. So the budget shrinks until they are refused first.

use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(100);
const LEAST_JUDGED: u32 = 8;
const STEPS_UP: u32 = 8;

pub struct Budget {
    ceiling: Duration,
    current: Duration,
    judged_at: Instant,
    /// Since then.
    started: u32,
    abandoned: u32,
}

impl Budget {
    pub fn new(ceiling: Duration, now: Instant) -> Self {
        Self { ceiling, current: ceiling, judged_at: now, started: 0, abandoned: 0 }
    }

    /// What it is now, and the most that it can be.
    pub fn lengths(&self) -> (Duration, Duration) {
        (self.current, self.ceiling)
    }

    /// Also for a request that would have started, had its client stayed.
    pub fn note_start(&mut self) {
        self.started = self.started.saturating_add(1);
    }

    /// A client has gone before PHP's answer began.
    pub fn note_abandoned(&mut self) {
        self.abandoned = self.abandoned.saturating_add(1);
    }

    /// For a request that arrives now. None is for ever.
    pub fn grant(&mut self, now: Instant, is_queue_empty: bool) -> Option<Duration> {
        let periods = now.saturating_duration_since(self.judged_at).as_millis() / PERIOD.as_millis();
        let is_wasteful = self.abandoned > 0 && self.abandoned.saturating_mul(4) >= self.started;
        if periods > 0 && (is_queue_empty || self.started >= LEAST_JUDGED) {
            if is_wasteful && !is_queue_empty {
                let floor = (self.ceiling / 64).max(Duration::from_millis(10));
                self.current = (self.current / 2).max(floor);
            } else if is_queue_empty {
                let steps = u32::try_from(periods).unwrap_or(u32::MAX) - u32::from(is_wasteful);
                self.current += self.ceiling / STEPS_UP * steps.min(STEPS_UP);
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
        property::check(
            (1..20_000u64, prop::collection::vec((8..30u32, 0..12u32, any::<bool>()), 40)),
            |(ceiling, periods)| {
                let (ceiling, mut now) = (Duration::from_millis(ceiling), Instant::now());
                let (mut budget, mut before) = (Budget::new(ceiling, now), ceiling);
                for (started, abandoned, is_queue_empty) in periods {
                    (0..started).for_each(|_| budget.note_start());
                    (0..abandoned).for_each(|_| budget.note_abandoned());
                    now += PERIOD;
                    let expected = match (abandoned * 4 >= started, is_queue_empty) {
                        (true, false) => (before / 2).max(ceiling / 64).max(Duration::from_millis(10)),
                        (false, true) => before + ceiling / 8,
                        _ => before,
                    };
                    before = expected.min(ceiling);
                    prop_assert_eq!(budget.grant(now, is_queue_empty), Some(before));
                }
                Ok(())
            },
        );
    }
}
