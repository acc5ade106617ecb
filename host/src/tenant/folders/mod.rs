//! A tenant's mounts, open only while it is in use.

mod watcher;

use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::limits::quota::Permit;
use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::task::spawn_blocking;
use watcher::Watcher;

pub struct Folders(Arc<Inner>);

struct Inner {
    context: Arc<TenantContext>,
    /// Never held during a call to the disk.
    open: Mutex<Option<Open>>,
    /// Held while they are being opened.
    opening: Mutex<()>,
}

struct Open {
    files: Arc<Namespace>,
    /// A folder that has been deleted or moved away since, and whose successor is not served yet.
    missing: Option<PathBuf>,
    _descriptors: Permit,
}

impl Folders {
    pub fn new(context: Arc<TenantContext>) -> Self {
        Self(Arc::new(Inner { context, open: Mutex::default(), opening: Mutex::default() }))
    }

    /// May wait for the disk.
    pub fn open(&self) -> Result<Arc<Namespace>> {
        self.0.open()
    }

    /// For the threads that must not wait for the disk.
    pub async fn open_async(&self) -> Result<Arc<Namespace>> {
        if let Some(files) = self.0.already_open()? {
            return Ok(files);
        }
        let inner = self.0.clone();
        spawn_blocking(move || inner.open()).await?
    }

    /// Gives back their descriptors now, unless someone is using them.
    pub fn close_if_unused(&self) {
        self.0.close_if_unused();
    }

    /// Whether a folder has gone while it was open, and has not come back yet.
    pub fn are_missing(&self) -> bool {
        self.0.open.lock().as_ref().is_some_and(|open| open.missing.is_some())
    }
}

impl Inner {
    fn already_open(&self) -> Result<Option<Arc<Namespace>>> {
        match &*self.open.lock() {
            Some(Open { missing: Some(path), .. }) => bail!("{} has gone, and is not back in full", path.display()),
            open => Ok(open.as_ref().map(|open| open.files.clone())),
        }
    }

    fn open(self: &Arc<Self>) -> Result<Arc<Namespace>> {
        let _opening = self.opening.lock();
        if let Some(files) = self.already_open()? {
            return Ok(files);
        }
        let TenantContext { config, disk, log, .. } = &*self.context;
        let descriptors = &self.context.quotas.descriptors;
        let files = Arc::new(Namespace::open(&config.files, disk.clone())?);
        let share = descriptors.take_for(files.descriptors(), log, "to open the tenant's folders");
        let share = share.context("the server has no descriptors left")?;
        *self.open.lock() = Some(Open { files: files.clone(), missing: None, _descriptors: share });
        tokio::spawn(Watcher::new(self, &files).run(descriptors.is_server_tight()));
        Ok(files)
    }

    fn close_if_unused(&self) {
        let closed = self.open.lock().take_if(|open| Arc::strong_count(&open.files) == 1);
        drop(closed);
    }
}
