//! The life of an instance that runs a tenant's async tasks.

use super::scheduler::{IdleTimer, Intake};
use super::{Failure, Launcher, contain_panic};
use crate::capability::process::Role;
use crate::capability::programs::Launch;
use crate::capability::promises::Call;
use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::telemetry::tenant_log;
use futures_util::FutureExt;
use std::sync::Arc;
use std::task::{Context, Poll};

pub async fn live(launcher: Launcher, context: Arc<TenantContext>, files: Arc<Namespace>, index: u32) {
    let (log, worker) = (context.log.clone(), index);
    let started = launcher.start(&context, &files, || Role::AsyncWorker { index }, |instance| instance.boot().boxed());
    let (mut instance, capacity, image) = match contain_panic(started).await {
        Ok(started) => started,
        Err(failure) => {
            match failure {
                Failure::NoRoom(setting) => log.limit_reached(setting, "there is no room for another async worker"),
                _ => tenant_log!(log, ERROR, event = "start_failed", worker, "cannot start an async worker: {failure}"),
            }
            return context.calls.note_failed_start(index, &failure.to_string());
        }
    };
    tenant_log!(log, DEBUG, event = "async_worker_started", worker, image, "started an async worker");
    let idle = IdleTimer::new(context.config.pool.php_workers_idle_seconds);
    let mut desk = Desk { launcher, context, files, index: Some(index), is_offered: true, idle };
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

struct Desk {
    launcher: Launcher,
    context: Arc<TenantContext>,
    files: Arc<Namespace>,
    /// None once it has left.
    index: Option<u32>,
    is_offered: bool,
    idle: IdleTimer,
}

impl Desk {
    fn starter(&self) -> impl FnMut(u32) {
        |index| self.launcher.start_async_worker(self.context.clone(), self.files.clone(), index)
    }
}

impl Intake for Desk {
    type Work = Call;

    fn poll_next(&mut self, cx: &mut Context, is_idle: bool) -> Poll<Option<Call>> {
        let Some(index) = self.index else { return Poll::Ready(None) };
        let most = self.context.config.pool.php_workers_idle_seconds;
        let has_idled = is_idle && self.idle.since(cx).elapsed() >= most;
        let next = self.context.calls.take(index, cx.waker(), is_idle, has_idled, self.starter());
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
            self.context.calls.note_busy(index, self.starter());
        }
    }

    fn leave(&mut self) {
        if let Some(index) = self.index.take() {
            self.context.calls.note_gone(index, self.starter());
        }
    }
}
