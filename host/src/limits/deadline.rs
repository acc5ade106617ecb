//! A task's time limits, enforced in stages: interrupt PHP, allow a grace period for shutdown functions, then kill it.

use crate::config::{Limit, Limits};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long each stage of shutting down may take. It is PHP's default `hard_timeout`.
const GRACE: Duration = Duration::from_secs(2);

/// How many grace periods a task gets. Shutdown functions, destructors and the session handler may each need one.
const GRACE_PERIODS: u8 = 3;

/// How long an overdue task may run without handling its interrupt, as it does in a long built-in function. Time spent
/// waiting for a thread does not count, so a busy machine kills no instance.
const MAX_OVERRUN: Duration = Duration::from_secs(1);

/// PHP's own default for `max_execution_time`, which holds where the tenant has no `request_time`.
const PHP_DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(30);

/// How long an async task may go on once it is cancelled, for its `finally` blocks.
pub const TIME_TO_UNWIND: Duration = Duration::from_secs(5);

/// One limit on a task: when it expires, and how long it was.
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

/// What to do with a running task.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Continue,
    Interrupt,
    Kill,
}

enum Stage {
    Running,
    /// The task has been told that it exceeded a limit, and has `left` more grace periods after this one.
    Grace {
        passed: TimeLimit,
        until: Instant,
        left: u8,
    },
}

/// PHP's `max_execution_time`. As on Linux, it counts CPU time.
struct ScriptCpu {
    length: Duration,
    /// The CPU time that the task had used when the limit was set.
    since: Duration,
    /// Set at the moment when the task has used `length` more.
    passed: Option<TimeLimit>,
    /// See [`Deadline::bound_waiting`].
    wall: Option<TimeLimit>,
}

/// A wait for a slow client, during which the clock stands still.
struct Pause {
    since: Instant,
    cpu_before: Duration,
    /// The guard that [`Deadline::pause`] returned. A guest that cancels the wait drops it, which ends the pause.
    wait: Weak<()>,
}

/// The wall time and the CPU time that a task may use. `None` is no limit.
#[derive(Clone, Copy, Default)]
pub struct TaskLimits {
    pub time: Option<Duration>,
    pub cpu: Option<Duration>,
}

impl TaskLimits {
    /// The limits for a request, which also apply to the start and the end of a worker script.
    pub fn of_request(limits: &Limits) -> Self {
        Self { time: limits.request_time, cpu: limits.request_cpu }
    }
}

/// All the time limits of one task, and how far their enforcement has gone.
pub struct Deadline {
    started: Instant,
    /// The tenant's `request_time`, or its `stream_time` once the response is streaming.
    tenant_limit: Option<TimeLimit>,
    cpu_allowed: Option<Duration>,
    cpu_used: Duration,
    /// Set at the moment when `cpu_used` exceeds `cpu_allowed`.
    cpu: Option<TimeLimit>,
    script_cpu: Option<ScriptCpu>,
    /// The limit on wall time that the script has set itself.
    script_time: Option<TimeLimit>,
    /// Set when the server stops and will wait no longer.
    shutdown: Option<TimeLimit>,
    /// Set when an async task is cancelled.
    unwinding: Option<TimeLimit>,
    stage: Stage,
    pause: Option<Pause>,
    run_while_overdue: Duration,
}

impl Deadline {
    pub fn new(started: Instant, limits: TaskLimits) -> Self {
        let mut deadline = Self {
            started,
            tenant_limit: None,
            cpu_allowed: limits.cpu,
            cpu_used: Duration::ZERO,
            cpu: None,
            script_cpu: None,
            script_time: None,
            shutdown: None,
            unwinding: None,
            stage: Stage::Running,
            pause: None,
            run_while_overdue: Duration::ZERO,
        };
        deadline.set_tenant_limit(Limit::RequestTime, limits.time);
        deadline
    }

    pub fn cpu_used(&self) -> Duration {
        self.cpu_used
    }

    fn set_tenant_limit(&mut self, setting: Limit, length: Option<Duration>) {
        self.tenant_limit = length.map(|length| TimeLimit { at: self.started + length, length, setting });
    }

    /// Restarts PHP's `max_execution_time`, for a task that has so far `used` this much CPU time. Like the next, it can
    /// end the task sooner than the tenant's limits but never later.
    pub fn set_script_cpu(&mut self, used: Duration, length: Option<Duration>) {
        self.script_cpu = length.map(|length| ScriptCpu { length, since: used, passed: None, wall: None });
    }

