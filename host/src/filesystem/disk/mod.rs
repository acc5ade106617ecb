//! Disk accounting: how many bytes and names a tenant's writable folders hold, and the limits on both.
//!
//! The folders are counted once. From then on, each change is made and charged under one lock. A file is charged by its
//! length, including holes, until it has no name left and nobody has it open.

mod counting;
mod folders;
mod footprint;
mod links;
mod scan;
mod schedule;
mod tracked;
mod uploads;

pub use folders::Folders;
pub use footprint::{Footprint, Pace};
pub use links::Intent;
pub(super) use scan::MAX_DEPTH;
pub use tracked::TrackedFile;

use crate::config::{Limit, Limits};
use crate::limits::quota::QuotaUsage;
use crate::telemetry::{TenantLog, tenant_log};
use cap_std::fs::{Dir, Metadata, MetadataExt};
use parking_lot::Mutex;
use rustix::io::Errno;
use schedule::LastCount;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Lengths are rounded up to this, as a file system does.
const BLOCK: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Usage {
    bytes: u64,
    names: u64,
}

type Inode = (u64, u64);

fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

fn cost(length: u64) -> u64 {
    length.checked_next_multiple_of(BLOCK).unwrap_or(u64::MAX)
}

fn has_one_name(metadata: &Metadata) -> bool {
    metadata.is_dir() || metadata.nlink() == 1
}

/// One tenant's disk usage and limits.
pub struct Disk {
    /// `None` for a tenant without disk limits, whose usage is not counted.
    limit: Option<Usage>,
    /// Held through each change, which may wait for the disk. The HTTP threads never take it.
    changing: Mutex<()>,
    /// Held only briefly, and never during I/O.
    ledger: Mutex<Ledger>,
    /// Held through each count.
    counting: Mutex<()>,
    /// Held while waiting for the first count. It is an async lock, so that the other waiters block no thread.
    first_count: tokio::sync::Mutex<()>,
    changes: AtomicU64,
    log: Arc<TenantLog>,
}

#[derive(Default)]
struct Ledger {
    used: Usage,
    open: HashMap<Inode, OpenInode>,
    /// For each file with several hard links in the tenant's folders, the number of those links.
    own_links: HashMap<Inode, u64>,
    /// None until the folders have been counted.
    counted: Option<LastCount>,
    is_counting_in_background: bool,
    /// Whether `used` may be too high, as it is when a write during a scan was counted by both the scan and the ledger.
    may_overstate: bool,
    /// What the tenant has added since the last count began.
    added: Usage,
    /// Whether a name has been moved since the last count began. The scan may then have missed it.
    has_moves: bool,
    /// Whether a file has gained or lost one of several hard links since the last count began.
    has_relinked: bool,
    /// Whether a limit has refused a write since the last count began, which brings the next count forward.
    has_refused: bool,
}

#[derive(Default)]
struct OpenInode {
    handles: u32,
    /// How many of the handles can write.
    writers: u32,
    /// The bytes that stay charged for the file after its last name has been removed.
    unlinked_bytes: Option<u64>,
}

/// A directory entry. Its folder is held open, so a concurrent rename cannot redirect it.
pub struct Entry<'a> {
    pub folder: Dir,
    pub name: &'a OsStr,
}

/// What a change to directory entries may add to the tenant's usage.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    Nothing,
    /// A new name for a file that loses its old one.
    Move,
    /// An empty file, or a hard link.
    Name,
    /// A folder or a symbolic link.
    NameAndBlock,
}

impl Ledger {
    fn resize(&mut self, from: u64, to: u64) {
        self.used.bytes = self.used.bytes.saturating_sub(from).saturating_add(to);
        self.added.bytes = self.added.bytes.saturating_add(to.saturating_sub(from));
    }

