//! Copies a live SQLite database under the locks that a reader would take, without interpreting any of it.
//!
//! The copy is the database together with its write-ahead log or hot journal, as a power cut would leave them. SQLite
//! recovers it when it is first opened. So a corrupt database is copied like any other.

use super::interrupt;
use super::pack::{Stamp, open_regular};
use cap_std::fs::{Dir, Metadata};
use nix::fcntl::{FcntlArg, fcntl};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

const MAGIC: &[u8; 16] = b"SQLite format 3\0";

pub const WAL: &str = "-wal";
pub const JOURNAL: &str = "-journal";
pub const WAL_INDEX: &str = "-shm";

// The bytes of a database that stand for its locks.
const RESERVED: Range<i64> = (1 << 30) + 1..(1 << 30) + 2;
const SHARED: Range<i64> = (1 << 30) + 2..(1 << 30) + 512;

/// The first two read locks of a WAL's index. One keeps checkpoints from writing to the database, and the other keeps
/// writers from starting the log anew. Neither makes a writer wait.
const WAL_READERS: Range<i64> = 123..125;

const WAL_HEADER_BYTES: usize = 32;

/// Files that have not changed for this long are copied with no lock. It exceeds the tick of any file system's clock.
const QUIET: Duration = Duration::from_secs(2);

/// How long to wait for one database's locks, and for those of all databases together.
const PATIENCE: Duration = Duration::from_secs(10);
const TOTAL_PATIENCE: Duration = Duration::from_secs(60);

/// A busy writer leaves only short gaps.
const POLL_INTERVAL: Duration = Duration::from_micros(300);

pub fn is_database(file: &File) -> bool {
    start_of(file) == Some(*MAGIC)
}

pub fn with_suffix(name: &OsStr, suffix: &str) -> OsString {
    [name, suffix.as_ref()].into_iter().collect()
}

/// Holds the latest copy in unnamed files, so that no lock is kept while the archive's reader is slow.
pub struct Copier {
    pub database: File,
    /// Empty if the database needs none.
    pub wal: File,
    pub journal: File,
    patience: Duration,
}

struct Source<'a> {
    folder: &'a Dir,
    name: &'a OsStr,
    file: &'a File,
    /// The most to copy of each file.
    max_bytes: u64,
}

impl Source<'_> {
    fn companion(&self, suffix: &str) -> Option<File> {
        open_regular(self.folder, &with_suffix(self.name, suffix)).ok().flatten().map(|(file, _)| file)
    }

    fn stamps(&self) -> [Option<Stamp>; 3] {
        let beside = |suffix| self.folder.symlink_metadata(with_suffix(self.name, suffix));
        [Metadata::from_file(self.file), beside(WAL), beside(JOURNAL)].map(|found| found.ok().as_ref().map(Stamp::of))
    }

    fn copy(&self, from: Option<&File>, mut to: &File) -> io::Result<()> {
        to.set_len(0)?;
        to.rewind()?;
        if let Some(mut from) = from {
            from.rewind()?;
            io::copy(&mut from.take(from.metadata()?.len().min(self.max_bytes)), &mut to)?;
        }
        to.rewind()
    }
}

