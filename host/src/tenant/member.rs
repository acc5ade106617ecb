//! The life of one instance in a tenant's pool: start, serve, retire.

use super::pool::Pool;
use crate::capability::http::Exchange;
use crate::capability::process::Role;
use crate::capability::wit::process::ExitReason;
use crate::runtime::{Failure, Instance, Intake};
use crate::telemetry::tenant_log;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::time::{Instant, Sleep};

/// Boxed, since it can come to start another.
pub fn live(pool: Arc<Pool>, index: u32) -> BoxFuture<'static, ()> {
    let life = async move {
        let log = &pool.grants.log;
        match start(&pool, index).await {
            Ok((instance, capacity)) => {
                pool.note_start();
                tenant_log!(log, DEBUG, event = "instance_started", worker = index, "started an instance");
                if let Err(failure) = serve(&pool, index, instance, capacity).await {
                    tenant_log!(log, ERROR, event = "instance_lost", worker = index, "lost an instance: {failure}");
                }
            }
            Err(failure) => {
                let retry_in = pool.note_failed_start(index);
                tenant_log!(log, ERROR, event = "start_failed", worker = index, ?retry_in, "cannot start: {failure}");
            }
        }
        pool.note_end();
    };
    life.boxed()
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

async fn start(pool: &Pool, index: u32) -> Result<(Instance, usize), Failure> {
    let mut instance = Instance::new(pool.runtime.clone(), pool.grants.clone(), Role::Server { index }).await?;
    let capacity = instance.boot().await?;
    Ok((instance, capacity))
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

    /// The timer is set again only when it rings, not for each request.
    fn has_idled(&mut self, context: &mut Context) -> bool {
        let idle_time = self.pool.grants.config.pool.idle_time;
        let mut due = *self.idle_since.get_or_insert_with(Instant::now) + idle_time;
        let mut has_idled = false;
        while self.idle_timer.poll_unpin(context).is_ready() {
            if due <= Instant::now() {
                (has_idled, due) = (true, Instant::now() + idle_time);
            }
            self.idle_timer.as_mut().reset(due);
        }
        has_idled
    }
}

impl Intake for Seat {
    fn poll_next(&mut self, context: &mut Context, is_idle: bool) -> Poll<Option<Exchange>> {
        let has_idled = is_idle && self.has_idled(context);
        let next = self.pool.take(self.index, context.waker(), has_idled);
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
