//! One instance of PHP: a `Store`, from its start to its end.

use super::Runtime;
use super::scheduler::{self, Intake};
use super::ticker::TICK;
use crate::capability::process::{Exit, Role};
use crate::capability::quota::Share;
use crate::capability::tasks::Verdict;
use crate::capability::wit::process::ExitReason;
use crate::capability::wit::{Guest, Readiness};
use crate::capability::{Grants, State, memory};
use crate::config::Mode;
use futures_util::future::poll_fn;
use hyper::StatusCode;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;
use wasmtime::component::{Accessor, WasmList};
use wasmtime::{Store, StoreContextMut, UpdateDeadline};

/// How much the guest may hand over in one call.
const MAX_CALL_BYTES: usize = 4 << 20;

/// For the worker script, for Wasmtime's own calls into the guest, and one that it keeps spare.
const STACKS_OF_AN_INSTANCE: u64 = 3;

/// Why an instance is of no more use.
#[derive(Debug)]
pub enum Failure {
    /// It went on past a time limit, which this setting raises.
    Overdue(&'static str),
    OutOfMemory,
    /// The process has no room for another instance.
    NoRoom,
    /// PHP did not start, or the worker script ended before its loop.
    NotReady,
    Exited(u8),
    Trapped(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Overdue(setting) => write!(formatter, "PHP did not stop at its time limit ({setting})"),
            Self::OutOfMemory => write!(formatter, "the tenant is out of memory (limits.memory)"),
            Self::NoRoom => write!(formatter, "the server has no room for another instance (vm.max_map_count)"),
            Self::NotReady => {
                write!(formatter, "PHP did not start, or the worker script ended before its request loop")
            }
            Self::Exited(status) => Exit(*status).fmt(formatter),
            Self::Trapped(trap) => write!(formatter, "PHP crashed: {trap}"),
        }
    }
}

impl std::error::Error for Failure {}

impl Failure {
    fn of(error: wasmtime::Error, state: &State) -> Self {
        match error.downcast::<Self>() {
            Ok(failure) => failure,
            Err(_) if state.memory.is_exhausted() => Self::OutOfMemory,
            Err(error) => match error.downcast_ref::<Exit>() {
                Some(Exit(status)) => Self::Exited(*status),
                None => Self::Trapped(format!("{}{}", error.root_cause(), innermost_functions(&error))),
            },
        }
    }
}

fn innermost_functions(error: &wasmtime::Error) -> String {
    let frames = error.downcast_ref::<wasmtime::WasmBacktrace>().map_or(&[][..], |backtrace| backtrace.frames());
    let names: Vec<_> = frames.iter().filter_map(|frame| frame.func_name()).take(8).collect();
    if names.is_empty() { String::new() } else { format!(", in {}", names.join(" < ")) }
}

pub struct Instance {
    runtime: Arc<Runtime>,
    store: Store<State>,
    guest: Guest,
    _room: [Share; 2],
}

impl Instance {
    pub async fn new(runtime: Arc<Runtime>, grants: Arc<Grants>, role: Role) -> Result<Self, Failure> {
        let room = runtime.instances.take(1).zip(runtime.stacks.take(STACKS_OF_AN_INSTANCE)).ok_or(Failure::NoRoom)?;
        let state = State::new(grants, role).map_err(|error| Failure::Trapped(error.to_string()))?;
        let mut store = Store::new(runtime.guest.engine(), state);
        store.limiter(|state| &mut state.memory);
        store.set_hostcall_fuel(MAX_CALL_BYTES);
        store.epoch_deadline_async_yield_and_update(1);
        let guest = instantiate(&runtime, &mut store).await.map_err(|error| Failure::of(error, store.data()))?;
        store.epoch_deadline_callback(on_tick);
        Ok(Self { runtime, store, guest, _room: room.into() })
    }

    /// Starts PHP, and in worker mode the application. Returns how many requests the instance can serve at once.
    pub async fn boot(&mut self) -> Result<usize, Failure> {
        let config = &self.store.data().grants.config;
        let (limit, max_fibers) = (config.limits.request_time, config.pool.max_fibers);
        match self.drive(async |store, guest| scheduler::run_alone(store, limit, guest.call_boot(store)).await).await? {
            Readiness::Failed if self.store.data().memory.is_exhausted() => Err(Failure::OutOfMemory),
            Readiness::Failed => Err(Failure::NotReady),
            // It would be replaced at once, again and again.
            _ if self.store.data().process.exit_reason.is_some() => Err(Failure::NotReady),
            Readiness::OneRequestAtATime => Ok(1),
            Readiness::ManyRequests => Ok(max_fibers),
        }
    }

