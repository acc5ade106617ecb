//! Where a tenant's instances come from, and which threads they run on.

use super::{Failure, Instance, Lane, Runtime};
use crate::capability::Grants;
use crate::capability::files::Namespace;
use crate::capability::process::Role;
use crate::capability::programs::Launch;
use crate::telemetry::tenant_log;
use futures_util::future::{BoxFuture, FutureExt};
use std::sync::Arc;

/// The status of a native PHP that has crashed with SIGABRT.
pub const CRASHED: u8 = 134;

#[derive(Clone)]
pub struct Launcher {
    pub runtime: Arc<Runtime>,
    /// With none, the current Tokio runtime's threads.
    pub lane: Option<Arc<Lane>>,
}

impl Launcher {
    pub async fn command(self, grants: Arc<Grants>, files: Arc<Namespace>, role: Role) -> Result<u8, Failure> {
        Instance::new(&self, &self.runtime.blank_image, grants, files, role).await?.run().await
    }
}

impl Launch for Launcher {
    fn run(&self, grants: Arc<Grants>, files: Arc<Namespace>, role: Role) -> BoxFuture<'static, u8> {
        let (log, ended) = (grants.log.clone(), self.clone().command(grants, files, role));
        let report =
            move |failure: &Failure| tenant_log!(log, ERROR, event = "instance_lost", "lost a program: {failure}");
        ended.map(move |ended| ended.inspect_err(report).unwrap_or(CRASHED)).boxed()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        match &self.lane {
            Some(lane) => lane.spawn(task).detach(),
            None => drop(tokio::spawn(task)),
        }
    }
}
