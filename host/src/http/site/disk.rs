//! Looks at a tenant's files without ever blocking an HTTP thread.
//!
//! A request is first resolved from what is cached, here and in the kernel. If that is not enough, it is resolved again
//! on one of the few threads that the tenant may block. So a disk that stalls holds up only the tenants that are on it.

use crate::filesystem::{FileOptions, Namespace, Node, TrackedFile};
use cap_std::fs::{Metadata, MetadataExt};
use hyper::StatusCode;
use rustix::fs::{FileType, Statx, makedev};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use tokio::sync::Semaphore;

/// How many blocking threads one tenant can occupy. Its other requests queue without holding one.
const MAX_THREADS: usize = 4;

/// Why a request has not been resolved.
#[derive(Debug, PartialEq)]
pub enum Stop {
    /// The attempt needs the disk, and is on a thread that must not block.
    WouldBlock,
    /// The site's `.htaccess` files have exhausted the attempt's budget.
    OverBudget,
    Refused(StatusCode),
}

impl From<StatusCode> for Stop {
    fn from(status: StatusCode) -> Self {
        Self::Refused(status)
    }
}

/// One tenant's share of the blocking threads.
#[derive(Clone)]
pub struct DiskThreads(Arc<Semaphore>);

impl DiskThreads {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_THREADS).into())
    }

    /// Work that has started keeps its permit until it ends, even if the caller drops the future.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
        let permit = self.0.clone().acquire_owned().await.map_err(io::Error::other)?;
        let finished = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        Ok(finished.await?)
    }
}

/// A cached result from the disk is valid for as long as the epoch is unchanged.
#[derive(Clone, Copy, PartialEq)]
pub struct Epoch {
    /// When the site's layout was read. It is read again each second, which picks up changes by other processes.
    pub began: Instant,
    /// How many changes the tenant itself has made to its files. Those must show at once.
    pub changes: u64,
}

impl Epoch {
    /// How long a layout is used, and so how long another process's change to a site can go unnoticed.
    pub const LIFETIME: Duration = Duration::from_secs(1);

    pub fn age(self) -> Duration {
        self.began.elapsed()
    }

    /// Whether a request at `now` would still be resolved in this epoch. `changes` is the tenant's current count.
    pub fn lasts_until(self, now: Instant, changes: u64) -> bool {
        self.changes == changes && now.saturating_duration_since(self.began) < Self::LIFETIME
    }
}

/// Identifies one version of a file.
#[derive(Clone, Copy, PartialEq)]
pub struct Stamp {
    inode: (u64, u64),
    pub length: u64,
    /// The file's ctime, in seconds and nanoseconds.
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: (metadata.dev(), metadata.ino()), length: metadata.len(), changed }
    }

    /// `None` if the file changed so recently that a further change could get the same ctime. Call it before reading
    /// the file.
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
    /// The canonical path.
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

    /// Whether the file is still the version that had this stamp.
    pub fn is_still(&self, stamp: Option<Stamp>) -> bool {
        stamp.is_some() && stamp == self.stamp
    }
}

/// A tenant's files, as one attempt to resolve a request sees them.
pub struct View<'a> {
    pub files: &'a Namespace,
    /// The canonical document root.
    pub root: &'a Path,
    pub epoch: Epoch,
    /// False on an HTTP thread, where only the kernel's caches may be used.
    pub may_block: bool,
}

impl<'a> View<'a> {
    /// A view for work that is on a blocking thread, and that caches nothing.
    pub fn blocking(files: &'a Namespace, root: &'a Path) -> Self {
        Self { files, root, epoch: Epoch { began: Instant::now(), changes: 0 }, may_block: true }
    }

    /// The files, for a call that may block. Fails on a thread that must not.
    pub fn blocking_files(&self) -> Result<&'a Namespace, Stop> {
        self.may_block.then_some(self.files).ok_or(Stop::WouldBlock)
    }

    /// Whether the kernel's caches are enough to revalidate a result from the epoch `checked`. They show all that the
    /// tenant has changed, but not what another machine has changed on a network file system.
    pub fn can_confirm(&self, checked: Epoch) -> bool {
        !self.may_block && checked.began == self.epoch.began
    }

    /// `name` is absolute, or relative to the document root.
    pub fn find(&self, name: &Path) -> Result<io::Result<Found>, Stop> {
        if self.may_block {
            return Ok(self.files.find(self.root, name).map(Found::of_node));
        }
        let path = self.root.join(name);
        let status = self.files.find_cached(self.root, &path).ok_or(Stop::WouldBlock)?;
        Ok(status.map(|status| Found::of_statx(path, &status)))
    }
}

/// Opens a file of rules, which must be a regular file of at most `max_bytes`.
pub fn open_regular(files: &Namespace, path: &Path, max_bytes: u64) -> io::Result<(TrackedFile, Stamp)> {
    let open = files.open_file(path, &FileOptions { read: true, follow: true, ..FileOptions::default() })?;
    let metadata = Metadata::from_file(&open.file)?;
    if !metadata.is_file() {
        return Err(io::Error::new(ErrorKind::InvalidData, "it must be a regular file"));
    } else if metadata.len() > max_bytes {
        return Err(io::Error::new(ErrorKind::InvalidData, format!("it may have at most {max_bytes} bytes")));
    }
    Ok((open, Stamp::of(&metadata)))
}
