//! The one context of a server's process: what all of its tenants share.

use super::generation::Generations;
use super::images::ImageStore;
use super::pool::{self, PoolRegistry};
use super::shared_runtime::SharedRuntime;
use crate::context::ServerResources;
use crate::runtime::Runtime;
use anyhow::Result;
use std::sync::Arc;

pub struct ProcessContext {
    /// The server's quotas, network and exporters.
    pub resources: Arc<ServerResources>,
    pub(super) runtime: Arc<SharedRuntime>,
    pub(super) generations: Arc<Generations>,
    pub(super) image_store: Arc<ImageStore>,
    pub(super) pools: Arc<PoolRegistry>,
}

impl ProcessContext {
    /// Starts the threads that PHP runs on, and the tasks that watch over all pools. `image_budget` limits the total
    /// size of the tenants' stored images.
    pub fn start(runtime: Arc<Runtime>, resources: ServerResources, image_budget: u64) -> Result<Arc<Self>> {
        let resources = Arc::new(resources);
        Ok(Arc::new(Self {
            runtime: Arc::new(SharedRuntime::start(runtime)?),
            generations: Arc::default(),
            image_store: Arc::new(ImageStore::new(image_budget)),
            pools: pool::start_registry(resources.clone()),
            resources,
        }))
    }

    /// Builds the base image, in which PHP's modules have already started. Until then instances use the blank image.
    pub async fn make_base_image(&self) -> Result<()> {
        self.runtime.build_base_image(&self.resources).await
    }
}
