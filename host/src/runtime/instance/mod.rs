//! One instance of PHP: a `Store`, from its start to its end.

pub mod backtrace;
mod capture;

use super::scheduler::{self, Intake};
use super::state::{Environment, State};
use super::{Failure, Image, Runtime};
use crate::capability::process::{Exit, Role};
use crate::config::Mode;
use crate::context::TenantContext;
use crate::limits::deadline::TaskLimits;
use crate::limits::quota::Permit;
use crate::memory::{self, PreemptionFlag, WASM_PAGE};
use crate::telemetry::Counter;
use crate::wit::process::ExitReason;
use crate::wit::{FrameLayout, Guest, Readiness};
use futures_util::future::{join, poll_fn};
use hyper::StatusCode;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use wasmtime::component::{Accessor, TypedFunc, WasmList};
use wasmtime::{CallHook, Store, StoreContextMut};

/// The most that the guest may pass to the host in one call.
const MAX_CALL_BYTES: usize = 4 << 20;

/// One for the worker script, one for Wasmtime's own calls into the guest, and one that Wasmtime keeps spare.
const STACKS_OF_AN_INSTANCE: u64 = 3;

/// What an instance costs outside its own memory and stacks: Wasmtime's structures, and the kernel's page tables and
/// mappings. That is half of what a small one takes.
const HOST_BYTES_OF_AN_INSTANCE: u64 = 512 << 10;

/// The export `layout`. It is called by hand, since the generated bindings would copy the lists.
type Layout = TypedFunc<(u32,), ((WasmList<u8>, WasmList<u8>, FrameLayout),)>;

pub struct Instance {
    runtime: Arc<Runtime>,
    store: Store<State>,
    guest: Guest,
    layout: Layout,
    frames: FrameLayout,
    preemption: PreemptionFlag,
    /// The count of ticks when the guest last ran.
    last_tick: u64,
    /// The size of its memory, once it is ready to become an image.
    final_size: usize,
    _permits: [Permit; 3],
}

impl Instance {
    pub(super) async fn create(
        runtime: Arc<Runtime>,
        image: &Arc<Image>,
        environment: Environment,
        role: Role,
    ) -> Result<Self, Failure> {
        let permits = Self::take_permits(&environment.context)?;
        let disk = environment.context.disk.clone();
        let files = environment.files.clone();
        let state = State::new(environment, role, image);
        let mut store = Store::new(runtime.guest.engine(), state);
        store.limiter_async(|state| state);
        store.call_hook(on_call);
        let ((), made) =
            join(disk.await_count(&files), PreemptionFlag::of(instantiate(&runtime, image, &mut store))).await;
        let ((guest, layout, frames), preemption) = made.map_err(|error| Failure::of(error, &store.data().memory))?;
        store.set_hostcall_fuel(MAX_CALL_BYTES);
        store.data_mut().preemption = Some((preemption.clone(), runtime.ticker.clone()));
        Ok(Self { runtime, store, guest, layout, frames, preemption, last_tick: 0, final_size: 0, _permits: permits })
    }

    /// Hands a spare instance, which must equal its image, to a tenant.
    pub(super) async fn adopt(mut self, environment: Environment, role: Role, permits: [Permit; 3]) -> Self {
        self._permits = permits;
        environment.context.disk.await_count(&environment.files).await;
        let state = State::new(environment, role, &self.store.data().image);
        let old = std::mem::replace(self.store.data_mut(), state);
        self.store.data_mut().preemption = old.preemption;
        self.store.data_mut().memory.take_over(old.memory);
        self
    }

    pub(super) fn take_permits(context: &TenantContext) -> Result<[Permit; 3], Failure> {
        let instances = &context.quotas.instances;
        let stacks = &context.quotas.stacks;
        let memory = &context.quotas.memory;
        let permits =
            || Ok([instances.take(1)?, stacks.take(STACKS_OF_AN_INSTANCE)?, memory.take(HOST_BYTES_OF_AN_INSTANCE)?]);
        permits().map_err(Failure::NoRoom)
    }

    pub(super) fn rewind(&mut self) -> Result<(), Failure> {
        self.store.data_mut().rewind().map_err(|error| Failure::of(error, &self.store.data().memory))
    }

    pub fn register(&mut self, index: u32) {
        self.store.data_mut().register(index);
    }

    fn limits(&self) -> TaskLimits {
        TaskLimits::of_request(&self.store.data().context.config.limits)
    }

    /// Starts PHP, and in worker mode the application. Returns how many requests the instance can serve at once.
    pub async fn boot(&mut self) -> Result<usize, Failure> {
        let limits = self.limits();
        let readiness =
            self.drive(async |store, guest| scheduler::run_alone(store, limits, guest.call_boot(store)).await).await?;
        // A worker may now idle for hours, and what it has touched since the last tick has not been charged.
        self.store.data_mut().memory.settle();
        self.capacity(readiness)
    }

