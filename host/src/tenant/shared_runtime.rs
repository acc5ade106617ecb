//! What every tenant runs PHP with: the compiled guest, the threads that run it, and the base image.

use crate::config;
use crate::context::ServerResources;
use crate::runtime::{Executor, Runtime, Spares};
use crate::telemetry::Account;
use anyhow::Result;
use std::sync::{Arc, OnceLock};
use tokio::runtime::Handle;

pub struct SharedRuntime {
    pub wasm: Arc<Runtime>,
    pub executor: Arc<Executor>,
    base_image: OnceLock<Arc<Spares>>,
}

impl SharedRuntime {
    /// PHP gets threads of its own, apart from Tokio's, so that a busy tenant delays no accept and no health probe.
    pub fn start(wasm: Arc<Runtime>) -> Result<Self> {
        wasm.start_ticking()?;
        let executor = Executor::start(config::cpus(), &Handle::current(), &wasm)?;
        Ok(Self { wasm, executor, base_image: OnceLock::new() })
    }

    pub async fn build_base_image(&self, resources: &ServerResources) -> Result<()> {
        let run_queue = self.executor.run_queue(Some(1.0), Account::of("(base image)"));
        let base_image = self.wasm.make_base_image(resources, run_queue).await?;
        self.base_image.get_or_init(|| base_image);
        Ok(())
    }

    /// The base image with its spare instances, once it has been built.
    pub fn base_image(&self) -> Option<Arc<Spares>> {
        self.base_image.get().cloned()
    }
}
