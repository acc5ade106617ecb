//! A tenant's mounts, open only while it is in use.

use crate::capability::Grants;
use crate::capability::files::Namespace;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How often to look whether they can be closed.
const LINGER: Duration = Duration::from_secs(2);

pub struct Folders(Arc<Inner>);

struct Inner {
    grants: Arc<Grants>,
    /// Never held during a call to the disk.
    open: Mutex<Weak<Namespace>>,
    /// Held while they are being opened.
    opening: Mutex<()>,
    are_missing: AtomicBool,
}

impl Folders {
    pub fn new(grants: Arc<Grants>) -> Self {
        Self(Arc::new(Inner { grants, open: Mutex::default(), opening: Mutex::default(), are_missing: false.into() }))
    }

    /// May wait for the disk.
    pub fn open(&self) -> Result<Arc<Namespace>> {
        self.0.open()
    }

    /// For the threads that must not wait for the disk.
    pub async fn open_async(&self) -> Result<Arc<Namespace>> {
        if let Some(files) = self.0.already_open() {
            return Ok(files);
        }
        let inner = self.0.clone();
        tokio::task::spawn_blocking(move || inner.open()).await?
    }

    /// Whether a folder has gone while it was open, and has not come back yet.
    pub fn are_missing(&self) -> bool {
        self.0.are_missing.load(Relaxed)
    }
}

impl Inner {
    fn already_open(&self) -> Option<Arc<Namespace>> {
        self.open.lock().upgrade()
    }

    fn open(&self) -> Result<Arc<Namespace>> {
        let _opening = self.opening.lock();
        if let Some(files) = self.already_open() {
            return Ok(files);
        }
        let Grants { config, disk, descriptors, log, .. } = &*self.grants;
        let files = Arc::new(Namespace::open(&config.files, disk.clone())?);
        let share = descriptors.take_for(files.descriptors(), log, "to open the tenant's folders");
        let (kept, share) = (files.clone(), share.context("the server has no descriptors left")?);
        tokio::spawn(async move {
            let _share = share;
            tokio::time::sleep(LINGER).await;
            while Arc::strong_count(&kept) > 1 {
                tokio::time::sleep(LINGER).await;
            }
        });
        *self.open.lock() = Arc::downgrade(&files);
        Ok(files)
    }
}
