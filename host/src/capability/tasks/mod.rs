//! An instance's tasks: which one runs, how long each may take, and the native stacks of their Fibers.
//!
//! A task is one call of an export: a request, an async call, a boot or a command. Only the task that has the *turn*
//! may run. It can give the turn up while it waits, so that one instance serves many requests at once.

mod stopping;
mod wait;

pub use stopping::Stopping;
pub use wait::{CanWait, wait, wait_at_most, wait_off_the_clock, wait_unless_signalled};

use super::signals::Signals;
use crate::async_call::{Call, Promises};
use crate::config::{Limit, Limits};
use crate::exchange::Exchange;
use crate::limits::TenantQuotas;
use crate::limits::deadline::{Deadline, TaskLimits, Verdict};
use crate::limits::meter::Meter;
use crate::limits::quota::Permit;
use crate::telemetry::{Counter, InstanceStats, TenantLog, enter_request, in_request, tenant_log};
use crate::wit::tasks::{Cause, Clock};
use crate::wit::{self, Error, TaskId};
use hyper::StatusCode;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use wasmtime::component::{Access, Accessor, HasData};
use wasmtime::{AsContextMut, Result, ensure, format_err};

/// The request or the async call that a task handles. Booting, retiring and the command line have neither.
#[derive(Default)]
pub struct Work {
    exchange: Option<Exchange>,
    call: Option<Call>,
}

impl From<Exchange> for Work {
    fn from(exchange: Exchange) -> Self {
        Self { exchange: Some(exchange), call: None }
    }
}

impl From<Call> for Work {
    fn from(call: Call) -> Self {
        Self { exchange: None, call: Some(call) }
    }
}

struct Task {
    deadline: Deadline,
    exchange: Option<Exchange>,
    call: Option<Call>,
    promises: Promises,
    /// Interrupts the task's wait. It is `Some` only while the task waits.
    interrupt: Option<oneshot::Sender<()>>,
    /// When to report the task as stuck. `None` once it has been reported.
    stuck_at: Option<Instant>,
}

impl Task {
    fn request_id(&self) -> Option<&str> {
        self.exchange.as_ref().map(|exchange| &*exchange.id).or_else(|| self.call.as_ref()?.request_id.as_deref())
    }

    fn end_wait(&mut self) {
        if let Some(interrupt) = self.interrupt.take() {
            let _ = interrupt.send(());
        }
    }
}

/// A request that has sent nothing after this long is logged as stuck, but not stopped.
const STUCK_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Tasks {
    all: HashMap<TaskId, Task>,
    last_id: TaskId,
    turn: Option<TaskId>,
    /// The tasks whose wait is over, in the order in which they get the turn.
    ready: VecDeque<(TaskId, oneshot::Sender<()>)>,
    /// Woken when the turn becomes free or a task becomes ready.
    scheduler: Option<Waker>,
    /// One permit of the tenant's `limits.fibers` for each Fiber.
    fiber_stacks: Vec<Permit>,
    /// The permits of stacks that the guest claims to have released, each with the latest task at that time. The guest
    /// is not trusted, so a permit is freed only once a later task has ended: that task could not have got a thread if
    /// the released one still existed.
    released_stacks: Vec<(TaskId, Permit)>,
    /// How long the guest has run with the turn free, which only a hostile one does for more than a moment.
    run_out_of_turn: Duration,
    next_stuck_scan: Option<Instant>,
    meter: Arc<Meter>,
    /// How much of the meter's CPU time has been charged to tasks so far.
    cpu_charged: Duration,
    pub stats: Option<Arc<InstanceStats>>,
    /// Only the command line receives signals.
    pub signals: Option<Arc<Signals>>,
}

const MAX_RUN_OUT_OF_TURN: Duration = Duration::from_secs(1);

impl Tasks {
    pub fn new(meter: Arc<Meter>, signals: Option<Arc<Signals>>) -> Self {
        Self { meter, signals, ..Self::default() }
    }

    /// Adds a task and gives it the turn, which must be free.
    pub fn begin(&mut self, Work { exchange, call }: Work, limits: TaskLimits) -> TaskId {
        self.last_id = self.last_id.wrapping_add(1);
        let now = Instant::now();
        if let Some(stats) = &self.stats
            && exchange.is_some()
        {
            stats.begin(self.last_id, now);
        }
        let deadline = Deadline::new(now, call.as_ref().map_or(limits, |call| call.limits));
        let promises = Promises::default();
        let stuck_at = Some(now + STUCK_AFTER);
        self.all.insert(self.last_id, Task { deadline, exchange, call, promises, interrupt: None, stuck_at });
        self.give_turn(self.last_id);
        self.last_id
    }

    /// Removes a task whose export has returned, and completes its response.
    pub fn end(&mut self, id: TaskId) -> Result<()> {
        ensure!(self.turn == Some(id), "a task returned out of turn");
        self.turn = None;
        enter_request(None);
        self.released_stacks.retain(|(latest, _)| id.wrapping_sub(*latest).cast_signed() <= 0);
        if let Some(mut exchange) = self.all.remove(&id).and_then(|task| task.exchange) {
            exchange.response.finish();
        }
        Ok(())
    }