    /// Where the tenant has no `request_time`, makes `max_execution_time` limit wall time too, though to no less than
    /// PHP's default. Otherwise a few requests that wait for ever would hold all the instances.
    pub fn bound_waiting(&mut self, now: Instant) {
        if let (None, Some(limit)) = (self.tenant_limit, &mut self.script_cpu) {
            let length = limit.length.max(PHP_DEFAULT_TIME_LIMIT);
            limit.wall = Some(TimeLimit { at: now + length, length, setting: Limit::MaxExecutionTime });
        }
    }

    pub fn set_script_time(&mut self, now: Instant, length: Option<Duration>) {
        self.script_time =
            length.map(|length| TimeLimit { at: now + length, length, setting: Limit::MaxExecutionTime });
    }

    /// Call it for each write to a streaming response, which may last longer than an ordinary request. Unless the
    /// script has chosen its own `max_execution_time`, that then bounds only the time between two writes.
    pub fn extend_for_stream(&mut self, now: Instant, limits: &Limits) {
        self.set_tenant_limit(Limit::StreamTime, limits.stream_time);
        let default_seconds = limits.request_time.unwrap_or(PHP_DEFAULT_TIME_LIMIT).as_millis().div_ceil(1000);
        if let Some(limit) = &mut self.script_cpu
            && u128::from(limit.length.as_secs()) == default_seconds
        {
            limit.since = self.cpu_used;
            self.bound_waiting(now);
        }
    }

    /// Stops the clock for as long as the returned guard is kept, unless the task is already overdue.
    pub fn pause(&mut self, now: Instant) -> Arc<()> {
        let wait = Arc::new(());
        if self.overdue(now).is_none() {
            self.pause = Some(Pause { since: now, cpu_before: self.cpu_used, wait: Arc::downgrade(&wait) });
        }
        wait
    }

    /// Ends a pause, and postpones the limits on wall time by its length.
    pub fn resume(&mut self, now: Instant) {
        let is_paused = self.is_paused();
        let Some(pause) = self.pause.take().filter(|_| is_paused) else { return };
        let waited = now.saturating_duration_since(pause.since).saturating_sub(self.cpu_used - pause.cpu_before);
        self.started += waited;
        let script_wall = self.script_cpu.as_mut().and_then(|limit| limit.wall.as_mut());
        for limit in self.tenant_limit.iter_mut().chain(&mut self.script_time).chain(script_wall) {
            limit.at += waited;
        }
    }

    /// A pause lapses once the task uses much CPU, because a hostile guest can compute in one thread while another
    /// waits.
    fn is_paused(&self) -> bool {
        self.pause
            .as_ref()
            .is_some_and(|pause| pause.wait.strong_count() > 0 && self.cpu_used - pause.cpu_before < GRACE)
    }

    /// Expires the task now, because the server is stopping. Returns false if the task was already ending.
    pub fn cancel(&mut self, now: Instant) -> bool {
        let is_running = matches!(self.stage, Stage::Running) && self.shutdown.is_none();
        self.shutdown.get_or_insert(TimeLimit { at: now, length: Duration::ZERO, setting: Limit::DrainTimeoutSeconds });
        is_running
    }

    /// Gives an async task that has just been cancelled [`TIME_TO_UNWIND`] to finish.
    pub fn leave_time_to_unwind(&mut self, now: Instant) {
        self.unwinding =
            Some(TimeLimit { at: now + TIME_TO_UNWIND, length: TIME_TO_UNWIND, setting: Limit::Cancellation });
    }

    /// Returns the limit that expires first.
    pub fn next(&self) -> Option<TimeLimit> {
        match self.stage {
            Stage::Running if self.is_paused() => self.shutdown.or(self.cpu),
            Stage::Running => {
                let script_cpu = self.script_cpu.as_ref().and_then(|limit| limit.passed.or(limit.wall));
                [self.tenant_limit, self.script_time, script_cpu, self.cpu, self.shutdown, self.unwinding]
                    .into_iter()
                    .flatten()
                    .min_by_key(|limit| limit.at)
            }
            Stage::Grace { passed, until, .. } => Some(TimeLimit { at: until, ..passed }),
        }
    }

    pub fn overdue(&self, now: Instant) -> Option<TimeLimit> {
        self.next().filter(|limit| limit.at <= now)
    }

