//! Starts a tenant's instances, from the right image and on the right threads.

use super::state::Environment;
use super::{Failure, Image, Instance, RunQueue, Runtime, Spares, async_worker};
use crate::capability::process::Role;
use crate::capability::programs::Launch;
use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::telemetry::{tenant_log, with_request_scope};
use futures_util::future::{BoxFuture, FutureExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The exit status of a native PHP that has crashed with SIGABRT.
pub const CRASHED: u8 = 134;

/// No instance is started with less memory left than this. It would die, and might make a serving one die too.
pub const MEMORY_TO_START: u64 = 4 << 20;

#[derive(Clone)]
pub struct Launcher {
    pub runtime: Arc<Runtime>,
    /// The tenant's run queue. With none, tasks run on the current Tokio runtime.
    pub run_queue: Option<Arc<RunQueue>>,
    /// The base image and its spare instances. With none, instances start from the blank image.
    pub base: Option<Arc<Spares>>,
    /// Tracks the async workers, so that the tenant can wait for them when it shuts down.
    pub tracker: TaskTracker,
    /// Ends the async workers at once when it is cancelled.
    pub halted: CancellationToken,
}

impl Launcher {
    /// A launcher that belongs to no served tenant, as for `kraal run` and for the base image.
    pub fn standalone(runtime: Arc<Runtime>, run_queue: Option<Arc<RunQueue>>) -> Self {
        Self { runtime, run_queue, base: None, tracker: TaskTracker::new(), halted: CancellationToken::new() }
    }

    pub(super) fn environment(&self, context: Arc<TenantContext>, files: Arc<Namespace>) -> Environment {
        let launcher = TenantLauncher { launcher: self.clone(), context: context.clone(), files: files.clone() };
        Environment { context, files, launcher: Arc::new(launcher) }
    }

    /// A new instance of `image`, in which nothing has run yet.
    pub async fn instantiate(
        &self,
        image: &Arc<Image>,
        context: Arc<TenantContext>,
        files: Arc<Namespace>,
        role: Role,
    ) -> Result<Instance, Failure> {
        Instance::create(self.runtime.clone(), image, self.environment(context, files), role).await
    }

    /// Starts an instance and runs `begin` in it. It uses the base image, unless `begin` finds that the tenant's
    /// settings need the blank one. Returns the instance, the result of `begin` and the image's name.
    pub async fn start<R>(
        &self,
        context: &Arc<TenantContext>,
        files: &Arc<Namespace>,
        role: impl Fn() -> Role,
        begin: for<'a> fn(&'a mut Instance) -> BoxFuture<'a, Result<R, Failure>>,
    ) -> Result<(Instance, R, &'static str), Failure> {
        context.quotas.memory.has_room(MEMORY_TO_START).map_err(Failure::NoRoom)?;
        if let Some(base) = self.base.as_ref().filter(|_| !context.needs_blank_image.load(Relaxed)) {
            let environment = self.environment(context.clone(), files.clone());
            let mut instance = base.instance_for(environment, self.run_queue.clone(), role()).await?;
            match begin(&mut instance).await {
                Err(Failure::NeedsBlankImage) => context.needs_blank_image.store(true, Relaxed),
                begun => return Ok((instance, begun?, "base")),
            }
        }
        let mut instance = self.instantiate(&self.runtime.blank_image, context.clone(), files.clone(), role()).await?;
        let begun = begin(&mut instance).await?;
        Ok((instance, begun, "blank"))
    }

    /// Runs PHP's command line in an instance of its own, and returns its exit status.
    pub async fn command(self, context: Arc<TenantContext>, files: Arc<Namespace>, role: Role) -> Result<u8, Failure> {
        self.instantiate(&self.runtime.blank_image, context, files, role).await?.run().await
    }
}

/// Starts more instances of one tenant, for its programs and its async calls.
#[derive(Clone)]
struct TenantLauncher {
    launcher: Launcher,
    context: Arc<TenantContext>,
    files: Arc<Namespace>,
}

impl TenantLauncher {
    async fn run_async_worker(self, index: u32) {
        let role = || Role::AsyncWorker { index };
        let start = self.launcher.start(&self.context, &self.files, role, |instance| instance.boot().boxed());
        async_worker::run(start, &self.context, &self, index).await;
    }
}

impl Launch for TenantLauncher {
    fn run(&self, role: Role) -> BoxFuture<'static, u8> {
        let log = self.context.log.clone();
        let ended = self.launcher.clone().command(self.context.clone(), self.files.clone(), role);
        let report =
            move |failure: &Failure| tenant_log!(log, ERROR, event = "instance_lost", "lost a program: {failure}");
        with_request_scope(ended.map(move |ended| ended.inspect_err(report).unwrap_or(CRASHED))).boxed()
    }

    fn start_async_worker(&self, index: u32) {
        let worker = with_request_scope(self.clone().run_async_worker(index));
        let worker = self.launcher.halted.clone().run_until_cancelled_owned(worker).map(drop);
        self.spawn(self.launcher.tracker.track_future(worker).boxed());
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.launcher.run_queue {
            Some(run_queue) => run_queue.spawn(task).detach(),
            None => drop(tokio::spawn(task)),
        }
    }
}
