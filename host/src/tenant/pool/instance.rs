//! The task of one instance in a pool: it starts the instance, feeds it requests, and retires it.

use super::driver::Pool;
use super::state::StartFailure;
use crate::capability::process::Role;
use crate::config::{Limit, Mode};
use crate::exchange::{Exchange, OnSlowClient};
use crate::runtime::{Failure, IdleTimer, Instance, Intake, MEMORY_TO_START, contain_panic};
use crate::telemetry::{Counter, tenant_log, with_request_scope};
use crate::tenant::images::ImageLease;
use crate::wit::process::ExitReason;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::task::{Context, Poll};

/// Runs an instance in the slot at `index`. The pool gets the slot back however the instance ends, even by a panic.
pub fn run(pool: Arc<Pool>, index: u32) -> BoxFuture<'static, ()> {
    let task = async move {
        pool.generation.halted.run_until_cancelled(start_and_serve(&pool, index)).await;
        pool.on_exit();
    };
    with_request_scope(task).boxed()
}

async fn start_and_serve(pool: &Arc<Pool>, index: u32) {
    let Started { instance, concurrency, image, lease } = match contain_panic(start(pool, index)).await {
        Ok(started) => started,
        Err(error) => return report_failed_start(pool, index, &error),
    };
    let log = &pool.context.log;
    let served = contain_panic(async {
        let intake = PoolIntake::new(pool.clone(), index, lease);
        pool.on_started();
        pool.context.account.count(Counter::Spawned);
        tenant_log!(log, DEBUG, event = "instance_started", worker = index, image, "started an instance");
        serve(intake, instance, concurrency).await
    });
    if let Err(failure) = served.await {
        tenant_log!(log, ERROR, event = "instance_lost", worker = index, "lost an instance: {failure}");
    }
}

struct Started {
    instance: Instance,
    /// How many requests it can serve at once.
    concurrency: usize,
    /// The kind of image that it has started from, for the log.
    image: &'static str,
    lease: ImageLease,
}

/// Starts from the tenant's own image if it has a usable one, and otherwise from the base or the blank image.
async fn start(pool: &Pool, index: u32) -> anyhow::Result<Started> {
    let context = &pool.context;
    context.quotas.memory.has_room(MEMORY_TO_START).map_err(Failure::NoRoom)?;
    let lease = ImageLease::acquire(&pool.images).await?;
    let launcher = pool.generation.launcher();
    let files = pool.generation.folders.open()?;
    let role = || Role::Server { index };
    if let Some(own) = lease.own_image() {
        let mut instance = launcher.instantiate(&own.image, context.clone(), files.clone(), role()).await?;
        // An instance is told only of scripts that change after it was created, so the image is checked again now.
        // A snapshot need not be, since it is checked before each request.
        if context.config.site.mode == Mode::Snapshot || pool.images.is_fresh(own).await {
            let concurrency = instance.boot().await?;
            return Ok(Started { instance, concurrency, image: "own", lease });
        }
    }
    let (instance, concurrency, image) = launcher.start(context, &files, role, |new| new.boot().boxed()).await?;
    Ok(Started { instance, concurrency, image, lease })
}

fn report_failed_start(pool: &Arc<Pool>, index: u32, error: &anyhow::Error) {
    let log = &pool.context.log;
    if let Some(limit) = temporary_shortage(pool, error) {
        pool.on_failed_start(index, StartFailure::NoRoom);
        log.limit_reached(limit, "there is no room for another instance");
    } else {
        let retry_in = pool.on_failed_start(index, StartFailure::Broken);
        tenant_log!(log, ERROR, event = "start_failed", worker = index, ?retry_in, "cannot start: {error:#}");
    }
}

/// The limit that a start has run into, if it may succeed later with no change to the tenant.
fn temporary_shortage(pool: &Pool, error: &anyhow::Error) -> Option<Limit> {
    // Memory that other tenants or an older generation hold may be freed.
    let do_others_hold_memory = || pool.registry.resources.quotas.is_mostly_used() || !pool.generation.is_alone();
    match error.downcast_ref()? {
        Failure::NoRoom(limit) => Some(*limit),
        Failure::OutOfMemory(limit) if do_others_hold_memory() => Some(*limit),
        _ => None,
    }
}

async fn serve(mut intake: PoolIntake, mut instance: Instance, concurrency: usize) -> Result<(), Failure> {
    let log = intake.pool.context.log.clone();
    let worker = intake.index;
    instance.register(worker);
    let exit_reason = instance.serve(&mut intake, concurrency).await?;
    // This frees the slot, so that a replacement need not wait while the worker script runs to its end.
    drop(intake);
    match exit_reason.map(ExitReason::name) {
        Some(reason) => {
            log.account.count(Counter::Recycles);
            log.account.add(Counter::RecyclesByReason, reason, 1);
            tenant_log!(log, INFO, event = "recycled", worker, reason, "Worker mode thread recycled");
        }
        None => {
            log.account.count(Counter::Retired);
            tenant_log!(log, DEBUG, event = "retired", worker, "retired an instance that is not needed");
        }
    }
    instance.retire().await
}

/// An instance's source of requests. It holds the instance's slot in the pool, and frees that when it is dropped.
struct PoolIntake {
    pool: Arc<Pool>,
    index: u32,
    lease: ImageLease,
    status: Status,
    idle: IdleTimer,
    /// `None` in worker mode, where an application may rely on the number of workers.
    on_slow_client: Option<OnSlowClient>,
}

/// What the pool was last told, so that it is not locked to be told the same again.
#[derive(PartialEq)]
enum Status {
    Available,
    Busy,
    /// The slot is free, and may already belong to another instance.
    Left,
}

impl PoolIntake {
    fn new(pool: Arc<Pool>, index: u32, lease: ImageLease) -> Self {
        let idle = IdleTimer::new(pool.context.config.pool.php_workers_idle_seconds);
        let on_slow_client = (pool.context.config.site.mode != Mode::Worker).then(|| {
            let pool = pool.clone();
            Arc::new(move || pool.update_state(|state| state.on_slow_client(index))) as OnSlowClient
        });
        Self { pool, index, lease, status: Status::Available, idle, on_slow_client }
    }
}

impl Intake for PoolIntake {
    type Work = Exchange;

    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Exchange>> {
        self.pool.images.renew_if_scripts_were_compiled();
        match self.lease.poll_is_outdated(&self.pool.images, cx) {
            Poll::Ready(false) => {}
            Poll::Ready(true) => {
                self.leave();
                return Poll::Ready(None);
            }
            Poll::Pending => {
                self.pool.update_state(|state| state.on_brief_delay(self.index));
                return Poll::Pending;
            }
        }
        let idle_since = is_idle.then(|| self.idle.since(cx));
        let mut next = self.pool.poll_request(self.index, cx.waker(), idle_since);
        match &mut next {
            Poll::Pending => self.status = Status::Available,
            Poll::Ready(Some(exchange)) => {
                self.status = Status::Busy;
                exchange.on_slow_client.clone_from(&self.on_slow_client);
            }
            Poll::Ready(None) => self.status = Status::Left,
        }
        if next.is_ready() {
            self.idle.reset();
        }
        next
    }

    fn withdraw(&mut self) {
        if self.status == Status::Available {
            self.status = Status::Busy;
            self.pool.update_state(|state| state.on_busy(self.index));
        }
    }

    fn leave(&mut self) {
        if self.status != Status::Left {
            self.status = Status::Left;
            self.pool.update_state(|state| state.on_leave(self.index));
        }
    }
}

impl Drop for PoolIntake {
    fn drop(&mut self) {
        self.leave();
    }
}
