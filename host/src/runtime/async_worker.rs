//! The life of an instance that runs a tenant's async tasks.

use super::scheduler::{IdleTimer, Intake};
use super::{Failure, Instance, contain_panic};
use crate::async_call::Call;
use crate::capability::programs::Launch;
use crate::context::TenantContext;
use crate::telemetry::tenant_log;
use std::task::{Context, Poll};

/// `start` gives the booted instance, how many calls it can run at once, and the name of its image.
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
    let mut desk = Desk { launcher, context, index: Some(index), is_offered: true, idle };
    let served = contain_panic(instance.serve(&mut desk, capacity)).await;
    desk.leave();
    let ended = match served {
        Ok(_) => instance.retire().await,
        Err(failure) => Err(failure),
    };
    match ended {
        Ok(()) => tenant_log!(log, DEBUG, event = "async_worker_retired", worker, "retired an async worker"),
        Err(failure) => tenant_log!(log, ERROR, event = "instance_lost", worker, "lost an async worker: {failure}"),
    }
}

struct Desk<'a> {
    launcher: &'a dyn Launch,
    context: &'a TenantContext,
    /// None once it has left.
    index: Option<u32>,
    is_offered: bool,
    idle: IdleTimer,
}

impl Desk<'_> {
    fn starter(&self) -> impl FnMut(u32) {
        |index| self.launcher.start_async_worker(index)
    }
}

impl Intake for Desk<'_> {
    type Work = Call;

    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Call>> {
        let Some(index) = self.index else { return Poll::Ready(None) };
        let most = self.context.config.pool.php_workers_idle_seconds;
        let has_idled = is_idle && self.idle.since(cx).elapsed() >= most;
        let next = self.context.capabilities.calls.take(index, cx.waker(), is_idle, has_idled, self.starter());
        self.is_offered = next.is_pending();
        match next {
            Poll::Ready(None) => self.index = None,
            Poll::Ready(Some(_)) => self.idle.reset(),
            Poll::Pending => {}
        }
        next
    }

    fn withdraw(&mut self) {
        if let Some(index) = self.index.filter(|_| std::mem::take(&mut self.is_offered)) {
            self.context.capabilities.calls.note_busy(index, self.starter());
        }
    }

    fn leave(&mut self) {
        if let Some(index) = self.index.take() {
            self.context.capabilities.calls.note_gone(index, self.starter());
        }
    }
}
