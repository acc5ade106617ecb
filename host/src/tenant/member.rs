//! The life of one instance in a tenant's pool: start, serve, retire.

use super::images::{self, Origin};
use super::pool::{Pool, Setback};
use crate::capability::http::{Exchange, OnSlowClient};
use crate::capability::process::Role;
use crate::capability::wit::process::ExitReason;
use crate::config::Mode;
use crate::runtime::{Failure, IdleTimer, Instance, Intake, MEMORY_TO_START, contain_panic};
use crate::telemetry::{Counter, tenant_log, with_requests};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::task::{Context, Poll};

/// Also says how many requests it can serve at once, and which image it came from.
type Started = (Instance, usize, &'static str, Origin);

/// Boxed, since it can come to start another.
pub fn live(pool: Arc<Pool>, index: u32) -> BoxFuture<'static, ()> {
    with_requests(async move { live_from(&pool, index, start(&pool, index)).await }).boxed()
}

/// Gives the pool its place back however the instance ends, also by a panic.
pub(super) async fn live_from(pool: &Arc<Pool>, index: u32, start: impl Future<Output = anyhow::Result<Started>>) {
    pool.halted.run_until_cancelled(start_and_serve(pool, index, start)).await;
    pool.note_end();
}

async fn start_and_serve(pool: &Arc<Pool>, index: u32, start: impl Future<Output = anyhow::Result<Started>>) {
    let (log, worker) = (&pool.context.log, index);
    let fault = match contain_panic(start).await {
        Ok((instance, capacity, image, origin)) => {
            let served = contain_panic(async {
                let seat = Seat::new(pool.clone(), index, origin);
                pool.note_start();
                pool.context.account.count(Counter::Spawned);
                tenant_log!(log, DEBUG, event = "instance_started", worker, image, "started an instance");
                serve(seat, instance, capacity).await
            });
            if let Err(failure) = served.await {
                tenant_log!(log, ERROR, event = "instance_lost", worker, "lost an instance: {failure}");
            }
            return;
        }
        Err(fault) => fault,
    };
    let lack_of_room = match fault.downcast_ref() {
        Some(Failure::NoRoom(setting)) => Some(*setting),
        // The memory that other tenants or an older generation hold can come free.
        Some(Failure::OutOfMemory(setting))
            if pool.shared.resources.is_mostly_used() || !pool.generation.is_alone() =>
        {
            Some(*setting)
        }
        _ => None,
    };
    if let Some(setting) = lack_of_room {
        pool.note_failed_start(index, Setback::NoRoom);
        log.limit_reached(setting, "there is no room for another instance");
    } else {
        let retry_in = pool.note_failed_start(index, Setback::Broken);
        tenant_log!(log, ERROR, event = "start_failed", worker, ?retry_in, "cannot start: {fault:#}");
    }
}

async fn serve(mut seat: Seat, mut instance: Instance, capacity: usize) -> Result<(), Failure> {
    let (log, worker) = (seat.pool.context.log.clone(), seat.index);
    instance.enrol(worker);
    let exit_reason = instance.serve(&mut seat, capacity).await?;
    drop(seat);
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

async fn start(pool: &Arc<Pool>, index: u32) -> anyhow::Result<Started> {
    pool.context.quotas.memory.has_room(MEMORY_TO_START).map_err(Failure::NoRoom)?;
    let origin = Origin::choose(pool).await?;
    let (launcher, files, role) = (pool.launcher(), pool.folders.open()?, || Role::Server { index });
    if let Some(own) = &origin.own {
        let mut instance = Instance::new(&launcher, &own.image, pool.context.clone(), files.clone(), role()).await?;
        // The instance hears of changed scripts only from its start on. A snapshot is looked at before each request.
        if pool.context.config.site.mode == Mode::Snapshot || own.is_fresh(pool).await {
            let capacity = instance.boot().await?;
            return Ok((instance, capacity, "own", origin));
        }
    }
    let (instance, capacity, image) = launcher.start(&pool.context, &files, role, |new| new.boot().boxed()).await?;
    Ok((instance, capacity, image, origin))
}

/// An instance's hold on its place in the pool.
struct Seat {
    pool: Arc<Pool>,
    index: u32,
    origin: Origin,
    standing: Standing,
    idle: IdleTimer,
    /// None for a worker, whose application may count on how many there are.
    on_slow_client: Option<OnSlowClient>,
}

#[derive(PartialEq)]
enum Standing {
    Offered,
    Withdrawn,
    Left,
}

impl Seat {
    fn new(pool: Arc<Pool>, index: u32, origin: Origin) -> Self {
        let idle = IdleTimer::new(pool.context.config.pool.php_workers_idle_seconds);
        let on_slow_client = (pool.context.config.site.mode != Mode::Worker).then(|| {
            let pool = pool.clone();
            Arc::new(move || pool.set_aside(index)) as OnSlowClient
        });
        Self { pool, index, origin, standing: Standing::Offered, idle, on_slow_client }
    }
}

impl Intake for Seat {
    type Work = Exchange;

    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Exchange>> {
        images::heed_news(&self.pool);
        match self.origin.poll_is_outdated(&self.pool, cx) {
            Poll::Ready(false) => {}
            Poll::Ready(true) => {
                self.leave();
                return Poll::Ready(None);
            }
            Poll::Pending => {
                self.pool.hold(self.index);
                return Poll::Pending;
            }
        }
        let idle_since = is_idle.then(|| self.idle.since(cx));
        let mut next = self.pool.take(self.index, cx.waker(), idle_since);
        self.standing = match next {
            Poll::Pending => Standing::Offered,
            Poll::Ready(Some(_)) => Standing::Withdrawn,
            Poll::Ready(None) => Standing::Left,
        };
        if next.is_ready() {
            self.idle.reset();
        }
        if let Poll::Ready(Some(exchange)) = &mut next {
            exchange.on_slow_client.clone_from(&self.on_slow_client);
        }
        next
    }

    fn withdraw(&mut self) {
        if self.standing == Standing::Offered {
            self.standing = Standing::Withdrawn;
            self.pool.withdraw(self.index);
        }
    }

    fn leave(&mut self) {
        if std::mem::replace(&mut self.standing, Standing::Left) != Standing::Left {
            self.pool.leave(self.index);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}
