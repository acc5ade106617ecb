//! What a tenant's writable folders hold, and the limits on that.
//!
//! The folders are counted once, and from then on each change is made and charged under one lock. A file is charged by
//! its length, holes and all, until it has neither a name nor anyone who has it open.

mod census;

use super::Namespace;
use crate::capability::quota::Reading;
use crate::config::Limits;
use crate::telemetry::{TenantLog, tenant_log};
use cap_std::fs::{Dir, Metadata, MetadataExt};
use parking_lot::Mutex;
use rustix::io::Errno;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Result;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

/// Lengths are rounded up to this, as a file system does.
const BLOCK: u64 = 4096;

/// The last close of a removed file frees its blocks. From this size on, that is not done on a thread that others need.
const SLOW_TO_FREE_BYTES: u64 = 4 << 20;

/// Others change the folders too. So they are counted again when a change finds the count this old, and sooner when it
/// is refused. Counting takes at most one part in `COUNT_COST_RATIO` of the time.
const COUNT_AGE: Duration = Duration::from_secs(300);
const COUNT_AGE_WHEN_FULL: Duration = Duration::from_secs(2);
const COUNT_COST_RATIO: u32 = 50;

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

pub struct Disk {
    /// With none, nothing is counted.
    limit: Option<Usage>,
    /// Held through each change, which may wait for the disk. The HTTP threads never take it.
    changing: Mutex<()>,
    /// Held only for sums.
    ledger: Mutex<Ledger>,
    first_count: OnceCell<()>,
    changes: AtomicU64,
    log: Arc<TenantLog>,
}

#[derive(Default)]
struct Ledger {
    used: Usage,
    open: HashMap<Inode, Opened>,
    /// When the last count ended and how long it took. None during a count.
    counted: Option<(Instant, Duration)>,
    /// Since the last count began: all that was added, and whether a name was moved, perhaps out of its way.
    added: Usage,
    has_moves: bool,
    has_refused: bool,
}

#[derive(Default)]
struct Opened {
    handles: u32,
    /// What it is charged, once it has no name.
    nameless_bytes: Option<u64>,
}

/// A name in an open folder, which stays the same place whatever is renamed meanwhile.
pub struct Entry<'a> {
    pub folder: Dir,
    pub name: &'a OsStr,
}