    /// Answers all requests of an instance that has failed: with `status` for the one that had the turn, and with 503
    /// for the rest. Returns how many there were.
    pub fn abandon(&mut self, status: StatusCode) -> u64 {
        let requests = self.all.values().filter(|task| task.exchange.is_some()).count();
        for (id, task) in self.all.drain() {
            if let Some(exchange) = task.exchange {
                exchange.refuse(if self.turn == Some(id) { status } else { StatusCode::SERVICE_UNAVAILABLE });
            }
        }
        requests as u64
    }

    /// If the turn is free, gives it to the next ready task. Returns whether it is still free.
    pub fn pass_turn(&mut self, cx: &Context) -> bool {
        self.scheduler = Some(cx.waker().clone());
        if self.turn.is_none()
            && let Some((id, resume)) = self.ready.pop_front()
        {
            self.give_turn(id);
            let _ = resume.send(());
        }
        self.is_turn_free()
    }

    pub fn is_turn_free(&self) -> bool {
        self.turn.is_none()
    }

    fn give_turn(&mut self, id: TaskId) {
        self.turn = Some(id);
        enter_request(self.all.get(&id).and_then(Task::request_id));
        self.run_out_of_turn = Duration::ZERO;
        self.cpu_charged = self.meter.cpu();
    }

    /// Charges the running task for the CPU time since it got the turn, or since it was last charged.
    fn charge_turn(&mut self, now: Instant) -> Duration {
        let total = self.meter.cpu();
        let cpu = total.saturating_sub(std::mem::replace(&mut self.cpu_charged, total));
        if let Some(task) = self.turn.and_then(|id| self.all.get_mut(&id)) {
            task.deadline.charge(now, cpu);
            if let Some(Exchange { profiling: Some(profiling), .. }) = &mut task.exchange {
                profiling.record_cpu(task.deadline.cpu_used());
            }
        }
        cpu
    }

    /// All the CPU time that the running task has used.
    pub fn cpu_of_turn(&self) -> Duration {
        let charged = self.turn.and_then(|id| self.all.get(&id)).map(|task| task.deadline.cpu_used());
        charged.unwrap_or_default() + self.meter.cpu().saturating_sub(self.cpu_charged)
    }

    /// Checks the running task against its deadline. `held_up` is time for which it has kept the turn without running.
    pub fn check_deadline(&mut self, now: Instant, held_up: Duration) -> Verdict {
        let ran = self.charge_turn(now) + held_up;
        match self.current() {
            Ok(task) => match task.deadline.check(now, ran) {
                Verdict::Continue if task.call.as_ref().is_some_and(Call::is_newly_cancelled) => Verdict::Interrupt,
                verdict => verdict,
            },
            Err(_) => {
                self.run_out_of_turn += ran;
                if self.run_out_of_turn > MAX_RUN_OUT_OF_TURN { Verdict::Kill } else { Verdict::Continue }
            }
        }
    }

    /// Logs the requests that have become stuck. It scans them at most once a second.
    pub fn report_stuck(&mut self, now: Instant, log: &TenantLog) {
        if self.next_stuck_scan.is_some_and(|next| now < next) {
            return;
        }
        self.next_stuck_scan = Some(now + Duration::from_secs(1));
        for task in self.all.values_mut() {
            if let Some(exchange) = task.exchange.as_ref().filter(|exchange| exchange.response.is_held())
                && task.stuck_at.take_if(|at| *at <= now).is_some()
            {
                in_request(&exchange.id, || {
                    tenant_log!(log, WARN, event = "request_stuck", "no answer after {STUCK_AFTER:?}")
                });
                if let Some(stats) = &self.stats {
                    log.account.count_for_worker(Counter::LongRunning, "", stats.index);
                    let is_waiting = task.interrupt.is_some();
                    log.account.count_for_worker(Counter::Stuck, if is_waiting { "io" } else { "cpu" }, stats.index);
                }
            }
        }
    }

    /// The time limit that the running task has exceeded, if any.
    pub fn passed_limit(&mut self) -> Option<Limit> {
        Some(self.current().ok()?.deadline.overdue(Instant::now())?.setting)
    }

    /// How many threads the guest may have. Wasmtime counts them as handles, and traps a guest that makes more.
    pub fn thread_limit(&self) -> usize {
        const WORKER_SCRIPT: usize = 1;
        self.all.len() + self.fiber_stacks.len() + WORKER_SCRIPT
    }

    pub fn has_fibers(&self) -> bool {
        !self.fiber_stacks.is_empty()
    }

    fn current(&mut self) -> Result<&mut Task> {
        self.all.get_mut(&self.current_id()?).ok_or_else(|| format_err!("the task has ended"))
    }

    pub fn current_id(&self) -> Result<TaskId> {
        self.turn.ok_or_else(|| format_err!("the guest called out of turn"))
    }

