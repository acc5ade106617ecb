//! A tenant's mounts, open only while it is in use.

use crate::capability::Grants;
use crate::capability::files::Namespace;
use anyhow::{Context, Result};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// How often to look whether they can be closed.
const LINGER: Duration = Duration::from_secs(2);

pub struct Folders {
    grants: Arc<Grants>,
    open: Mutex<Weak<Namespace>>,
}

impl Folders {
    pub fn new(grants: Arc<Grants>) -> Self {
        Self { grants, open: Mutex::default() }
    }

    pub fn open(&self) -> Result<Arc<Namespace>> {
        let mut open = self.open.lock();
        if let Some(files) = open.upgrade() {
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
        *open = Arc::downgrade(&files);
        Ok(files)
    }
}
