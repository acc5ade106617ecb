//! An open file, and what an image needs to know in order to open it again.

use crate::filesystem::{FileOptions, Namespace, TrackedFile};
use crate::limits::quota::Permit;
use crate::telemetry::text;
use crate::wit::files::LockKind;
use parking_lot::Mutex;
use rustix::fs::SeekFrom;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// What an open file's `flock` is taken on.
pub enum LockTarget {
    Itself,
    StandIn { file: File, byte: i64, _descriptor: Permit },
}

pub struct OpenFile {
    pub tracked: TrackedFile,
    appends: bool,
    history: Option<Box<History>>,
    /// The path that the file was opened by, if other tenants may have it too. `None` in a writable mount.
    pub path_if_shared: Option<PathBuf>,
    /// Chosen at the file's first `flock`.
    pub lock_target: OnceLock<LockTarget>,
    _open_file: Permit,
}

impl OpenFile {
    /// `permit` counts it among the tenant's open files. An instance that is to become an image `keeps_history`.
    pub fn open(
        files: &Arc<Namespace>,
        path: &[u8],
        options: &FileOptions,
        permit: Permit,
        keeps_history: bool,
    ) -> io::Result<Self> {
        let history = keeps_history.then(|| History::new(path, options));
        let path = Path::new(OsStr::from_bytes(path));
        let open = |files: &Namespace| files.open_file(path, options);
        let tracked = if options.create { files.change_with_recount(open)? } else { open(files)? };
        let path_if_shared = (!tracked.is_in_writable_mount).then(|| path.to_owned());
        let lock_target = OnceLock::new();
        Ok(Self { tracked, appends: options.append, history, path_if_shared, lock_target, _open_file: permit })
    }

    /// Opens a file that was open when the image was made, at the position that it had then.
    pub(super) fn reopen(
        files: &Arc<Namespace>,
        file: &Reopening,
        permit: Permit,
        keeps_history: bool,
    ) -> io::Result<Self> {
        let Reopening { ref path, read, write, append, position } = *file;
        // A log file may have been rotated away since.
        let options =
            FileOptions { read, write, append, create: append, follow: true, mode: 0o644, ..FileOptions::default() };
        let file = Self::open(files, path, &options, permit, keeps_history)?;
        rustix::fs::seek(&file, SeekFrom::Start(position))?;
        Ok(file)
    }

    pub fn file(&self) -> &File {
        &self.tracked.file
    }

    /// Writes at `offset`, or else at the file's position, and charges the tenant's disk for any growth.
    pub fn write(&self, data: &[u8], offset: Option<u64>) -> io::Result<usize> {
        let mut file = &self.tracked.file;
        let end = |length| {
            let start = if self.appends { length } else { offset.map_or_else(|| rustix::fs::tell(self), Ok)? };
            Ok(start.saturating_add(data.len() as u64))
        };
        self.tracked.resize(end, || match offset {
            Some(offset) => file.write_at(data, offset),
            None => file.write(data),
        })
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tracked.file.as_fd()
    }
}

/// The range by which a `flock` is noted in a file's history. No byte-range lock may cover it.
pub const WHOLE_FILE: Range<u64> = 0..1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Reopening {
    pub path: Vec<u8>,
    read: bool,
    pub write: bool,
    append: bool,
    position: u64,
}

/// How a file was opened and locked. Only an instance that is to become an image keeps this.
struct History {
    opening: Reopening,
    /// Whether it was created with `O_EXCL`, as a temporary file is. Copies of the image must not share such a file.
    is_private: bool,
    locked: Mutex<BTreeSet<u64>>,
}

impl History {
    pub fn new(path: &[u8], &FileOptions { read, write, append, exclusive, .. }: &FileOptions) -> Box<Self> {
        let opening = Reopening { path: path.to_vec(), read, write, append, position: 0 };
        Box::new(Self { opening, is_private: exclusive, locked: Mutex::default() })
    }
}

impl OpenFile {
    pub fn note_lock(&self, kind: LockKind, bytes: Range<u64>) {
        let Some(mut locked) = self.history.as_ref().map(|history| history.locked.lock()) else { return };
        match kind {
            LockKind::Unlocked => locked.retain(|byte| !bytes.contains(byte)),
            LockKind::Shared | LockKind::Exclusive => locked.extend(bytes),
        }
    }

    /// How a copy of the image can open the file again. The error describes a file that it must not: a temporary one, a
    /// removed one, or one whose lock the copy would wrongly believe that it holds.
    pub fn reopening(&self) -> Result<Reopening, String> {
        let History { opening, is_private, locked } = self.history.as_deref().ok_or("a file")?;
        let describe = |state| format!("the {state} file {}", text(&opening.path));
        if *is_private {
            return Err(describe("temporary"));
        }
        if !locked.lock().is_empty() {
            return Err(describe("locked"));
        }
        self.file().metadata().ok().filter(|file| file.nlink() > 0).ok_or_else(|| describe("removed"))?;
        Ok(Reopening { position: rustix::fs::tell(self).unwrap_or(0), ..opening.clone() })
    }
}