/// What a change to names may add.
#[derive(Clone, Copy, PartialEq)]
pub enum Adds {
    Nothing,
    /// A name for what loses another.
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
                (None, Some(opened)) if opened.nameless_bytes.is_none() => {
                    opened.nameless_bytes = Some(cost(old.len()))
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
            first_count: OnceCell::new(),
            changes: AtomicU64::new(0),
            log,
        }
    }

    /// Rises after each change that the tenant makes outside its `/tmp`. Read it before looking at a file: while it
    /// stays the same, the tenant has not changed that file.
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub(super) fn announce_change(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }

    pub(super) fn unlimited() -> Arc<Self> {
        Arc::new(Self::new(&Limits::NONE, Arc::new(TenantLog::new("", None))))
    }

    /// The limit, and what is left of it.
    pub(super) fn space(&self) -> Option<(u64, u64)> {
        self.limit.map(|limit| (limit.bytes, limit.bytes.saturating_sub(self.ledger.lock().used.bytes)))
    }

    /// None until the folders have been counted.
    pub fn readings(&self) -> Option<[Reading; 2]> {
        let (limit, used) = (self.first_count.get().and(self.limit)?, self.ledger.lock().used);
        Some([("limits.disk", used.bytes, Some(limit.bytes)), ("limits.files", used.names, Some(limit.names))])
    }

    fn check_room(&self, more: Usage) -> Result<()> {
        let ledger = &mut *self.ledger.lock();
        let setting = match self.limit {
            Some(limit) if more.names > 0 && ledger.used.names + more.names > limit.names => "limits.files",
            Some(limit) if ledger.used.bytes.saturating_add(more.bytes) > limit.bytes => "limits.disk",
            _ => return Ok(()),
        };
        let Usage { bytes, names } = ledger.used;
        self.log.limit_reached(setting, format_args!("refused a write: the tenant has {bytes} bytes in {names} files"));
        ledger.has_refused = true;
        Err(Errno::NOSPC.into())
    }

    /// Runs a change that affects these names alone. `adds` is about the last.
    pub(super) fn change_names<T>(
        &self,
        entries: &[&Entry],
        adds: Adds,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let (Some(_), Some(last)) = (self.limit, entries.last()) else { return change() };
        let look = || -> (Vec<_>, HashMap<_, _>) {
            let files = entries.iter().filter_map(|entry| entry.folder.symlink_metadata(entry.name).ok());
            let folders = entries.iter().filter_map(|entry| entry.folder.dir_metadata().ok());
            (files.collect(), folders.map(|folder| (inode(&folder), cost(folder.len()))).collect())
        };
        let _changing = self.changing.lock();
        if adds != Adds::Nothing && last.folder.symlink_metadata(last.name).is_err() {
            let bytes = if adds == Adds::NameAndBlock { BLOCK } else { 0 };
            self.check_room(Usage { bytes, names: (adds != Adds::Move).into() })?;
        }
        let (files_before, folders_before) = look();
        let result = change();
        let (files, folders) = look();
        let ledger = &mut *self.ledger.lock();
        ledger.rename(&files_before, &files);
        ledger.resize(folders_before.values().sum(), folders.values().sum());
        ledger.has_moves |= entries.len() > 1;
        result
    }

    pub(super) fn while_names_stay<T>(&self, work: impl FnOnce() -> T) -> T {
        let _changing = self.changing.lock();
        work()
    }

    /// Keeps a file charged for as long as it is open.
    pub(super) fn track(self: &Arc<Self>, file: File) -> Result<TrackedFile> {
        if self.limit.is_none() {
            return Ok(TrackedFile::uncounted(file));
        }
        let metadata = Metadata::from_file(&file)?;
        self.track_known(file, &metadata)
    }

    /// The same, for a file whose metadata has been read since it was opened.
    pub(super) fn track_known(self: &Arc<Self>, file: File, metadata: &Metadata) -> Result<TrackedFile> {
        if self.limit.is_none() {
            return Ok(TrackedFile::uncounted(file));
        }
        let inode = inode(metadata);
        self.ledger.lock().open.entry(inode).or_default().handles += 1;
        let tracked = TrackedFile { file, charged_to: Some((self.clone(), inode)), announces_to: None };
        // From here on the ledger sees the file lose its last name. It may have lost it already.
        let metadata = Metadata::from_file(&tracked.file)?;
        if metadata.nlink() == 0 {
            let ledger = &mut *self.ledger.lock();
            if let Some(opened) = ledger.open.get_mut(&inode).filter(|opened| opened.nameless_bytes.is_none()) {
                opened.nameless_bytes = Some(cost(metadata.len()));
                ledger.resize(0, cost(metadata.len()));
            }
        }
        Ok(tracked)
    }

    /// Waits for the first count. Nothing may change the folders before that.
    pub async fn await_count(self: &Arc<Self>, files: &Arc<Namespace>) {
        if self.limit.is_some() {
            let (disk, files) = (self.clone(), files.clone());
            self.first_count
                .get_or_init(async || drop(tokio::task::spawn_blocking(move || disk.count(&files)).await))
                .await;
        }
    }

    /// Starts another count, if one is due.
    pub(super) fn refresh(self: &Arc<Self>, files: &Arc<Namespace>) {
        let mut ledger = self.ledger.lock();
        let age = if ledger.has_refused { COUNT_AGE_WHEN_FULL } else { COUNT_AGE };
        if ledger.counted.take_if(|(at, took)| at.elapsed() > age.max(*took * COUNT_COST_RATIO)).is_some() {
            let (disk, files) = (self.clone(), files.clone());
            tokio::task::spawn_blocking(move || disk.count(&files));
        }
    }

    fn count(&self, files: &Namespace) {
        let start = Instant::now();
        {
            let _changing = self.changing.lock();
            let ledger = &mut *self.ledger.lock();
            (ledger.added, ledger.has_moves, ledger.has_refused) = Default::default();
        }
        let found = census::take(files).unwrap_or_else(|fault| {
            let event = "disk_not_counted";
            tenant_log!(
                self.log,
                ERROR,
                event,
                "cannot count the writable folders, so they are taken as full: {fault}"
            );
            Usage { bytes: u64::MAX, names: 0 }
        });
        let _changing = self.changing.lock();
        let ledger = &mut *self.ledger.lock();
        let nameless = ledger.open.values().filter_map(|opened| opened.nameless_bytes);
        let bytes = nameless.chain([ledger.added.bytes]).fold(found.bytes, u64::saturating_add);
        let least = if ledger.has_moves { ledger.used } else { Usage::default() };
        ledger.used =
            Usage { bytes: bytes.max(least.bytes), names: (found.names + ledger.added.names).max(least.names) };
        ledger.counted = Some((Instant::now(), start.elapsed()));
    }
}

