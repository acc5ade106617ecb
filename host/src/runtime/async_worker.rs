//! An async worker: an instance that runs the calls of `oxphp_async()`, from its start to its end.

use super::scheduler::{IdleTimer, Intake};
use super::{Failure, Instance, contain_panic};
use crate::async_call::Call;
use crate::capability::programs::Launch;
use crate::context::TenantContext;
use crate::telemetry::tenant_log;
use std::task::{Context, Poll};

/// Runs the worker until it is idle for too long, or lost. `start` resolves to the booted instance, the number of calls
/// that it can run at once, and the name of its image.
pub async fn run(
    start: impl Future<Output = Result<(Instance, usize, &'static str), Failure>>,
    context: &TenantContext,
    launcher: &dyn Launch,
    index: u32,
) {
    let log = &context.log;
    let worker = index;
    let (mut instance, capacity, image) = match contain_panic(start).await {
        Ok(started) => started,
        Err(failure) => {
            match failure {
                Failure::NoRoom(setting) => log.limit_reached(setting, "there is no room for another async worker"),
                _ => tenant_log!(log, ERROR, event = "start_failed", worker, "cannot start an async worker: {failure}"),
            }
            return context.capabilities.calls.note_failed_start(index, &failure.to_string());
        }
    };
    tenant_log!(log, DEBUG, event = "async_worker_started", worker, image, "started an async worker");
    let idle = IdleTimer::new(context.config.pool.php_workers_idle_seconds);
    let mut intake = CallIntake { launcher, context, index: Some(index), is_offered: true, idle };
    let served = contain_panic(instance.serve(&mut intake, capacity)).await;
    intake.leave();
    let ended = match served {
        Ok(_) => instance.retire().await,
        Err(failure) => Err(failure),
    };
    match ended {
        Ok(()) => tenant_log!(log, DEBUG, event = "async_worker_retired", worker, "retired an async worker"),
        Err(failure) => tenant_log!(log, ERROR, event = "instance_lost", worker, "lost an async worker: {failure}"),
    }
}

/// Takes calls from the tenant's queue, and keeps the queue informed of whether this worker is free.
struct CallIntake<'a> {
    launcher: &'a dyn Launch,
    context: &'a TenantContext,
    /// The worker's index in the queue. `None` once it has left the queue.
    index: Option<u32>,
    is_offered: bool,
    idle: IdleTimer,
}

impl CallIntake<'_> {
    fn starter(&self) -> impl FnMut(u32) {
        |index| self.launcher.start_async_worker(index)
    }
}

impl Intake for CallIntake<'_> {
    type Work = Call;

    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Call>> {
        let Some(index) = self.index else { return Poll::Ready(None) };
        let timeout = self.context.config.pool.php_workers_idle_seconds;
        let is_idle_timeout = is_idle && self.idle.since(cx).elapsed() >= timeout;
        let next = self.context.capabilities.calls.take(index, cx.waker(), is_idle, is_idle_timeout, self.starter());
        self.is_offered = next.is_pending();
        match next {
            Poll::Ready(None) => self.index = None,
            Poll::Ready(Some(_)) => self.idle.reset(),
            Poll::Pending => {}
        }
        next
    }

    fn withdraw(&mut self) {
        if let Some(index) = self.index
            && self.is_offered
        {
            self.is_offered = false;
            self.context.capabilities.calls.note_busy(index, self.starter());
        }
    }

    fn leave(&mut self) {
        if let Some(index) = self.index.take() {
            self.context.capabilities.calls.note_gone(index, self.starter());
        }
    }
}
