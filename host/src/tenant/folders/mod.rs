//! The folders that a tenant has mounted. They are opened on demand, and closed again when nothing uses them, so that
//! an idle tenant holds no file descriptor.

mod replaced;
mod state;
mod watcher;

pub use replaced::ReplacedFolders;

use crate::context::TenantContext;
use crate::filesystem::Namespace;
use anyhow::{Context, Result};
use state::FolderState;
use std::sync::Arc;
use watcher::Watcher;

#[derive(Clone)]
pub struct Folders(Arc<FolderState>);

impl Folders {
    pub fn new(context: Arc<TenantContext>) -> Self {
        Self(Arc::new(FolderState::new(context)))
    }

    /// The tenant's file system. This blocks on the disk if the folders are not open yet.
    pub fn open(&self) -> Result<Arc<Namespace>> {
        let state = &self.0;
        let _opening = state.opening.lock();
        if let Some(files) = state.files()? {
            return Ok(files);
        }
        let files = Arc::new(state.open_namespace()?);
        let descriptors = &state.context.quotas.descriptors;
        let permit = descriptors.take_for(files.descriptors(), &state.context.log, "to open the tenant's folders");
        state.set_open(files.clone(), permit.context("the server has no descriptors left")?);
        tokio::spawn(Watcher::new(state, &files).run(descriptors.is_server_tight()));
        Ok(files)
    }

    /// Like [`open`](Self::open), for callers that must not block.
    pub async fn open_async(&self) -> Result<Arc<Namespace>> {
        if let Some(files) = self.0.files()? {
            return Ok(files);
        }
        let folders = self.clone();
        tokio::task::spawn_blocking(move || folders.open()).await?
    }

    /// Frees the folders' descriptors now, unless something is using them.
    pub fn close_if_unused(&self) {
        self.0.close_if_unused();
    }

    /// Whether a folder was deleted or moved away while it was open, and has not been replaced yet.
    pub fn are_missing(&self) -> bool {
        self.0.is_folder_missing()
    }
}
