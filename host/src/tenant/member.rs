//! The life of one instance in a tenant's pool: start, serve, retire.

use super::pool::{Pool, Setback};
use crate::capability::http::Exchange;
use crate::capability::process::Role;
use crate::capability::wit::process::ExitReason;
use crate::runtime::{Failure, Image, Instance, Intake};
use crate::telemetry::tenant_log;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use tokio::time::{Instant, Sleep};

/// With less memory left than this, another instance would only die, and might take one that is serving with it.
const MEMORY_TO_START: u64 = 4 << 20;

/// Boxed, since it can come to start another.
pub fn live(pool: Arc<Pool>, index: u32) -> BoxFuture<'static, ()> {
    let life = async move {
        pool.halted.run_until_cancelled(start_and_serve(&pool, index)).await;
        pool.note_end();
    };
    life.boxed()
}

async fn start_and_serve(pool: &Arc<Pool>, index: u32) {
    let (log, worker) = (&pool.grants.log, index);
    let fault = match start(pool, index).await {
        Ok((instance, capacity, image)) => {
            pool.note_start();
            tenant_log!(log, DEBUG, event = "instance_started", worker, image, "started an instance");
            if let Err(failure) = serve(pool, index, instance, capacity).await {
                tenant_log!(log, ERROR, event = "instance_lost", worker, "lost an instance: {failure}");
            }
            return;
        }
        Err(fault) => fault,
    };
    match fault.downcast_ref() {
        Some(Failure::NoRoom(setting)) => {
            pool.note_failed_start(index, Setback::NoRoom);
            log.limit_reached(setting, "there is no room for another instance");
        }
        _ => {
            let retry_in = pool.note_failed_start(index, Setback::Broken);
            tenant_log!(log, ERROR, event = "start_failed", worker, ?retry_in, "cannot start: {fault:#}");
        }
    }
}

async fn serve(pool: &Arc<Pool>, index: u32, mut instance: Instance, capacity: usize) -> Result<(), Failure> {
    let (log, worker) = (&pool.grants.log, index);
    let exit_reason = instance.serve(&mut Seat::new(pool.clone(), index), capacity).await?;
    match exit_reason.map(ExitReason::name) {
        Some(reason) => tenant_log!(log, INFO, event = "recycled", worker, reason, "Worker mode thread recycled"),
        None => tenant_log!(log, DEBUG, event = "retired", worker, "retired an instance that is not needed"),
    }
    instance.retire().await
}

/// Also returns how many requests it can serve at once, and which image it came from.
async fn start(pool: &Pool, index: u32) -> anyhow::Result<(Instance, usize, &'static str)> {
    pool.grants.memory.has_room(MEMORY_TO_START).map_err(Failure::NoRoom)?;
    let (runtime, files) = (&pool.shared.runtime, pool.folders.open()?);
    let start_from = async |image: &Image, name| {
        let (grants, role) = (pool.grants.clone(), Role::Server { index });
        let mut instance = Instance::new(&pool.launcher(), image, grants, files.clone(), role).await?;
        instance.boot().await.map(|capacity| (instance, capacity, name))
    };
    if let Some(base) = runtime.base_image.get().filter(|_| !pool.needs_blank_image.load(Relaxed)) {
        match start_from(base, "base").await {
            Err(Failure::NeedsBlankImage) => pool.needs_blank_image.store(true, Relaxed),
            started => return Ok(started?),
        }
    }
    Ok(start_from(&runtime.blank_image, "blank").await?)
}

/// An instance's hold on its place in the pool.
struct Seat {
    pool: Arc<Pool>,
    index: u32,
    standing: Standing,
    idle_since: Option<Instant>,
    idle_timer: Pin<Box<Sleep>>,
}

#[derive(PartialEq)]
enum Standing {
    Offered,
    Withdrawn,
    Left,
}

impl Seat {
    fn new(pool: Arc<Pool>, index: u32) -> Self {
        let idle_timer = Box::pin(tokio::time::sleep_until(Instant::now()));
        Self { pool, index, standing: Standing::Offered, idle_since: None, idle_timer }
    }

    /// Sees that the instance is woken when it has idled too long. The timer is set again only when it rings, not for
    /// each request.
    fn idle(&mut self, context: &mut Context) -> Instant {
        let idle_time = self.pool.grants.config.pool.php_workers_idle_seconds;
        let since = *self.idle_since.get_or_insert_with(Instant::now);
        while self.idle_timer.poll_unpin(context).is_ready() {
            self.idle_timer
                .as_mut()
                .reset(if since.elapsed() < idle_time { since } else { Instant::now() } + idle_time);
        }
        since
    }
}

impl Intake for Seat {
    fn poll_next(&mut self, context: &mut Context, is_idle: bool) -> Poll<Option<Exchange>> {
        let idle_since = is_idle.then(|| self.idle(context));
        let next = self.pool.take(self.index, context.waker(), idle_since);
        self.standing = match next {
            Poll::Pending => Standing::Offered,
            Poll::Ready(Some(_)) => Standing::Withdrawn,
            Poll::Ready(None) => Standing::Left,
        };
        if next.is_ready() {
            self.idle_since = None;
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