    /// Charges for the difference between what some names led to, and what they lead to now.
    fn rename(&mut self, before: &[Metadata], after: &[Metadata]) {
        self.used.names = (self.used.names + after.len() as u64).saturating_sub(before.len() as u64);
        self.added.names += after.len().saturating_sub(before.len()) as u64;
        let find = |among: &[Metadata], file| among.iter().find(|other| inode(other) == inode(file)).map(Metadata::len);
        for old in before {
            match (find(after, old), self.open.get_mut(&inode(old))) {
                (None, _) if !has_one_name(old) => {}
                (None, Some(opened)) if opened.unlinked_bytes.is_none() => {
                    opened.unlinked_bytes = Some(cost(old.len()))
                }
                (length, _) => self.resize(cost(old.len()), cost(length.unwrap_or(0))),
            }
        }
        for new in after.iter().filter(|new| find(before, new).is_none()) {
            self.resize(0, cost(new.len()));
        }
    }
}

impl Disk {
    pub fn new(limits: &Limits, log: Arc<TenantLog>) -> Self {
        let limit = limits.disk.zip(limits.files).map(|(bytes, names)| Usage { bytes, names: names.into() });
        Self {
            limit,
            changing: Mutex::default(),
            ledger: Mutex::default(),
            counting: Mutex::default(),
            first_count: tokio::sync::Mutex::default(),
            changes: AtomicU64::new(0),
            log,
        }
    }

    /// A counter of the changes that the tenant has made outside its `/tmp`. A cache reads it before it looks at a
    /// file: while the counter stays the same, the tenant has not changed that file.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub(super) fn announce_change(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }

    pub fn unlimited() -> Arc<Self> {
        Arc::new(Self::new(&Limits::NONE, Arc::new(TenantLog::new("", None))))
    }

    pub(super) fn is_limited(&self) -> bool {
        self.limit.is_some()
    }

    /// Returns the limit in bytes and how many of them are free, or `None` if there is no limit.
    pub fn space(&self) -> Option<(u64, u64)> {
        self.limit.map(|limit| (limit.bytes, limit.bytes.saturating_sub(self.ledger.lock().used.bytes)))
    }

    /// Returns the usage of `limits.disk` and `limits.files`, or `None` until the folders have been counted.
    pub fn usage(&self) -> Option<[QuotaUsage; 2]> {
        let ledger = self.ledger.lock();
        let limit = ledger.counted.and(self.limit)?;
        let used = ledger.used;
        Some([
            QuotaUsage { setting: Limit::Disk, used: used.bytes, limit: Some(limit.bytes) },
            QuotaUsage { setting: Limit::Files, used: used.names, limit: Some(limit.names) },
        ])
    }

    fn check_room(&self, more: Usage) -> Result<()> {
        let ledger = &mut *self.ledger.lock();
        let setting = match self.limit {
            Some(limit) if more.names > 0 && ledger.used.names + more.names > limit.names => Limit::Files,
            Some(limit) if ledger.used.bytes.saturating_add(more.bytes) > limit.bytes => Limit::Disk,
            _ => return Ok(()),
        };
        let Usage { bytes, names } = ledger.used;
        self.log.limit_reached(setting, format_args!("refused a write: the tenant has {bytes} bytes in {names} files"));
        ledger.has_refused = true;
        Err(Errno::NOSPC.into())
    }

    /// Runs and charges a change that affects only `entries`. `adds` describes what it may create at the last entry.
    pub fn change_names<T>(&self, entries: &[&Entry], growth: Growth, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.charge_for(entries, growth, || self.report_if_full(change()))
    }