    fn capacity(&self, readiness: Readiness) -> Result<usize, Failure> {
        let State { memory, process, context, .. } = self.store.data();
        match readiness {
            Readiness::Failed => Err(memory.exhausted().map_or(Failure::NotReady, Failure::OutOfMemory)),
            Readiness::NeedsBlankImage => Err(Failure::NeedsBlankImage),
            // An instance that asks to exit while it boots would be replaced at once, again and again.
            _ if process.exit_reason.is_some() => Err(Failure::NotReady),
            _ if matches!(process.role, Role::AsyncWorker { .. }) => Ok(context.config.pool.async_fibers() as usize),
            Readiness::ManyRequests if context.config.site.mode == Mode::Worker => {
                Ok(context.config.pool.worker_max_fibers as usize)
            }
            Readiness::OneRequestAtATime | Readiness::ManyRequests => Ok(1),
        }
    }

    /// Serves until `intake` has no more work. If the instance asks to be replaced first, this returns the reason.
    pub async fn serve(&mut self, intake: &mut impl Intake, capacity: usize) -> Result<Option<ExitReason>, Failure> {
        self.drive(async |store, guest| scheduler::serve(store, guest, intake, capacity).await).await?;
        Ok(self.store.data().process.exit_reason)
    }

    /// Runs what follows the worker script's loop.
    pub async fn retire(mut self) -> Result<(), Failure> {
        let limits = self.limits();
        if self.store.data().mode() != Mode::Worker {
            return Ok(());
        }
        self.drive(async |store, guest| scheduler::run_alone(store, limits, guest.call_retire(store)).await).await
    }

    /// Runs PHP's command line, and returns its exit status.
    pub async fn run(mut self) -> Result<u8, Failure> {
        let limits = match &self.store.data().process.role {
            Role::CommandLine(program) => program.limits,
            Role::Server { .. } | Role::AsyncWorker { .. } => TaskLimits::default(),
        };
        match self.drive(async |store, guest| scheduler::run_alone(store, limits, guest.call_run(store)).await).await {
            Err(Failure::Exited(status)) => Ok(status),
            other => other.map(|()| 0),
        }
    }

    /// Runs the guest until `work` is done. If the guest fails, each request in flight gets an error response.
    async fn drive<R>(
        &mut self,
        work: impl AsyncFnOnce(&Accessor<State>, &Guest) -> wasmtime::Result<R>,
    ) -> Result<R, Failure> {
        let Self { runtime, store, guest, frames, preemption, last_tick, .. } = self;
        let meter = store.data().meter.clone();
        let result = {
            // An instance yields at each tick. Tokio's own budget would only make it poll its waits again and again.
            let mut running =
                pin!(tokio::task::unconstrained(store.run_concurrent(async |store| work(store, guest).await)));
            let mut step = |cx: &mut Context| {
                // A panic in the host is treated as a trap: it costs this instance, whose store is not run again.
                catch_unwind(AssertUnwindSafe(|| running.as_mut().poll(cx)))
                    .unwrap_or_else(|_| Poll::Ready(Err(wasmtime::format_err!("the host panicked"))))
            };
            poll_fn(|cx| runtime.ticker.during(preemption, last_tick, || meter.run(|| step(cx)))).await
        };
        result.flatten().map_err(|error| {
            if !error.is::<Exit>() {
                backtrace::report(&error, store, frames);
            }
            let failure = Failure::of(error, &store.data().memory);
            let (cause, status) = match failure {
                Failure::Overdue(_) => ("time", StatusCode::GATEWAY_TIMEOUT),
                Failure::OutOfMemory(_) => ("memory", StatusCode::INTERNAL_SERVER_ERROR),
                _ => ("crash", StatusCode::INTERNAL_SERVER_ERROR),
            };
            let State { tasks, context, .. } = store.data_mut();
            context.account.add(Counter::Dropped, "", tasks.abandon(status));
            context.account.add(Counter::Traps, cause, (!matches!(failure, Failure::Exited(_))).into());
            failure
        })
    }
}

async fn instantiate(
    runtime: &Runtime,
    image: &Image,
    store: &mut Store<State>,
) -> wasmtime::Result<(Guest, Layout, FrameLayout)> {
    let instance = runtime.guest.instantiate_async(&mut *store).await?;
    let layout: Layout = instance.get_typed_func(&mut *store, "layout")?;
    store.set_hostcall_fuel(usize::MAX);
    let ((whole, flag, frames),) =
        layout.call_async(&mut *store, ((image.memory.size / WASM_PAGE).try_into()?,)).await?;
    memory::locate(store, &whole, &flag)?;
    Ok((Guest::new(store, &instance)?, layout, frames))
}

fn on_call(mut store: StoreContextMut<State>, call: CallHook) -> wasmtime::Result<()> {
    match call {
        CallHook::CallingWasm => store.data_mut().memory.stacks.enter(),
        CallHook::ReturningFromWasm => {
            let state = store.data_mut();
            state.memory.stacks.leave(&state.meter);
        }
        CallHook::CallingHost | CallHook::ReturningFromHost => {}
    }
    Ok(())
}
