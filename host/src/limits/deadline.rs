//! A task's time limit, as a ladder: ask PHP to stop, allow a grace for shutdown functions, and only then end it.

use crate::config::{Limit, Limits};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long each stage of shutting down may take. It is PHP's default `hard_timeout`.
const GRACE: Duration = Duration::from_secs(2);

/// Shutdown functions, destructors and the session's handler may each need to be interrupted.
const GRACES: u8 = 3;

/// How long an overdue task may run without noticing, as it does in a long built-in function. Time for which it is
/// queued does not count, so a busy machine ends no instance.
const PATIENCE: Duration = Duration::from_secs(1);

/// PHP's own default for `max_execution_time`, which holds where the tenant has no `request_time`.
const PHPS_TIME_LIMIT: Duration = Duration::from_secs(30);

/// How long an async task may go on once it is cancelled, for its `finally` blocks.
pub const TIME_TO_UNWIND: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeLimit {
    pub at: Instant,
    pub length: Duration,
    /// The setting to raise.
    pub setting: Limit,
}

impl TimeLimit {
    pub fn is_shutdown(&self) -> bool {
        self.setting == Limit::DrainTimeoutSeconds
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Continue,
    Interrupt,
    Kill,
}

enum Stage {
    Running { own: Option<TimeLimit> },
    Grace { passed: TimeLimit, until: Instant, left: u8 },
}

/// A wait for a slow client, during which the clock stands still.
struct Pause {
    since: Instant,
    cpu_before: Duration,
    /// A guest that cancels the wait drops this.
    wait: Weak<()>,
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
    tenants: Option<TimeLimit>,
    cpu_allowed: Option<Duration>,
    cpu_used: Duration,
    /// From the moment at which it was used up.
    cpu: Option<TimeLimit>,
    shutdown: Option<TimeLimit>,
    unwinding: Option<TimeLimit>,
    stage: Stage,
    pause: Option<Pause>,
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
            pause: None,
            run_while_overdue: Duration::ZERO,
        };
        deadline.set_tenants(Limit::RequestTime, allowance.time);
        deadline
    }

    pub fn cpu_used(&self) -> Duration {
        self.cpu_used
    }

    fn set_tenants(&mut self, setting: Limit, length: Option<Duration>) {
        self.tenants = length.map(|length| TimeLimit { at: self.started + length, length, setting });
    }

    /// Restarts PHP's own limit, which may end the task sooner than the tenant's but never later.
    pub fn set_own(&mut self, now: Instant, length: Option<Duration>) {
        if let Stage::Running { own } = &mut self.stage {
            *own = length.map(|length| TimeLimit { at: now + length, length, setting: Limit::MaxExecutionTime });
        }
    }

    /// For each write to a response that is on its way, which may take longer than a request. Unless the script has
    /// chosen a time limit, PHP's own now only bounds the time between two writes.
    pub fn extend_for_stream(&mut self, now: Instant, limits: &Limits) {
        self.set_tenants(Limit::StreamTime, limits.stream_time);
        let default_seconds = limits.request_time.unwrap_or(PHPS_TIME_LIMIT).as_millis().div_ceil(1000);
        if let Stage::Running { own: Some(own) } = &mut self.stage
            && u128::from(own.length.as_secs()) == default_seconds
        {
            own.at = now + own.length;
        }
    }

    /// Stops the clock for as long as the result is kept, unless the task is out of time already.
    pub fn pause(&mut self, now: Instant) -> Arc<()> {
        let wait = Arc::new(());
        if self.overdue(now).is_none() {
            self.pause = Some(Pause { since: now, cpu_before: self.cpu_used, wait: Arc::downgrade(&wait) });
        }
        wait
    }

    /// Puts off the limits on wall time by the length of the pause.
    pub fn resume(&mut self, now: Instant) {
        let is_paused = self.is_paused();
        let Some(pause) = self.pause.take().filter(|_| is_paused) else { return };
        let waited = now.saturating_duration_since(pause.since).saturating_sub(self.cpu_used - pause.cpu_before);
        self.started += waited;
        let own = if let Stage::Running { own } = &mut self.stage { own.as_mut() } else { None };
        for limit in self.tenants.iter_mut().chain(own) {
            limit.at += waited;
        }
    }

    /// A hostile guest can compute in one thread while another waits.
    fn is_paused(&self) -> bool {
        self.pause
            .as_ref()
            .is_some_and(|pause| pause.wait.strong_count() > 0 && self.cpu_used - pause.cpu_before < GRACE)
    }

    /// Ends its time now, because the server is stopping. False if it is ending already.
    pub fn cancel(&mut self, now: Instant) -> bool {
        let is_running = matches!(self.stage, Stage::Running { .. }) && self.shutdown.is_none();
        self.shutdown.get_or_insert(TimeLimit { at: now, length: Duration::ZERO, setting: Limit::DrainTimeoutSeconds });
        is_running
    }

    /// For an async task that has been told that it is cancelled.
    pub fn leave_time_to_unwind(&mut self, now: Instant) {
        self.unwinding =
            Some(TimeLimit { at: now + TIME_TO_UNWIND, length: TIME_TO_UNWIND, setting: Limit::Cancellation });
    }

    /// The limit that comes next.
    pub fn next(&self) -> Option<TimeLimit> {
        match self.stage {
            Stage::Running { .. } if self.is_paused() => self.shutdown.or(self.cpu),
            Stage::Running { own } => [self.tenants, own, self.cpu, self.shutdown, self.unwinding]
                .into_iter()
                .flatten()
                .min_by_key(|limit| limit.at),
            Stage::Grace { passed, until, .. } => Some(TimeLimit { at: until, ..passed }),
        }
    }

    pub fn overdue(&self, now: Instant) -> Option<TimeLimit> {
        self.next().filter(|limit| limit.at <= now)
    }

    pub fn charge(&mut self, now: Instant, cpu: Duration) {
        self.cpu_used += cpu;
        if let Some(length) = self.cpu_allowed.filter(|allowed| self.cpu_used > *allowed) {
            self.cpu.get_or_insert(TimeLimit { at: now, length, setting: Limit::RequestCpu });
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
    pub fn acknowledge(&mut self, now: Instant) -> Option<TimeLimit> {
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
    fn a_pause_puts_off_the_end_only_while_the_task_really_waits() {
        const HOUR: Duration = Duration::from_secs(3600);
        let start = Instant::now();
        let new = || Deadline::new(start, Allowance { time: Some(GRACE), cpu: None });

        let mut waiting = new();
        let _wait = waiting.pause(start);
        assert_eq!(waiting.overdue(start + HOUR), None);
        waiting.resume(start + HOUR);
        assert_eq!(waiting.next().map(|limit| limit.at), Some(start + HOUR + GRACE));

        let mut computing = new();
        let _wait = computing.pause(start);
        computing.charge(start + GRACE, GRACE);
        assert!(computing.overdue(start + GRACE).is_some());

        let mut cancelled = new();
        drop(cancelled.pause(start));
        assert!(cancelled.overdue(start + GRACE).is_some());
    }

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
