//! Makes the base image: PHP with its modules started, which the instances of all tenants start from.

use super::{Launcher, RunQueue, Runtime, Spares};
use crate::capability::process::Role;
use crate::config;
use crate::context::{ServerResources, TenantContext};
use crate::filesystem::Namespace;
use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

impl Runtime {
    /// Starts PHP's modules once, for no tenant, so that no tenant's instance has to.
    pub async fn make_base_image(
        self: &Arc<Self>,
        resources: &ServerResources,
        run_queue: Arc<RunQueue>,
    ) -> Result<Arc<Spares>> {
        let context = TenantContext::new(config::Tenant::bare("(base image)"), resources);
        let files = Arc::new(Namespace::for_reading(&context.config.files)?);
        let launcher = Launcher::standalone(self.clone(), Some(run_queue));
        let role = Role::Server { index: 0 };
        let mut instance = launcher.instantiate(&self.blank_image, context.clone(), files.clone(), role).await?;
        instance.prepare().await.context("cannot make the base image")?;

        let memory = instance.memory();
        let extents = self.extents_of(memory);
        let mut file = File::from(memfd_create("base-image", MemfdFlags::CLOEXEC)?);
        for extent in &extents {
            file.write_all(&memory[extent.clone()])?;
        }
        let image = self.image_in(file, memory.len(), &extents)?;
        Ok(Spares::new(self.clone(), image, launcher.environment(context, files)).await?)
    }
}
