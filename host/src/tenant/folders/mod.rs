//! The folders that a tenant has mounted. They are opened on demand, and closed again when nothing uses them, so that
//! an idle tenant holds no file descriptor.

mod replaced;
mod state;
mod watcher;

pub use replaced::ReplacedFolders;

use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::runtime::Failure;
use anyhow::{Result, anyhow};
use state::FolderState;
use std::sync::Arc;
use std::time::{Duration, Instant};
use watcher::Watcher;

/// Enough for the requests of several tenants that wake at once.
const SPARE_DESCRIPTORS: u64 = 64;

/// How long idle tenants are given to free their descriptors.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(1);
const ROOM_POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Folders(Arc<FolderState>);

impl Folders {
    pub fn new(context: Arc<TenantContext>) -> Self {
        Self(Arc::new(FolderState::new(context)))
    }

    /// The tenant's file system. This blocks on the disk if the folders are not open yet. With no descriptors left,
    /// it fails with [`Failure::NoRoom`].
    pub fn open(&self) -> Result<Arc<Namespace>> {
        let state = &self.0;
        let _opening = state.opening.lock();
        if let Some(files) = state.files()? {
            return Ok(files);
        }
        let files = Arc::new(state.open_namespace()?);
        let descriptors = &state.context.quotas.descriptors;
        state.set_open(files.clone(), descriptors.take(files.descriptors()).map_err(Failure::NoRoom)?);
        tokio::spawn(Watcher::new(state, &files).run(descriptors.is_server_tight()));
        Ok(files)
    }

    /// Like [`open`](Self::open), but while the server's descriptors are nearly used up, it first waits for idle instances
    /// to be evicted. That leaves some for the request that follows. Do not call it on a thread that runs instances.
    pub fn open_when_room(&self) -> Result<Arc<Namespace>> {
        let TenantContext { quotas, log, .. } = &*self.0.context;
        let start = Instant::now();
        while self.0.files()?.is_none()
            && quotas.descriptors.is_server_short_of(SPARE_DESCRIPTORS)
            && start.elapsed() < MAX_WAIT_FOR_ROOM
        {
            std::thread::sleep(ROOM_POLL_PERIOD);
        }
        self.open().map_err(|error| match error.downcast_ref() {
            Some(Failure::NoRoom(limit)) => {
                log.limit_reached(*limit, "refused to open the tenant's folders");
                anyhow!("the server has no descriptors left")
            }
            _ => error,
        })
    }

    /// Like [`open_when_room`](Self::open_when_room), for callers that must not block.
    pub async fn open_async(&self) -> Result<Arc<Namespace>> {
        if let Some(files) = self.0.files()? {
            return Ok(files);
        }
        let folders = self.clone();
        tokio::task::spawn_blocking(move || folders.open_when_room()).await?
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
