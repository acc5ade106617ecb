//! Gets a file ready to be sent: from the cache, into the cache, or opened for streaming.

use super::cache::{Cache, CachedFile, Entry, MAX_FILE_BYTES};
use super::version::Version;
use crate::context::TenantContext;
use crate::exchange::body::{ChargedBytes, read_range};
use crate::filesystem::{FileOptions, TrackedFile};
use crate::http::site::disk::{DiskThreads, Epoch, Stamp, Stop, View};
use crate::limits::quota::Permit;
use crate::telemetry::Counter;
use crate::tenant::OVERLOADED;
use cap_std::fs::Metadata;
use hyper::StatusCode;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use tokio::runtime::Handle;

/// How every SQLite database starts.
const SQLITE_HEADER: &[u8; 16] = b"SQLite format 3\0";

/// A site's static files.
pub struct StaticFiles {
    pub cache: Arc<Cache>,
    threads: DiskThreads,
}

pub enum Content {
    Cached { file: Arc<CachedFile>, is_hit: bool },
    Open(Arc<Open>),
}

impl Content {
    /// Whether the file is an SQLite database, whatever its name.
    pub fn is_database(&self) -> bool {
        match self {
            Self::Cached { file, .. } => file.contents.starts_with(SQLITE_HEADER),
            Self::Open(open) => open.is_database,
        }
    }
}

/// A file that is not cached. It stays charged to the tenant's disk, even if it is removed, until the client has it.
pub struct Open {
    /// The file, and its permit from the tenant's quota of open files. It is `None` only during `drop`.
    file: Option<(TrackedFile, Permit)>,
    pub version: Version,
    is_database: bool,
    threads: DiskThreads,
}

impl Open {
    pub async fn read(self: &Arc<Self>, range: Range<u64>) -> io::Result<Vec<u8>> {
        let open = self.clone();
        self.threads.run(move || read_range(&open.file.as_ref().ok_or(ErrorKind::NotFound)?.0.file, range)).await?
    }
}

impl Drop for Open {
    /// On some file systems, even closing a file waits for the disk.
    fn drop(&mut self) {
        let file = self.file.take();
        let threads = self.threads.clone();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move { threads.run(move || drop(file)).await });
        }
    }
}

pub fn status_of(error: io::Error) -> StatusCode {
    match error.kind() {
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl StaticFiles {
    pub fn new(context: &TenantContext, threads: DiskThreads) -> Self {
        Self { cache: Cache::new(context), threads }
    }

    /// The file that has this name below the document root, if it may be served without a look at the disk.
    pub fn current(&self, name: &Path, epoch: Epoch) -> Option<Arc<CachedFile>> {
        self.cache.current(name, epoch)
    }

    /// Returns the cached file if it is unchanged, and otherwise reads or opens it. `name` is what was requested, and
    /// decides the media type.
    pub fn load(&self, view: &View, name: &Path, resolved: &Path, context: &TenantContext) -> Result<Content, Stop> {
        let is_same_file = |file: &CachedFile| file.resolved.as_os_str() == resolved;
        if let Some(file) = self.current(name, view.epoch).filter(|file| is_same_file(file)) {
            return Ok(Content::Cached { file, is_hit: true });
        }
        let known = self.cache.entry(name).filter(|entry| is_same_file(&entry.file));
        if let Some(entry) = known.as_ref().filter(|entry| view.can_confirm(entry.checked))
            && view.find(resolved)?.is_ok_and(|found| found.is_still(entry.settled))
        {
            return Ok(self.keep(entry.file.clone(), entry.settled, view, true));
        }

        let files = view.blocking_files()?;
        let descriptor =
            context.quotas.descriptors.take_for(1, &context.log, "to open a file for a client").ok_or(OVERLOADED)?;
        let open =
            files.open_file(resolved, &FileOptions { read: true, ..FileOptions::default() }).map_err(status_of)?;
        let metadata = Metadata::from_file(&open.file).map_err(status_of)?;
        let stamp = Stamp::of(&metadata);
        let settled = stamp.if_settled();
        let read = |length| read_range(&open.file, 0..length).map_err(status_of);
        if let Some(entry) = known.filter(|entry| entry.file.stamp == stamp)
            && (entry.settled.is_some() || read(stamp.length)? == entry.file.contents)
        {
            return Ok(self.keep(entry.file, settled, view, true));
        }

        self.cache.forget(name);
        context.account.count(Counter::CacheMisses);
        let version = Version::new(name, &metadata, context.config.web.static_max_age);
        let length = stamp.length;
        if let Some(charge) =
            (length <= MAX_FILE_BYTES).then(|| self.cache.room_for_file(name, resolved, length)).flatten()
        {
            let file = CachedFile::new(name, resolved, version, ChargedBytes { bytes: read(length)?, charge }, stamp);
            return Ok(self.keep(file, settled, view, false));
        }
        let is_database = read(length.min(SQLITE_HEADER.len() as u64))? == SQLITE_HEADER;
        let threads = self.threads.clone();
        Ok(Content::Open(Arc::new(Open { file: Some((open, descriptor)), version, is_database, threads })))
    }

    fn keep(&self, file: Arc<CachedFile>, settled: Option<Stamp>, view: &View, is_hit: bool) -> Content {
        self.cache.insert(Entry { file: file.clone(), checked: view.epoch, settled });
        Content::Cached { file, is_hit }
    }
}