    pub fn exchange(&mut self) -> Result<&mut Exchange> {
        self.current()?.exchange.as_mut().ok_or_else(|| format_err!("the task has no request"))
    }

    pub fn call(&mut self) -> Result<&mut Call> {
        self.current()?.call.as_mut().ok_or_else(|| format_err!("the task has no call"))
    }

    /// The async call that the running task handles, if it handles one.
    pub fn own_call(&self) -> Option<&Call> {
        self.all.get(&self.turn?)?.call.as_ref()
    }

    pub fn take_call(&mut self) -> Result<Call> {
        self.current()?.call.take().ok_or_else(|| format_err!("the task has no call"))
    }

    pub fn limits_of_call(&self) -> Option<TaskLimits> {
        Some(self.own_call()?.limits)
    }

    pub fn promises(&mut self) -> Result<&mut Promises> {
        Ok(&mut self.current()?.promises)
    }

    pub fn promises_of(&self, id: TaskId) -> Result<&Promises, Error> {
        Ok(&self.all.get(&id).ok_or(Error::NotFound)?.promises)
    }

    /// Moves the running task to the longer time limit of a streamed response.
    pub fn extend_for_stream(&mut self, limits: &Limits) -> Result<()> {
        self.current()?.deadline.extend_for_stream(Instant::now(), limits);
        Ok(())
    }
}

pub struct TasksView<'a> {
    pub tasks: &'a mut Tasks,
    pub is_command_line: bool,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasTasks;

impl HasData for HasTasks {
    type Data<'a> = TasksView<'a>;
}

impl CanWait for HasTasks {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl wit::tasks::Host for TasksView<'_> {
    fn set_time_limit(&mut self, clock: Clock, seconds: u32) -> Result<()> {
        let length = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        let used = self.tasks.cpu_of_turn();
        let deadline = &mut self.tasks.current()?.deadline;
        match clock {
            Clock::Cpu => {
                deadline.set_script_cpu(used, length);
                if !self.is_command_line {
                    deadline.bound_waiting(Instant::now());
                }
            }
            Clock::Wall => deadline.set_script_time(Instant::now(), length),
        }
        Ok(())
    }

    fn interruption(&mut self) -> Result<Option<Cause>> {
        let Task { deadline, call, .. } = self.tasks.current()?;
        let now = Instant::now();
        let Some(passed) = deadline.acknowledge(now) else {
            if !call.as_mut().is_some_and(Call::acknowledge_cancellation) {
                return Ok(None);
            }
            deadline.leave_time_to_unwind(now);
            return Ok(Some(Cause::Cancelled));
        };
        let account = &self.log.account;
        if self.tasks.exchange().is_ok() {
            account.add(Counter::Cancelled, if passed.is_shutdown() { "shutdown" } else { "timeout" }, 1);
        } else if passed.setting == Limit::Cancellation {
            account.count(Counter::TasksStranded);
        }
        if passed.is_shutdown() {
            if let Ok(exchange) = self.tasks.exchange() {
                exchange.response.mark_cancelled();
            }
            return Ok(Some(Cause::Shutdown));
        }
        if let Ok(exchange) = self.tasks.exchange() {
            exchange.response.mark_timed_out();
        }
        if !self.is_command_line {
            self.log.limit_reached(passed.setting, format_args!("interrupted PHP after {:?}", passed.length));
        }
        Ok(Some(Cause::TimeLimit(passed.length.as_millis().div_ceil(1000).try_into().unwrap_or(u32::MAX))))
    }

    fn wake(&mut self, id: TaskId) -> Result<()> {
        if let Some(task) = self.tasks.all.get_mut(&id) {
            task.end_wait();
        }
        Ok(())
    }
}

impl<T> wit::tasks::HostWithStore<T> for HasTasks {
    async fn sleep(accessor: &Accessor<T, Self>, nanoseconds: u64, share: bool) -> Result<Result<(), Error>> {
        let duration = Duration::from_nanos(nanoseconds);
        let sleep = async {
            tokio::time::sleep(duration).await;
            Ok(())
        };
        wait_unless_signalled(accessor, share, sleep).await
    }

    fn claim_stack(mut access: Access<T, Self>) -> bool {
        let TasksView { tasks, quotas, log, .. } = access.get();
        let take_new = || quotas.fibers.take_for(1, log, "a Fiber");
        let Some(permit) = tasks.released_stacks.pop().map(|(_, permit)| permit).or_else(take_new) else {
            return false;
        };
        tasks.fiber_stacks.push(permit);
        let limit = tasks.thread_limit();
        access.as_context_mut().set_max_component_handles(limit);
        true
    }

    fn release_stack(mut access: Access<T, Self>) {
        let tasks = access.get().tasks;
        tasks.released_stacks.extend(tasks.fiber_stacks.pop().map(|permit| (tasks.last_id, permit)));
        let limit = tasks.thread_limit();
        access.as_context_mut().set_max_component_handles(limit);
    }
}
