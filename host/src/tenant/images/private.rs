//! The copy of an image that instances map. It is a file with no name, so that nobody can write to it.
//!
//! The stored image is never mapped. A restored backup writes over it in place, and a mapping of it would then end the
//! process with SIGBUS, or change the memory of running instances.

use super::file;
use crate::context::TenantContext;
use crate::limits::quota::Permit;
use crate::runtime::Failure;
use anyhow::Result;
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Resource, getrlimit};
use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::sync::Arc;

/// More images than the default `image_budget` has room for.
const MAX_KEPT: u64 = 256;

/// They may take one in this many of the process's descriptors.
const DESCRIPTORS_PART: u64 = 32;

/// The copies that were last loaded, latest first. With them, an idle tenant starts without copying its image again.
static KEPT: Mutex<VecDeque<Arc<PrivateCopy>>> = Mutex::new(VecDeque::new());

pub struct PrivateCopy {
    pub file: File,
    pub bytes: u64,
    pub checksum: u32,
    /// What the tenant is charged if the file is in memory.
    memory: Option<Permit>,
}

impl PrivateCopy {
    /// It is on the state folder's disk, where its pages are the page cache's, or in memory if that disk is full.
    /// `fill` writes about so many `bytes`, and gives their checksum. It fails with `InvalidData` if they are damaged.
    pub fn new(context: &TenantContext, bytes: u64, fill: impl Fn(&File) -> io::Result<u32>) -> Result<Arc<Self>> {
        let filled = |file: File, memory| -> io::Result<Arc<Self>> {
            let checksum = fill(&file)?;
            Ok(Arc::new(Self { bytes: file.metadata()?.len(), file, checksum, memory }))
        };
        let on_disk = file::unfinished_folder(&context.config).and_then(tempfile::tempfile_in);
        match on_disk.and_then(|file| filled(file, None)) {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => {}
            result => return Ok(result?),
        }
        let memory = context.quotas.memory.take(bytes).map_err(Failure::NoRoom)?;
        Ok(filled(memfd_create("image", MemfdFlags::CLOEXEC)?.into(), Some(memory))?)
    }

    /// Keeps it open when no instance uses it, until later ones have taken up the budget.
    pub fn keep(self: &Arc<Self>, budget: u64) {
        if self.memory.is_some() {
            return;
        }
        let mut places =
            getrlimit(Resource::Nofile).current.map_or(MAX_KEPT, |all| MAX_KEPT.min(all / DESCRIPTORS_PART));
        let mut room = budget;
        let fits = |copy: &&Arc<Self>| {
            let left = places.checked_sub(1).zip(room.checked_sub(copy.bytes));
            (places, room) = left.unwrap_or_default();
            left.is_some()
        };
        // Closing a file takes a while, so it is done when the lock has been given up.
        let _evicted = {
            let mut kept = KEPT.lock();
            kept.retain(|other| !Arc::ptr_eq(other, self));
            kept.push_front(self.clone());
            let count = kept.iter().take_while(fits).count();
            kept.split_off(count)
        };
    }

    /// Lets it go with its last instance.
    pub fn release(self: Arc<Self>) {
        KEPT.lock().retain(|other| !Arc::ptr_eq(other, &self));
    }
}
