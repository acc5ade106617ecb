//! The one context of a server's process: what all of its tenants share.

use super::generation::Generations;
use super::images::ImageStore;
use super::job_gate::JobGate;
use super::pool::{self, PoolRegistry};
use super::shared_runtime::SharedRuntime;
use crate::context::ServerResources;
use crate::runtime::Runtime;
use anyhow::Result;
use std::path::Path;
use std::sync::Arc;

pub struct ProcessContext {
    /// The server's quotas, network and exporters.
    pub resources: Arc<ServerResources>,
    pub(super) runtime: Arc<SharedRuntime>,
    pub(super) generations: Arc<Generations>,
    pub(super) image_store: Arc<ImageStore>,
    pub(super) pools: Arc<PoolRegistry>,
    pub(super) job_gate: Arc<JobGate>,
}

impl ProcessContext {
    /// Starts the threads that PHP runs on, and the tasks that watch over all pools. `image_budget` limits the total
    /// size of the tenants' stored images.
    pub fn start(
        runtime: Arc<Runtime>,
        resources: ServerResources,
        image_budget: u64,
        state: &Path,
    ) -> Result<Arc<Self>> {
        let resources = Arc::new(resources);
        Ok(Arc::new(Self {
            runtime: Arc::new(SharedRuntime::start(runtime)?),
            generations: Arc::default(),
            image_store: Arc::new(ImageStore::new(image_budget)),
            pools: pool::start_registry(resources.clone()),
            job_gate: JobGate::new(state)?,
            resources,
        }))
    }

    /// Lets the tenants' jobs run, which wait for this from their start.
    pub fn start_jobs(&self) {
        self.job_gate.opened.cancel();
    }

    /// Whether any tenant is starting instances, or building an image ahead of its first visitor.
    pub fn is_booting(&self) -> bool {
        self.pools.is_any_starting() || self.image_store.is_prebuilding()
    }

    /// Builds the base image, in which PHP's modules have already started. Until then instances use the blank image.
    pub async fn make_base_image(&self) -> Result<()> {
        self.runtime.build_base_image(&self.resources).await
    }
}