    /// Adds CPU time that the task has used.
    pub fn charge(&mut self, now: Instant, cpu: Duration) {
        self.cpu_used += cpu;
        if let Some(length) = self.cpu_allowed.filter(|allowed| self.cpu_used > *allowed) {
            self.cpu.get_or_insert(TimeLimit { at: now, length, setting: Limit::RequestCpu });
        }
        if let Some(ScriptCpu { length, since, passed, .. }) = &mut self.script_cpu
            && self.cpu_used > *since + *length
        {
            passed.get_or_insert(TimeLimit { at: now, length: *length, setting: Limit::MaxExecutionTime });
        }
    }

    /// Decides what to do with a task that has just run for `ran`.
    pub fn check(&mut self, now: Instant, ran: Duration) -> Verdict {
        if self.overdue(now).is_none() {
            return Verdict::Continue;
        }
        self.run_while_overdue += ran;
        if self.run_while_overdue > MAX_OVERRUN { Verdict::Kill } else { Verdict::Interrupt }
    }

    /// Returns the limit that the task has exceeded, to be reported to PHP, and starts a grace period if one is left.
    pub fn acknowledge(&mut self, now: Instant) -> Option<TimeLimit> {
        let passed = self.overdue(now)?;
        let left = if let Stage::Grace { left, .. } = self.stage { left } else { GRACE_PERIODS };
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
        let new = || Deadline::new(start, TaskLimits { time: Some(GRACE), cpu: None });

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
    fn max_execution_time_counts_only_the_cpu_time_since_it_was_set() {
        let start = Instant::now();
        let later = start + GRACE * 100;
        let mut deadline = Deadline::new(start, TaskLimits::default());
        deadline.charge(start, GRACE * 5);
        deadline.set_script_cpu(deadline.cpu_used(), Some(GRACE * 2));
        deadline.charge(later, GRACE);
        assert_eq!(deadline.overdue(later), None);
        deadline.charge(later, GRACE * 2);
        assert_eq!(deadline.overdue(later).map(|limit| limit.setting), Some(Limit::MaxExecutionTime));
    }

    #[test]
    fn max_execution_time_ends_a_wait_only_where_no_request_time_would() {
        let start = Instant::now();
        let deadline = |time, seconds: Option<u64>| {
            let mut deadline = Deadline::new(start, TaskLimits { time, cpu: None });
            deadline.set_script_cpu(Duration::ZERO, seconds.map(Duration::from_secs));
            deadline.bound_waiting(start);
            deadline
        };
        let end = |deadline: Deadline| deadline.next().map(|limit| (limit.at - start).as_secs());
        assert_eq!([Some(1), Some(90), None].map(|own| end(deadline(None, own))), [Some(30), Some(90), None]);
        assert_eq!(end(deadline(Some(Duration::from_secs(300)), Some(1))), Some(300));

        let mut stream = deadline(None, Some(30));
        stream.extend_for_stream(start + Duration::from_secs(20), &Limits::NONE);
        assert_eq!(end(stream), Some(50));
    }

    #[test]
    fn nothing_that_a_running_guest_does_puts_off_its_end() {
        const STEP: Duration = Duration::from_millis(100);
        const REQUEST_TIME: Duration = Duration::from_secs(3);
        property::check(prop::collection::vec((any::<bool>(), prop::option::of(0..100u64)), 200), |moves| {
            let start = Instant::now();
            let mut deadline = Deadline::new(start, TaskLimits { time: Some(REQUEST_TIME), ..TaskLimits::default() });
            let mut now = start;
            for (acknowledges, own_limit) in moves {
                now += STEP;
                if deadline.check(now, STEP) == Verdict::Kill {
                    break;
                }
                let is_in_grace = matches!(deadline.stage, Stage::Grace { .. });
                prop_assert!(now - start < REQUEST_TIME || is_in_grace || deadline.overdue(now).is_some());
                if acknowledges {
                    deadline.acknowledge(now);
                }
                deadline.set_script_time(now, own_limit.map(Duration::from_secs));
                deadline.set_script_cpu(deadline.cpu_used(), own_limit.map(Duration::from_secs));
            }
            prop_assert!(
                now - start <= REQUEST_TIME + (GRACE + MAX_OVERRUN) * GRACE_PERIODS.into() + MAX_OVERRUN + STEP
            );
            Ok(())
        });
    }
}
