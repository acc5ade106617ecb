//! Whether a tenant's folders are open: the state that their users share with their watcher.

use crate::capability::page_cache::Purge;
use crate::context::TenantContext;
use crate::filesystem::Namespace;
use crate::limits::quota::Permit;
use anyhow::{Result, bail};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

pub struct FolderState {
    pub context: Arc<TenantContext>,
    /// Held while the folders are being opened, so that only one thread does that.
    pub opening: Mutex<()>,
    /// Never locked during a call to the disk.
    open: Mutex<Option<Open>>,
    /// Of the folders that were last opened.
    fingerprint: Mutex<Option<u64>>,
}

struct Open {
    files: Arc<Namespace>,
    /// A folder that has since been deleted or moved away, and whose replacement is not served yet.
    missing: Option<PathBuf>,
    _descriptors: Permit,
}

impl FolderState {
    pub fn new(context: Arc<TenantContext>) -> Self {
        Self { context, opening: Mutex::default(), open: Mutex::default(), fingerprint: Mutex::default() }
    }

    /// Opens the folders that are at the configured paths now. This blocks on the disk.
    pub fn open_namespace(&self) -> Result<Namespace> {
        Namespace::open(&self.context.config.files, self.context.disk.clone())
    }

    pub fn set_open(&self, files: Arc<Namespace>, descriptors: Permit) {
        // Cached pages outlast the open folders, and no watcher sees a deploy while those are closed.
        let new = files.fingerprint();
        if self.fingerprint.lock().replace(new).is_some_and(|old| old != new) {
            self.context.capabilities.page_caches.purge(&Purge::ALL);
        }
        *self.open.lock() = Some(Open { files, missing: None, _descriptors: descriptors });
    }

    /// The tenant's file system, if it is open. Fails while one of its folders is missing.
    pub fn files(&self) -> Result<Option<Arc<Namespace>>> {
        match &*self.open.lock() {
            Some(Open { missing: Some(path), .. }) => bail!("{} has gone, and is not back in full", path.display()),
            open => Ok(open.as_ref().map(|open| open.files.clone())),
        }
    }

    pub fn is_folder_missing(&self) -> bool {
        self.open.lock().as_ref().is_some_and(|open| open.missing.is_some())
    }

    /// Records which folder of `files` is missing, unless they have been closed meanwhile.
    pub fn set_missing(&self, files: &Weak<Namespace>, missing: Option<PathBuf>) {
        if let Some(open) = &mut *self.open.lock()
            && Arc::as_ptr(&open.files) == files.as_ptr()
        {
            open.missing = missing;
        }
    }

    pub fn close_if_unused(&self) {
        // Closing is a call to the disk, so the value is dropped only after the lock has been released.
        let unused = self.open.lock().take_if(|open| Arc::strong_count(&open.files) == 1);
        drop(unused);
    }
}