    /// Serves until `intake` has no more or the instance wants replacing, in which case this says why.
    pub async fn serve(&mut self, intake: &mut impl Intake, capacity: usize) -> Result<Option<ExitReason>, Failure> {
        self.drive(async |store, guest| scheduler::serve(store, guest, intake, capacity).await).await?;
        Ok(self.store.data().process.exit_reason)
    }

    /// Runs what follows the worker script's loop.
    pub async fn retire(mut self) -> Result<(), Failure> {
        let config = &self.store.data().grants.config;
        let limit = config.limits.request_time;
        if config.site.mode == Mode::Classic {
            return Ok(());
        }
        self.drive(async |store, guest| scheduler::run_alone(store, limit, guest.call_retire(store)).await).await
    }

    /// Runs PHP's command line, and returns its exit status.
    pub async fn run(mut self) -> Result<u8, Failure> {
        match self.drive(async |store, guest| scheduler::run_alone(store, None, guest.call_run(store)).await).await {
            Err(Failure::Exited(status)) => Ok(status),
            other => other.map(|()| 0),
        }
    }

    /// Lets the guest run for as long as `work` takes. If it fails, each request in flight gets its answer.
    async fn drive<R>(
        &mut self,
        work: impl AsyncFnOnce(&Accessor<State>, &Guest) -> wasmtime::Result<R>,
    ) -> Result<R, Failure> {
        let Self { runtime, store, guest, .. } = self;
        let stopwatch = store.data().process.stopwatch.clone();
        let result = {
            // An instance yields at each tick. Tokio's own budget would only make it poll its waits again and again.
            let mut running =
                pin!(tokio::task::unconstrained(store.run_concurrent(async |store| work(store, guest).await)));
            let mut step = |context: &mut Context| {
                // A bug of ours, or a library's, costs one instance like any trap. The store is not run again.
                catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(context)))
                    .unwrap_or_else(|_| Poll::Ready(Err(wasmtime::format_err!("the host panicked"))))
            };
            poll_fn(|context| runtime.ticker.during(|| stopwatch.time(|| step(context)))).await
        };
        result.flatten().map_err(|error| {
            let failure = Failure::of(error, store.data());
            let is_overdue = matches!(failure, Failure::Overdue(_));
            store.data_mut().tasks.abandon(if is_overdue {
                StatusCode::GATEWAY_TIMEOUT
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            });
            failure
        })
    }
}

async fn instantiate(runtime: &Runtime, store: &mut Store<State>) -> wasmtime::Result<Guest> {
    let instance = runtime.guest.instantiate_async(&mut *store).await?;
    // The generated bindings would copy the lists.
    let layout = instance.get_typed_func::<(), ((WasmList<u8>, WasmList<u8>),)>(&mut *store, "layout")?;
    let ((first_byte, flag),) = layout.call_async(&mut *store, ()).await?;
    memory::locate(store, &first_byte, &flag)?;
    Guest::new(store, &instance)
}

fn on_tick(mut store: StoreContextMut<State>) -> wasmtime::Result<UpdateDeadline> {
    let (state, now) = (store.data_mut(), Instant::now());
    if !state.memory.is_within_limit(now) {
        return Err(Failure::OutOfMemory.into());
    }
    judge(state, now, TICK)?;
    // Unlike a plain yield, this one lets the runtime look at its timers and sockets first.
    Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
}

/// Holds the task that has the turn to its deadline.
pub(super) fn judge(state: &mut State, now: Instant, ran: std::time::Duration) -> Result<(), Failure> {
    state.tasks.report_stuck(now, &state.grants.log);
    match state.tasks.judge(now, ran) {
        Verdict::Continue => {}
        Verdict::Interrupt => state.memory.interrupt(),
        Verdict::Kill => return Err(Failure::Overdue(state.tasks.passed_limit().unwrap_or("limits.request_time"))),
    }
    Ok(())
}
