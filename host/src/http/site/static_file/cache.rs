//! A site's in-memory cache of small files, with their compressed copies.

use super::version::Version;
use crate::config::{Coding, Limit};
use crate::context::TenantContext;
use crate::exchange::body::ChargedBytes;
use crate::exchange::zero_copy::LazyFileCopy;
use crate::http::site::compression::encode;
use crate::http::site::disk::{Epoch, Stamp};
use crate::limits::quota::{Permit, Quota};
use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock, Weak, mpsc};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

pub const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_BYTES: u64 = 64 << 20;

/// The memory that an entry uses beside its contents and its names.
const ENTRY_OVERHEAD_BYTES: u64 = 2048;

/// A cache that has not been used for this long is emptied.
const IDLE: Duration = Duration::from_secs(60);

pub struct CachedFile {
    /// The name relative to the document root. `resolved` is the canonical path of the file.
    pub name: PathBuf,
    pub resolved: PathBuf,
    pub version: Version,
    pub contents: Bytes,
    file_copy: LazyFileCopy,
    /// The compressed copy for each coding. It is `None` if it was no smaller, or if the cache had no room for it.
    copies: [OnceLock<Option<Bytes>>; 3],
    pub stamp: Stamp,
}

#[derive(Clone)]
pub struct Entry {
    pub file: Arc<CachedFile>,
    /// When it was last compared with the disk.
    pub checked: Epoch,
    /// The stamp to revalidate with. `None` if the file was too new for that, so that its contents must be compared.
    pub settled: Option<Stamp>,
}

impl CachedFile {
    pub fn new(name: &Path, resolved: &Path, version: Version, contents: ChargedBytes, stamp: Stamp) -> Arc<Self> {
        let [name, resolved] = [name, resolved].map(Path::to_owned);
        let (file_copy, copies) = Default::default();
        Arc::new(Self { name, resolved, version, contents: contents.into(), file_copy, copies, stamp })
    }
}

pub struct Cache {
    files: Mutex<Files>,
    quota: Arc<Quota>,
    revalidates: bool,
    is_compressing: AtomicBool,
}

struct Files {
    by_name: LruCache<OsString, Entry>,
    last_used: Instant,
    has_sweeper: bool,
}

impl Cache {
    pub fn new(context: &TenantContext) -> Arc<Self> {
        let limit = context.config.limits.memory.map_or(MAX_BYTES, |all| MAX_BYTES.min(all / 8));
        Arc::new(Self {
            files: Mutex::new(Files { by_name: LruCache::unbounded(), last_used: Instant::now(), has_sweeper: false }),
            quota: Quota::new(Limit::Memory, Some(limit)).within(&context.quotas.memory).into(),
            revalidates: context.config.web.static_revalidate,
            is_compressing: AtomicBool::new(false),
        })
    }

    /// The file, if it may be served without a look at the disk.
    pub fn current(&self, name: &Path, epoch: Epoch) -> Option<Arc<CachedFile>> {
        let Files { by_name, last_used, .. } = &mut *self.files.lock();
        let Entry { file, checked, .. } = by_name.get(name.as_os_str())?;
        *last_used = epoch.began;
        (checked.changes == epoch.changes && (!self.revalidates || checked.began == epoch.began)).then(|| file.clone())
    }

    /// The entry for a name, even if it is stale.
    pub fn entry(&self, name: &Path) -> Option<Entry> {
        self.files.lock().by_name.peek(name.as_os_str()).cloned()
    }

    pub fn forget(&self, name: &Path) {
        self.files.lock().by_name.pop(name.as_os_str());
    }

    pub fn room_for_file(&self, name: &Path, resolved: &Path, length: u64) -> Option<Permit> {
        self.make_room(length + (2 * name.as_os_str().len() + resolved.as_os_str().len()) as u64 + ENTRY_OVERHEAD_BYTES)
    }

    /// Evicts files until `bytes` fit. A file stays charged while a client is being sent it, so even an empty cache may
    /// have no room.
    fn make_room(&self, bytes: u64) -> Option<Permit> {
        loop {
            if let Ok(permit) = self.quota.take(bytes) {
                return Some(permit);
            }
            self.files.lock().by_name.pop_lru()?;
        }
    }

    pub fn insert(self: &Arc<Self>, entry: Entry) {
        let files = &mut *self.files.lock();
        files.last_used = entry.checked.began;
        files.by_name.put(entry.file.name.clone().into(), entry);
        if !std::mem::replace(&mut files.has_sweeper, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }

    /// Notes that a file goes to a socket as it is. No other file is evicted for the copy that this may make.
    pub fn count_send(&self, file: &CachedFile) {
        file.file_copy.count_send(&file.contents, |bytes| self.quota.take(bytes).ok());
    }

    /// The compressed copy of a file. If there is none yet, it is made in the background for a later request. A site
    /// has only one such job at a time, so that sites take turns.
    pub fn copy(self: &Arc<Self>, file: &Arc<CachedFile>, coding: Coding) -> Option<Bytes> {
        let copy = file.copies[coding as usize].get();
        if copy.is_none() && !self.is_compressing.swap(true, Relaxed) {
            let _ = BACKGROUND_COMPRESSOR.send((Arc::downgrade(self), Arc::downgrade(file), coding));
        }
        copy?.clone()
    }
}

async fn sweep(cache: Weak<Cache>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(cache) = cache.upgrade() else { return };
        let files = &mut *cache.files.lock();
        if files.last_used.elapsed() >= IDLE {
            (files.by_name, files.has_sweeper) = (LruCache::unbounded(), false);
            return;
        }
    }
}

type Job = (Weak<Cache>, Weak<CachedFile>, Coding);

/// The queue of the background compressor. The highest levels take seconds for a large file, so all sites share one
/// thread of the lowest priority.
static BACKGROUND_COMPRESSOR: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    const LOWEST_PRIORITY: i32 = 19;
    let runtime = Handle::current();
    let (jobs, received) = mpsc::channel();
    let work = move || {
        let _ = rustix::process::nice(LOWEST_PRIORITY);
        for job in received {
            compress_copy(job, &runtime);
        }
    };
    if let Err(error) = std::thread::Builder::new().name("kraal-pack".into()).spawn(work) {
        tracing::warn!("files will be compressed for each request: cannot start a thread: {error}");
    }
    jobs
});

fn compress_copy((cache, file, coding): Job, runtime: &Handle) {
    let level = match coding {
        Coding::Brotli => 11,
        Coding::Zstd => 19,
        Coding::Gzip => 9,
    };
    let Some(cache) = cache.upgrade() else { return };
    if let Some(file) = file.upgrade() {
        let encoded = runtime.block_on(encode(file.contents.clone(), coding, level));
        let copy =
            encoded.and_then(|bytes| Some(ChargedBytes { charge: cache.make_room(bytes.len() as u64)?, bytes }.into()));
        let _ = file.copies[coding as usize].set(copy);
    }
    cache.is_compressing.store(false, Relaxed);
}