impl Copier {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let spool = || tempfile::tempfile_in(folder);
        Ok(Self { database: spool()?, wal: spool()?, journal: spool()?, patience: TOTAL_PATIENCE })
    }

    /// Copies the database `file`, which is `name` in `folder`. Returns false if it stayed locked and kept changing, in
    /// which case the copy may be inconsistent.
    pub fn copy(&mut self, folder: &Dir, name: &OsStr, file: &File, max_bytes: u64) -> io::Result<bool> {
        let source = Source { folder, name, file, max_bytes };
        // Writers in rollback mode wait for the copy, so it should not have to wait for the disk.
        if !is_quiet(&source.stamps()) {
            io::copy(&mut file.take(file.metadata()?.len().min(max_bytes)), &mut io::sink())?;
        }
        let mut waited = Duration::ZERO;
        let is_consistent = loop {
            interrupt::check()?;
            let start = Instant::now();
            if self.copy_if_quiet(&source)? || self.copy_with_locks(&source)? {
                break true;
            }
            if waited >= PATIENCE.min(self.patience) {
                self.copy_files(&source, true)?;
                break false;
            }
            std::thread::sleep(POLL_INTERVAL);
            // An attempt on a large database is long, and must not use up the time for the next.
            waited += start.elapsed().min(PATIENCE / 4);
        };
        self.patience = self.patience.saturating_sub(waited);
        Ok(is_consistent)
    }

    /// This delays no writer, and also works when a connection keeps the database locked for good.
    fn copy_if_quiet(&self, source: &Source) -> io::Result<bool> {
        let before = source.stamps();
        if !is_quiet(&before) {
            return Ok(false);
        }
        self.copy_files(source, true)?;
        Ok(source.stamps() == before)
    }

    fn copy_with_locks(&self, source: &Source) -> io::Result<bool> {
        // In rollback mode this alone keeps the database as it is. In WAL mode it keeps the last connection from
        // removing the log and its index.
        let Some(_shared) = ReadLock::try_take(source.file, SHARED) else { return Ok(false) };
        let index = source.companion(WAL_INDEX);
        let readers = index.as_ref().map(|index| ReadLock::try_take(index, WAL_READERS));
        if matches!(readers, Some(None)) {
            return Ok(false);
        }
        // The journal of a writer that is alive holds nothing that the database lacks.
        let is_log_intact = self.copy_files(source, !is_write_locked(source.file, RESERVED))?;
        // A connection that has made the index meanwhile was free to checkpoint.
        Ok(is_log_intact && (index.is_some() || source.companion(WAL_INDEX).is_none()))
    }

    /// Returns false if the log was started anew meanwhile, which a writer may have decided on before it was locked.
    fn copy_files(&self, source: &Source, may_be_hot: bool) -> io::Result<bool> {
        source.copy(Some(source.file), &self.database)?;
        // A journal that starts with a zero is not in use.
        let journal = source.companion(JOURNAL).filter(|journal| may_be_hot && start_of(journal) > Some([0]));
        source.copy(journal.as_ref(), &self.journal)?;
        let wal = source.companion(WAL);
        let header = || wal.as_ref().and_then(start_of::<WAL_HEADER_BYTES>);
        let before = header();
        source.copy(wal.as_ref(), &self.wal)?;
        Ok(header() == before)
    }
}

fn is_quiet(stamps: &[Option<Stamp>]) -> bool {
    stamps.iter().flatten().all(|stamp| stamp.is_older_than(QUIET))
}

fn start_of<const N: usize>(file: &File) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes)
}

struct ReadLock<'a>(&'a File, Range<i64>);

impl<'a> ReadLock<'a> {
    fn try_take(file: &'a File, bytes: Range<i64>) -> Option<Self> {
        fcntl(file, FcntlArg::F_OFD_SETLK(&range_lock(libc::F_RDLCK, &bytes))).ok().map(|_| Self(file, bytes))
    }
}

impl Drop for ReadLock<'_> {
    fn drop(&mut self) {
        let _ = fcntl(self.0, FcntlArg::F_OFD_SETLK(&range_lock(libc::F_UNLCK, &self.1)));
    }
}

fn is_write_locked(file: &File, bytes: Range<i64>) -> bool {
    let mut probe = range_lock(libc::F_RDLCK, &bytes);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut probe)).is_ok() && i32::from(probe.l_type) != libc::F_UNLCK
}

fn range_lock(kind: libc::c_int, bytes: &Range<i64>) -> libc::flock {
    let l_type = kind.try_into().unwrap_or_default();
    libc::flock { l_type, l_whence: 0, l_start: bytes.start, l_len: bytes.end - bytes.start, l_pid: 0 }
}
