//! How the HTTP front looks at a tenant's files without ever waiting for its disk on an HTTP thread.
//!
//! A request is first resolved from what is cached, here and in the kernel. If that is not enough, it is resolved again
//! on one of the few threads that the tenant may block. So a disk that stalls holds up only the tenants that are on it.

use crate::filesystem::{How, Namespace, Node, TrackedFile};
use cap_std::fs::{Metadata, MetadataExt};
use hyper::StatusCode;
use rustix::fs::{FileType, Statx, makedev};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tokio::sync::Semaphore;

/// The threads that one tenant's disk can hold. Its other requests wait in line, and hold none.
const MAX_THREADS: usize = 4;

/// Why a request has not been resolved.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// It needs a thread that may wait for the disk.
    WouldWait,
    /// Its `.htaccess` files need more than their budget.
    TooCostly,
    Refused(StatusCode),
}

impl From<StatusCode> for Stop {
    fn from(status: StatusCode) -> Self {
        Self::Refused(status)
    }
}

/// One tenant's share of the threads that may wait for a disk.
#[derive(Clone)]
pub struct DiskThreads(Arc<Semaphore>);

impl DiskThreads {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_THREADS).into())
    }

    /// Work that has started keeps its thread, and its place in the count, even if the caller gives up.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let permit = self.0.clone().acquire_owned().await.map_err(io::Error::other)?;
        let finished = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        Ok(finished.await?)
    }
}

/// What was learnt from the disk holds for as long as this stays the same.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch {
    /// When the site's layout was read. It is read again each second, which shows what others have changed.
    pub began: Instant,
    /// The count of the tenant's own changes, which show at once.
    pub changes: u64,
}

impl Epoch {
    pub fn age(self) -> Duration {
        self.began.elapsed()
    }
}

/// Tells one version of a file from the next.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: (u64, u64),
    pub length: u64,
    /// Seconds and nanoseconds.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: (metadata.dev(), metadata.ino()), length: metadata.len(), changed }
    }

    /// None if the file has changed so lately that a further change could get the same time. Ask before reading it.
    pub fn if_settled(self) -> Option<Self> {
        // A file's clock moves with the kernel's ticks, or on some file systems in steps of up to two seconds.
        let step = if self.changed.1 == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        let changed = Duration::new(self.changed.0.try_into().unwrap_or(0), self.changed.1.try_into().unwrap_or(0));
        SystemTime::now().duration_since(UNIX_EPOCH).is_ok_and(|now| now.abs_diff(changed) > step).then_some(self)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    File { length: u64 },
    Folder,
    Other,
}

/// What a path leads to.
pub struct Found {
    /// With no link in it.
    pub resolved: PathBuf,
    pub kind: Kind,
    stamp: Option<Stamp>,
}

impl Found {
    fn of_node((resolved, node): (PathBuf, Node)) -> Self {
        let Node::Real(metadata) = node else { return Self { resolved, kind: Kind::Folder, stamp: None } };
        Self::new(resolved, metadata.mode(), Stamp::of(&metadata))
    }

    fn of_statx(resolved: PathBuf, status: &Statx) -> Self {
        let inode = (makedev(status.stx_dev_major, status.stx_dev_minor), status.stx_ino);
        let changed = (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec.into());
        Self::new(resolved, status.stx_mode.into(), Stamp { inode, length: status.stx_size, changed })
    }

    fn new(resolved: PathBuf, mode: u32, stamp: Stamp) -> Self {
        let kind = match FileType::from_raw_mode(mode) {
            FileType::RegularFile => Kind::File { length: stamp.length },
            FileType::Directory => Kind::Folder,
            _ => Kind::Other,
        };
        Self { resolved, kind, stamp: Some(stamp) }
    }

    /// Whether it is the version that had this stamp.
    pub fn is_still(&self, stamp: Option<Stamp>) -> bool {
        stamp.is_some() && stamp == self.stamp
    }
}

/// A tenant's files, as one attempt to resolve a request sees them.
pub struct View<'a> {
    pub files: &'a Namespace,
    /// The document root, with no link in its path.
    pub root: &'a Path,
    pub epoch: Epoch,
    pub may_wait: bool,
}

impl<'a> View<'a> {
    /// For work that is on a thread of its own, and caches nothing.
    pub fn waiting(files: &'a Namespace, root: &'a Path) -> Self {
        Self { files, root, epoch: Epoch { began: Instant::now(), changes: 0 }, may_wait: true }
    }

    /// For any call that may touch the disk.
    pub fn wait_for_files(&self) -> Result<&'a Namespace, Stop> {
        self.may_wait.then_some(self.files).ok_or(Stop::WouldWait)
    }

    /// Whether the kernel's caches are enough to confirm what held then. They show all that the tenant has changed, but
    /// not what another machine has.
    pub fn can_confirm(&self, checked: Epoch) -> bool {
        !self.may_wait && checked.began == self.epoch.began
    }

    /// `name` is absolute, or relative to the document root.
    pub fn find(&self, name: &Path) -> Result<io::Result<Found>, Stop> {
        if self.may_wait {
            return Ok(self.files.find(self.root, name).map(Found::of_node));
        }
        let path = self.root.join(name);
        let status = self.files.find_cached(self.root, &path).ok_or(Stop::WouldWait)?;
        Ok(status.map(|status| Found::of_statx(path, &status)))
    }
}

/// Opens a file of rules, which must be a regular file of at most `max_bytes`.
pub fn open_regular(files: &Namespace, path: &Path, max_bytes: u64) -> io::Result<(TrackedFile, Stamp)> {
    let open = files.open_file(path, &How { read: true, follow: true, ..How::default() })?;
    let metadata = Metadata::from_file(&open.file)?;
    if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidData, "it must be a regular file"));
    } else if metadata.len() > max_bytes {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("it may have at most {max_bytes} bytes")));
    }
    Ok((open, Stamp::of(&metadata)))
}