    fn charge_for<T>(&self, entries: &[&Entry], growth: Growth, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let (Some(_), Some(last)) = (self.limit, entries.last()) else { return change() };
        let snapshot = || -> (Vec<_>, HashMap<_, _>) {
            let files = entries.iter().filter_map(|entry| entry.folder.symlink_metadata(entry.name).ok());
            let folders = entries.iter().filter_map(|entry| entry.folder.dir_metadata().ok());
            (files.collect(), folders.map(|folder| (inode(&folder), cost(folder.len()))).collect())
        };
        let _changing = self.changing.lock();
        if growth != Growth::Nothing && last.folder.symlink_metadata(last.name).is_err() {
            let bytes = if growth == Growth::NameAndBlock { BLOCK } else { 0 };
            self.check_room(Usage { bytes, names: (growth != Growth::Move).into() })?;
        }
        let (files_before, folders_before) = snapshot();
        let result = change();
        let (files, folders) = snapshot();
        let ledger = &mut *self.ledger.lock();
        ledger.rename(&files_before, &files);
        ledger.update_links(&files_before, &files);
        ledger.resize(folders_before.values().sum(), folders.values().sum());
        ledger.has_moves |= entries.len() > 1;
        result
    }

    /// Runs `work` while the tenant's other charged changes wait.
    pub fn with_changes_locked<T>(&self, work: impl FnOnce() -> T) -> T {
        let _changing = self.changing.lock();
        work()
    }

    /// Logs an error if the file system itself is full. PHP sees the same `ENOSPC` as for the tenant's own limit.
    fn report_if_full<T>(&self, result: Result<T>) -> Result<T> {
        if let Some(error) = result.as_ref().err().filter(|error| is_disk_full(error)) {
            let fix = "make room on the disk of the state folder, or of the tenant's writable folders";
            tenant_log!(self.log, ERROR, event = "disk_full", "cannot write: {error}; {fix}");
        }
        result
    }
}

pub fn is_disk_full(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config;
    use crate::filesystem::{FileOptions, Namespace};
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn the_ledger_agrees_with_a_count_after_any_changes_and_stays_within_the_limits() {
        const LIMIT: Usage = Usage { bytes: 10 * BLOCK, names: 5 };
        let name = || "/tmp/[ab](/[ab])?";
        property::check(prop::collection::vec((0..9, name(), name(), 0..20_000u64), 0..25), |steps| {
            let folder = tempfile::tempdir()?;
            let limits = Limits { disk: Some(LIMIT.bytes), files: Some(5), ..Limits::NONE };
            let disk = Arc::new(Disk::new(&limits, Arc::new(TenantLog::new("test", None))));
            let config = config::Files { tmp: folder.path().canonicalize()?, ..config::Files::default() };
            let files = Namespace::open(&config, disk.clone()).expect("an empty folder opens");
            disk.count(&files);
            let mut held = Vec::new();
            for (kind, one, other, length) in steps {
                let one = one.as_ref();
                let other = other.as_ref();
                let options = FileOptions {
                    write: true,
                    create: true,
                    truncate: kind == 0,
                    mode: 0o600,
                    ..FileOptions::default()
                };
                let _ = match kind {
                    0..3 => files.open_file(one, &options).and_then(|open| {
                        open.resize(|_| Ok(length), || open.file.set_len(length))?;
                        held.extend((kind == 2).then_some(open));
                        Ok(())
                    }),
                    3 => files.change_name(one, Growth::NameAndBlock, |dir, name| dir.create_dir(name)),
                    4 => files.change_name(one, Growth::Nothing, |dir, name| {
                        dir.remove_file(name).or_else(|_| dir.remove_dir(name))
                    }),
                    5 => files.change_names(one, other, Growth::Move, |from, old, to, new| from.rename(old, to, new)),
                    6 => {
                        files.change_names(one, other, Growth::Name, |from, old, to, new| from.hard_link(old, to, new))
                    }
                    7 => files.change_name(one, Growth::NameAndBlock, |dir, name| dir.symlink_contents("a", name)),
                    _ => held.first().map_or(Ok(()), |open| open.resize(|_| Ok(length), || open.file.set_len(length))),
                };
                let used = disk.ledger.lock().used;
                prop_assert!(used.bytes <= LIMIT.bytes + BLOCK && used.names <= LIMIT.names);
            }
            drop(held);
            prop_assert_eq!(disk.ledger.lock().used, scan::run(&files)?.0);
            Ok(())
        });
    }
}
