//! One instance of PHP: a `Store`, from its start to its end.

use super::scheduler::{self, Intake};
use super::ticker::TICK;
use super::{Image, Launcher, Runtime};
use crate::capability::files::Namespace;
use crate::capability::process::{Exit, Role};
use crate::capability::quota::Share;
use crate::capability::tasks::{Allowance, Verdict};
use crate::capability::wit::process::ExitReason;
use crate::capability::wit::{Guest, Readiness};
use crate::capability::{Commons, Grants, State, memory};
use crate::config::{self, Mode};
use futures_util::future::poll_fn;
use hyper::StatusCode;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use wasmtime::component::{Accessor, TypedFunc, WasmList};
use wasmtime::{CallHook, Store, StoreContextMut, UpdateDeadline};

/// How much the guest may hand over in one call.
const MAX_CALL_BYTES: usize = 4 << 20;

/// For the worker script, for Wasmtime's own calls into the guest, and one that it keeps spare.
const STACKS_OF_AN_INSTANCE: u64 = 3;

/// Why an instance is of no more use.
#[derive(Debug)]
pub enum Failure {
    /// It went on past a time limit, which this setting raises.
    Overdue(&'static str),
    /// It has met the limit on memory that this setting raises.
    OutOfMemory(&'static str),
    /// This setting leaves no room for another instance.
    NoRoom(&'static str),
    /// The tenant's settings change what the base image has already done.
    NeedsBlankImage,
    /// PHP did not start, or the worker script ended before its loop.
    NotReady,
    Exited(u8),
    Trapped(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Overdue(setting) => write!(formatter, "PHP did not stop at its time limit ({setting})"),
            Self::OutOfMemory(setting) => write!(formatter, "the tenant is out of memory ({setting})"),
            Self::NoRoom(setting) => write!(formatter, "there is no room for another instance ({setting})"),
            Self::NeedsBlankImage => write!(formatter, "PHP cannot take these settings once it has started"),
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
            Err(_) if let Some(setting) = state.memory.exhausted() => Self::OutOfMemory(setting),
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

/// The generated bindings would copy the lists.
type Layout = TypedFunc<(), ((WasmList<u8>, WasmList<u8>),)>;

pub struct Instance {
    runtime: Arc<Runtime>,
    store: Store<State>,
    guest: Guest,
    layout: Layout,
    _room: [Share; 2],
}

impl Instance {
    pub async fn new(
        launcher: &Launcher,
        image: &Image,
        grants: Arc<Grants>,
        files: Arc<Namespace>,
        role: Role,
    ) -> Result<Self, Failure> {
        let room = || Ok([grants.instances.take(1)?, grants.stacks.take(STACKS_OF_AN_INSTANCE)?]);
        let room = room().map_err(Failure::NoRoom)?;
        grants.disk.await_count(&files).await;
        let state = State::new(grants, files, role, image.data_bytes, Box::new(launcher.clone()));
        let mut store = Store::new(image.guest.engine(), state);
        store.limiter(|state| &mut state.memory);
        store.call_hook(on_call);
        store.epoch_deadline_async_yield_and_update(1);
        let (guest, layout) = instantiate(image, &mut store).await.map_err(|error| Failure::of(error, store.data()))?;
        store.set_hostcall_fuel(MAX_CALL_BYTES);
        store.epoch_deadline_callback(on_tick);
        Ok(Self { runtime: launcher.runtime.clone(), store, guest, layout, _room: room })
    }

    /// Runs the export `prepare` for no tenant, and shows `keep` the memory that it leaves.
    pub(super) async fn prepare<R>(
        runtime: Arc<Runtime>,
        commons: &Commons,
        keep: impl FnOnce(&[u8]) -> wasmtime::Result<R>,
    ) -> anyhow::Result<R> {
        let grants = Grants::new(config::Tenant::bare("(base image)"), commons);
        let files = Arc::new(Namespace::for_reading(&grants.config.files)?);
        let mut this = Self::new(
            &Launcher { runtime: runtime.clone(), lane: None },
            &runtime.blank_image,
            grants,
            files,
            Role::Server { index: 0 },
        )
        .await?;
        this.drive(async |store, guest| {
            scheduler::run_alone(store, Allowance::default(), guest.call_prepare(store)).await
        })
        .await?;
        this.store.set_hostcall_fuel(usize::MAX);
        let ((whole, _),) = this.layout.call_async(&mut this.store, ()).await?;
        Ok(keep(whole.as_le_slice(&this.store))?)
    }

    /// Starts PHP, and in worker mode the application. Returns how many requests the instance can serve at once.
    pub async fn boot(&mut self) -> Result<usize, Failure> {
        let allowance = scheduler::allowance(self.store.data());
        let readiness = self
            .drive(async |store, guest| scheduler::run_alone(store, allowance, guest.call_boot(store)).await)
            .await?;
        let state = self.store.data();
        match readiness {
            Readiness::Failed => Err(state.memory.exhausted().map_or(Failure::NotReady, Failure::OutOfMemory)),
            Readiness::NeedsBlankImage => Err(Failure::NeedsBlankImage),
            // It would be replaced at once, again and again.
            _ if state.process.exit_reason.is_some() => Err(Failure::NotReady),
            Readiness::OneRequestAtATime => Ok(1),
            Readiness::ManyRequests => Ok(state.grants.config.pool.worker_max_fibers as usize),
        }
    }

    /// Serves until `intake` has no more or the instance wants replacing, in which case this says why.
    pub async fn serve(&mut self, intake: &mut impl Intake, capacity: usize) -> Result<Option<ExitReason>, Failure> {
        self.drive(async |store, guest| scheduler::serve(store, guest, intake, capacity).await).await?;
        Ok(self.store.data().process.exit_reason)
    }

    /// Runs what follows the worker script's loop.
    pub async fn retire(mut self) -> Result<(), Failure> {
        let limit = scheduler::allowance(self.store.data());
        if self.store.data().grants.config.site.mode == Mode::Classic {
            return Ok(());
        }
        self.drive(async |store, guest| scheduler::run_alone(store, limit, guest.call_retire(store)).await).await
    }

    /// Runs PHP's command line, and returns its exit status.
    pub async fn run(mut self) -> Result<u8, Failure> {
        let allowance = match &self.store.data().process.role {
            Role::CommandLine(program) => program.allowance,
            Role::Server { .. } => Allowance::default(),
        };
        match self.drive(async |store, guest| scheduler::run_alone(store, allowance, guest.call_run(store)).await).await
        {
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
        let meter = store.data().meter.clone();
        let result = {
            // An instance yields at each tick. Tokio's own budget would only make it poll its waits again and again.
            let mut running =
                pin!(tokio::task::unconstrained(store.run_concurrent(async |store| work(store, guest).await)));
            let mut step = |context: &mut Context| {
                // A bug of ours, or a library's, costs one instance like any trap. The store is not run again.
                catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(context)))
                    .unwrap_or_else(|_| Poll::Ready(Err(wasmtime::format_err!("the host panicked"))))
            };
            poll_fn(|context| runtime.ticker.during(|| meter.run(|| step(context)))).await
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

async fn instantiate(image: &Image, store: &mut Store<State>) -> wasmtime::Result<(Guest, Layout)> {
    let instance = image.guest.instantiate_async(&mut *store).await?;
    let layout: Layout = instance.get_typed_func(&mut *store, "layout")?;
    store.set_hostcall_fuel(usize::MAX);
    let ((whole, flag),) = layout.call_async(&mut *store, ()).await?;
    memory::locate(store, &whole, &flag)?;
    if let Some((address, data)) = image.late_data {
        store.data_mut().memory.map(address, data)?;
    }
    Ok((Guest::new(store, &instance)?, layout))
}

fn on_call(mut store: StoreContextMut<State>, call: CallHook) -> wasmtime::Result<()> {
    match call {
        CallHook::CallingWasm => store.data_mut().memory.stacks.enter(),
        CallHook::ReturningFromWasm => store.data_mut().memory.stacks.leave(),
        CallHook::CallingHost | CallHook::ReturningFromHost => {}
    }
    Ok(())
}

fn on_tick(mut store: StoreContextMut<State>) -> wasmtime::Result<UpdateDeadline> {
    let state = store.data_mut();
    state.memory.check().map_err(Failure::OutOfMemory)?;
    judge(state, Instant::now(), Duration::ZERO)?;
    // A guest that wakes finds that ticks have passed while it waited.
    Ok(if state.meter.time_on_thread() < TICK / 4 { UpdateDeadline::Continue(1) } else { UpdateDeadline::Yield(1) })
}

/// Holds the task that has the turn to its deadline.
pub(super) fn judge(state: &mut State, now: Instant, held_up: Duration) -> Result<(), Failure> {
    match state.judge(now, held_up) {
        Verdict::Continue => {}
        Verdict::Interrupt => state.memory.interrupt(),
        Verdict::Kill => return Err(Failure::Overdue(state.tasks.passed_limit().unwrap_or("limits.request_time"))),
    }
    Ok(())
}
