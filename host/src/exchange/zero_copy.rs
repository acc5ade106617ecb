//! Lets a socket send a body with `sendfile`, which spares the kernel from allocating and filling buffers for it.
//!
//! hyper hands a socket only slices of memory, so a slice's address is what leads to its file.

use crate::limits::quota::Permit;
use bytes::Bytes;
use parking_lot::RwLock;
use rustix::fs::{MemfdFlags, memfd_create};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

/// Below this, a copy costs less than the second system call.
const MIN_BYTES: usize = 32 << 10;

/// Each file takes one of the process's descriptors. Further bodies are sent from memory.
const MAX_FILES: usize = 128;

/// A body is copied once it has been sent this often, so that the few files go to popular ones.
const SENDS_BEFORE_COPY: u32 = 32;

/// The length and the file of each body, by the address of its first byte.
static FILES: RwLock<BTreeMap<usize, (usize, Arc<File>)>> = RwLock::new(BTreeMap::new());

/// Goes with a cached body, and copies it into a file once that pays.
#[derive(Default)]
pub struct LazyFileCopy {
    copy: OnceLock<FileCopy>,
    sends_from_memory: AtomicU32,
}

impl LazyFileCopy {
    /// Notes that the body goes to a socket as it is. `charge` is asked for a copy's memory only if a file is to be had.
    pub fn count_send(&self, body: &Bytes, charge: impl FnOnce(u64) -> Option<Permit>) {
        if body.len() >= MIN_BYTES
            && self.copy.get().is_none()
            && self.sends_from_memory.fetch_add(1, Relaxed) % SENDS_BEFORE_COPY == SENDS_BEFORE_COPY - 1
            && let Some(copy) = FileCopy::new(body, charge)
        {
            self.copy.get_or_init(|| copy);
        }
    }
}

/// A copy of a body in an anonymous file. The file is never written again, since the kernel may still be sending from it
/// long after this is dropped.
struct FileCopy {
    /// Holding the body keeps its addresses from passing to other data while they are listed.
    body: Bytes,
    _charge: Permit,
}

impl FileCopy {
    fn new(body: &Bytes, charge: impl FnOnce(u64) -> Option<Permit>) -> Option<Self> {
        let address = body.as_ptr().addr();
        let has_room = |files: &BTreeMap<_, _>| files.len() < MAX_FILES && !files.contains_key(&address);
        has_room(&FILES.read()).then_some(())?;
        let charge = charge(body.len() as u64)?;
        let mut file = File::from(memfd_create("body", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(body).ok()?;
        let mut files = FILES.write();
        has_room(&files).then(|| {
            files.insert(address, (body.len(), Arc::new(file)));
            Self { body: body.clone(), _charge: charge }
        })
    }
}

impl Drop for FileCopy {
    fn drop(&mut self) {
        // The file is closed after the lock has been released.
        let _file = FILES.write().remove(&self.body.as_ptr().addr());
    }
}

/// The file that holds the same bytes as `part`, and their offset in it.
pub fn file_of(part: &[u8]) -> Option<(Arc<File>, u64)> {
    (part.len() >= MIN_BYTES).then_some(())?;
    let address = part.as_ptr().addr();
    let files = FILES.read();
    let (start, (length, file)) = files.range(..=address).next_back()?;
    let offset = address - start;
    (offset + part.len() <= *length).then(|| (file.clone(), offset as u64))
}
