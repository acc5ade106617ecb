//! The copy of an image that instances map. It is a file with no name, so that nobody can write to it.
//!
//! The stored image is never mapped. Restoring a backup overwrites it in place, which would end the process with
//! SIGBUS or change the memory of running instances.

use super::store;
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

/// The most recently loaded copies of all tenants, latest first. They stay open while no instance uses them, so that
/// an idle tenant can start without copying its image again.
static RETAINED: Mutex<VecDeque<Arc<PrivateCopy>>> = Mutex::new(VecDeque::new());

/// More images than the default `image_budget` has room for.
const MAX_RETAINED: u64 = 256;

/// Retained copies may take one in this many of the process's file descriptors.
const DESCRIPTORS_PER_RETAINED: u64 = 32;

pub struct PrivateCopy {
    pub file: File,
    pub bytes: u64,
    pub checksum: u32,
    /// The tenant's memory that the file takes, if it is not on disk.
    memory: Option<Permit>,
}

impl PrivateCopy {
    /// Creates the copy on the state folder's disk, where its pages are page cache, or in memory if that fails.
    ///
    /// `fill` writes about `bytes` bytes and returns their checksum, or fails with `InvalidData` if they are damaged.
    pub fn new(context: &TenantContext, bytes: u64, fill: impl Fn(&File) -> io::Result<u32>) -> Result<Arc<Self>> {
        let filled = |file: File, memory| -> io::Result<Arc<Self>> {
            let checksum = fill(&file)?;
            Ok(Arc::new(Self { bytes: file.metadata()?.len(), file, checksum, memory }))
        };
        let on_disk = store::unfinished_folder(&context.config).and_then(tempfile::tempfile_in);
        match on_disk.and_then(|file| filled(file, None)) {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => {}
            result => return Ok(result?),
        }
        let memory = context.quotas.memory.take(bytes).map_err(Failure::NoRoom)?;
        Ok(filled(memfd_create("image", MemfdFlags::CLOEXEC)?.into(), Some(memory))?)
    }

    /// Keeps a copy on disk open, even with no instance, until more recent ones have used up `budget` bytes.
    pub fn retain(self: &Arc<Self>, budget: u64) {
        if self.memory.is_some() {
            return;
        }
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_count = MAX_RETAINED.min(descriptors / DESCRIPTORS_PER_RETAINED);
        let mut retained = RETAINED.lock();
        retained.retain(|other| !Arc::ptr_eq(other, self));
        retained.push_front(self.clone());
        let mut total_bytes: u64 = retained.iter().map(|copy| copy.bytes).sum();
        let mut evicted = Vec::new();
        while (retained.len() as u64 > max_count || total_bytes > budget)
            && let Some(oldest) = retained.pop_back()
        {
            total_bytes -= oldest.bytes;
            evicted.push(oldest);
        }
        // Closing a large file takes a while, so the lock is released first.
        drop(retained);
        drop(evicted);
    }

    /// Undoes [`retain`](Self::retain): the copy is closed when its last instance ends.
    pub fn release(self: Arc<Self>) {
        RETAINED.lock().retain(|other| !Arc::ptr_eq(other, &self));
    }
}