pub struct TrackedFile {
    pub file: File,
    charged_to: Option<(Arc<Disk>, Inode)>,
    /// Whose `changes` a write raises.
    pub(super) announces_to: Option<Arc<Disk>>,
}

impl TrackedFile {
    pub(super) fn uncounted(file: File) -> Self {
        Self { file, charged_to: None, announces_to: None }
    }

    /// Runs a change after which the file is no longer than `end` says, given its length now, or than it is.
    pub(super) fn resize<T>(
        &self,
        end: impl FnOnce(u64) -> Result<u64>,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let change = || {
            let result = change();
            if let Some(disk) = &self.announces_to {
                disk.announce_change();
            }
            result
        };
        let Some((disk, inode)) = &self.charged_to else { return change() };
        let _changing = disk.changing.lock();
        let length = self.file.metadata()?.len();
        let bytes = cost(end(length)?).saturating_sub(cost(length));
        if bytes > 0 {
            disk.check_room(Usage { bytes, names: 0 })?;
        }
        let result = change();
        let after = cost(self.file.metadata()?.len());
        let ledger = &mut *disk.ledger.lock();
        ledger.resize(cost(length), after);
        if let Some(charged) = ledger.open.get_mut(inode).and_then(|opened| opened.nameless_bytes.as_mut()) {
            *charged = after;
        }
        result
    }
}

impl Drop for TrackedFile {
    fn drop(&mut self) {
        let Some((disk, inode)) = &self.charged_to else { return };
        let ledger = &mut *disk.ledger.lock();
        let Some(opened) = ledger.open.get_mut(inode) else { return };
        opened.handles -= 1;
        if opened.handles == 0 {
            let nameless = ledger.open.remove(inode).and_then(|opened| opened.nameless_bytes);
            ledger.resize(nameless.unwrap_or(0), 0);
            if nameless >= Some(SLOW_TO_FREE_BYTES)
                && let (Ok(runtime), Ok(stand_in)) = (Handle::try_current(), File::open("/dev/null"))
            {
                let file = std::mem::replace(&mut self.file, stand_in);
                runtime.spawn_blocking(move || drop(file));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capability::files::How;
    use crate::{config, property};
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
                let (one, other) = (one.as_ref(), other.as_ref());
                let how = How { write: true, create: true, truncate: kind == 0, mode: 0o600, ..How::default() };
                let _ = match kind {
                    0..3 => files.open_file(one, &how).and_then(|open| {
                        open.resize(|_| Ok(length), || open.file.set_len(length))?;
                        held.extend((kind == 2).then_some(open));
                        Ok(())
                    }),
                    3 => files.change_name(one, Adds::NameAndBlock, |dir, name| dir.create_dir(name)),
                    4 => files.change_name(one, Adds::Nothing, |dir, name| {
                        dir.remove_file(name).or_else(|_| dir.remove_dir(name))
                    }),
                    5 => files.change_names(one, other, Adds::Move, |from, old, to, new| from.rename(old, to, new)),
                    6 => files.change_names(one, other, Adds::Name, |from, old, to, new| from.hard_link(old, to, new)),
                    7 => files.change_name(one, Adds::NameAndBlock, |dir, name| dir.symlink_contents("a", name)),
                    _ => held.first().map_or(Ok(()), |open| open.resize(|_| Ok(length), || open.file.set_len(length))),
                };
                let used = disk.ledger.lock().used;
                prop_assert!(used.bytes <= LIMIT.bytes + BLOCK && used.names <= LIMIT.names);
            }
            drop(held);
            prop_assert_eq!(disk.ledger.lock().used, census::take(&files)?);
            Ok(())
        });
    }
}
