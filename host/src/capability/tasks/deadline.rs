//! A task's time limit, as a ladder: ask PHP to stop, allow a grace for shutdown functions, and only then end it.

use std::time::{Duration, Instant};

/// How long each stage of shutting down may take. It is PHP's default `hard_timeout`.
const GRACE: Duration = Duration::from_secs(2);

/// Shutdown functions, destructors and the session's handler may each need to be interrupted.
const GRACES: u8 = 3;

/// How long an overdue task may run without noticing, as it does in a long built-in function. Time for which it is
/// queued does not count, so a busy machine ends no instance.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub at: Instant,
    pub length: Duration,
    /// The setting to raise.
    pub setting: &'static str,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Continue,
    Interrupt,
    Kill,
}

enum Stage {
    Running { own: Option<Limit> },
    Grace { passed: Limit, until: Instant, left: u8 },
}

pub struct Deadline {
    started: Instant,
    tenants: Option<Limit>,
    stage: Stage,
    run_while_overdue: Duration,
}

impl Deadline {
    pub fn new(started: Instant, request_time: Option<Duration>) -> Self {
        let mut deadline =
            Self { started, tenants: None, stage: Stage::Running { own: None }, run_while_overdue: Duration::ZERO };
        deadline.set_tenants("limits.request_time", request_time);
        deadline
    }

    pub fn set_tenants(&mut self, setting: &'static str, length: Option<Duration>) {
        self.tenants = length.map(|length| Limit { at: self.started + length, length, setting });
    }

    /// Restarts PHP's own limit, which may end the task sooner than the tenant's but never later.
    pub fn set_own(&mut self, now: Instant, length: Option<Duration>) {
        if let Stage::Running { own } = &mut self.stage {
            *own = length.map(|length| Limit { at: now + length, length, setting: "max_execution_time" });
        }
    }

    /// The limit that comes next.
    pub fn next(&self) -> Option<Limit> {
        match self.stage {
            Stage::Running { own } => self.tenants.into_iter().chain(own).min_by_key(|limit| limit.at),
            Stage::Grace { passed, until, .. } => Some(Limit { at: until, ..passed }),
        }
    }

    pub fn overdue(&self, now: Instant) -> Option<Limit> {
        self.next().filter(|limit| limit.at <= now)
    }

    /// Judges a task that has just run for `ran`.
    pub fn judge(&mut self, now: Instant, ran: Duration) -> Verdict {
        if self.overdue(now).is_none() {
            return Verdict::Continue;
        }
        self.run_while_overdue += ran;
        if self.run_while_overdue > PATIENCE { Verdict::Kill } else { Verdict::Interrupt }
    }

    /// Tells the task which limit it has passed, and starts a grace if one is left.
    pub fn acknowledge(&mut self, now: Instant) -> Option<Limit> {
        let passed = self.overdue(now)?;
        let left = if let Stage::Grace { left, .. } = self.stage { left } else { GRACES };
        if let Some(left) = left.checked_sub(1) {
            self.stage = Stage::Grace { passed, until: now + GRACE, left };
            self.run_while_overdue = Duration::ZERO;
        }
        Some(passed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn nothing_that_a_running_guest_does_puts_off_its_end() {
        const STEP: Duration = Duration::from_millis(100);
        const REQUEST_TIME: Duration = Duration::from_secs(3);
        property::check(prop::collection::vec((any::<bool>(), prop::option::of(0..100u64)), 200), |moves| {
            let start = Instant::now();
            let mut deadline = Deadline::new(start, Some(REQUEST_TIME));
            let mut now = start;
            for (acknowledges, own_limit) in moves {
                now += STEP;
                if deadline.judge(now, STEP) == Verdict::Kill {
                    break;
                }
                let is_in_grace = matches!(deadline.stage, Stage::Grace { .. });
                prop_assert!(now - start < REQUEST_TIME || is_in_grace || deadline.overdue(now).is_some());
                if acknowledges {
                    deadline.acknowledge(now);
                }
                deadline.set_own(now, own_limit.map(Duration::from_secs));
            }
            prop_assert!(now - start <= REQUEST_TIME + (GRACE + PATIENCE) * GRACES.into() + PATIENCE + STEP);
            Ok(())
        });
    }
}
