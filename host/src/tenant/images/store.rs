//! The images of all tenants in the state folder, kept within `image_budget` by removing the least recently used.

use super::format::{self, Header};
use crate::config;
use crate::tenant::generation::Generation;
use anyhow::Result;
use std::cmp::Reverse;
use std::fs::{self, DirBuilder, File, FileTimes, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tempfile::NamedTempFile;
use tokio::sync::Semaphore;

/// The subfolder for images that are being written. No tenant can have this name.
const UNFINISHED: &str = ".unfinished";

pub struct ImageStore {
    /// The limit on the total size of the stored images. With zero, none is stored.
    pub(super) budget: u64,
    /// Limits how many tenants build an image ahead of their first visitor at once.
    pub(super) prebuilds: Semaphore,
}

impl ImageStore {
    pub fn new(budget: u64) -> Self {
        Self { budget, prebuilds: Semaphore::new(config::cpus()) }
    }

    pub fn is_prebuilding(&self) -> bool {
        self.prebuilds.available_permits() < config::cpus()
    }

    /// Stores a tenant's image in place of its last one. The file is not synced: a torn one fails its checksum.
    pub(super) fn save(&self, generation: &Generation, memory: &[u8], header: &Header) -> Result<()> {
        let config = &generation.context.config;
        // A closed generation must leave no image, since its tenant has been replaced or removed. It can be closed at
        // any point here, so this is checked at each step.
        let is_closed = || generation.closed.is_cancelled();
        if self.budget == 0 || is_closed() {
            return Ok(());
        }
        let written = NamedTempFile::new_in(unfinished_folder(config)?)?;
        // The lock keeps the file from the clean-up of a server that starts meanwhile.
        let _ = written.as_file().try_lock();
        format::write(written.as_file(), memory, header)?;
        if !is_closed() {
            written.persist(&config.files.image)?;
            if is_closed() {
                remove(config);
            }
        }
        Ok(trim(folder(config)?, self.budget)?)
    }
}

fn folder(tenant: &config::Tenant) -> io::Result<&Path> {
    tenant.files.image.parent().ok_or(io::ErrorKind::NotFound.into())
}

/// The folder to write images in, created if need be. Only the server's user can read it, since memory holds secrets.
pub(super) fn unfinished_folder(tenant: &config::Tenant) -> io::Result<PathBuf> {
    let folder = folder(tenant)?.join(UNFINISHED);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder)
}

/// Sets the access time that [`trim`] goes by, which most file systems do not keep up to date themselves.
pub(super) fn mark_used(stored: &File) {
    let _ = stored.set_times(FileTimes::new().set_accessed(SystemTime::now()));
}

/// Removes a tenant's stored image, if it has one.
pub fn remove(tenant: &config::Tenant) {
    let _ = fs::remove_file(&tenant.files.image);
}

/// At start-up, removes the half-written images of a server that was killed, and those that exceed a lowered budget.
pub fn tidy(state: &Path, budget: u64) {
    let folder = state.join(config::IMAGES_FOLDER);
    for path in fs::read_dir(folder.join(UNFINISHED)).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if !File::open(&path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
            let _ = fs::remove_file(path);
        }
    }
    let _ = trim(&folder, budget);
}

/// Keeps the most recently used images that fit in `budget`, and removes the rest.
fn trim(folder: &Path, budget: u64) -> io::Result<()> {
    let mut images = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_name() != UNFINISHED
            && let Ok(metadata) = entry.metadata()
        {
            images.push((entry, metadata));
        }
    }
    images.sort_by_key(|(_, metadata)| Reverse(metadata.accessed().ok()));
    let mut room = budget;
    for (entry, metadata) in images {
        match room.checked_sub(metadata.len()) {
            Some(left) => room = left,
            None => drop(fs::remove_file(entry.path())),
        }
    }
    Ok(())
}
