//! A task's time limit, as a ladder: ask PHP to stop, allow a grace for shutdown functions, and only then end it.

use crate::config::Limits;
use std::time::{Duration, Instant};

/// How long each stage of shutting down may take. It is PHP's default `hard_timeout`.
const GRACE: Duration = Duration::from_secs(2);

/// Shutdown functions, destructors and the session's handler may each need to be interrupted.
const GRACES: u8 = 3;

/// How long an overdue task may run without noticing, as it does in a long built-in function. Time for which it is
/// queued does not count, so a busy machine ends no instance.
const PATIENCE: Duration = Duration::from_secs(1);

/// How long an async task may go on once it is cancelled, for its `finally` blocks.
pub const TIME_TO_UNWIND: Duration = Duration::from_secs(5);

/// What the log calls that limit, which no setting raises.
pub const CANCELLATION: &str = "cancellation";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    pub at: Instant,
    pub length: Duration,
    /// The setting to raise.
    pub setting: &'static str,
}

const SHUTDOWN: &str = "drain_timeout_seconds";

impl Limit {
    pub fn is_shutdown(&self) -> bool {
        self.setting == SHUTDOWN
    }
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

/// What a task is allowed. `None` is no limit.
#[derive(Clone, Copy, Default)]
pub struct Allowance {
    pub time: Option<Duration>,
    pub cpu: Option<Duration>,
}

impl Allowance {
    /// For a request, and for the start and the end of a worker script.
    pub fn of_request(limits: &Limits) -> Self {
        Self { time: limits.request_time, cpu: limits.request_cpu }
    }
}

pub struct Deadline {
    started: Instant,
    tenants: Option<Limit>,
    cpu_allowed: Option<Duration>,
    cpu_used: Duration,
    /// From the moment at which it was used up.
    cpu: Option<Limit>,
    shutdown: Option<Limit>,
    unwinding: Option<Limit>,
    stage: Stage,
    run_while_overdue: Duration,
}

impl Deadline {
    pub fn new(started: Instant, allowance: Allowance) -> Self {
        let mut deadline = Self {
            started,
            tenants: None,
            cpu_allowed: allowance.cpu,
            cpu_used: Duration::ZERO,
            cpu: None,
            shutdown: None,
            unwinding: None,
            stage: Stage::Running { own: None },
            run_while_overdue: Duration::ZERO,
        };
        deadline.set_tenants("limits.request_time", allowance.time);
        deadline
    }

    pub fn cpu_used(&self) -> Duration {
        self.cpu_used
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

    /// Ends its time now, because the server is stopping. False if it is ending already.
    pub fn cancel(&mut self, now: Instant) -> bool {
        let is_running = matches!(self.stage, Stage::Running { .. }) && self.shutdown.is_none();
        self.shutdown.get_or_insert(Limit { at: now, length: Duration::ZERO, setting: SHUTDOWN });
        is_running
    }

    /// For an async task that has been told that it is cancelled.
    pub fn leave_time_to_unwind(&mut self, now: Instant) {
        self.unwinding = Some(Limit { at: now + TIME_TO_UNWIND, length: TIME_TO_UNWIND, setting: CANCELLATION });
    }

    /// The limit that comes next.
    pub fn next(&self) -> Option<Limit> {
        match self.stage {
            Stage::Running { own } => [self.tenants, own, self.cpu, self.shutdown, self.unwinding]
                .into_iter()
                .flatten()
                .min_by_key(|limit| limit.at),
            Stage::Grace { passed, until, .. } => Some(Limit { at: until, ..passed }),
        }
    }

    pub fn overdue(&self, now: Instant) -> Option<Limit> {
        self.next().filter(|limit| limit.at <= now)
    }

    pub fn charge(&mut self, now: Instant, cpu: Duration) {
        self.cpu_used += cpu;
        if let Some(length) = self.cpu_allowed.filter(|allowed| self.cpu_used > *allowed) {
            self.cpu.get_or_insert(Limit { at: now, length, setting: "limits.request_cpu" });
        }
    }

    /// Judges a task that has just held its instance for `ran`.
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
            let mut deadline = Deadline::new(start, Allowance { time: Some(REQUEST_TIME), ..Allowance::default() });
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
