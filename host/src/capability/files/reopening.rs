//! Files that are open when an image is made, and that each copy of it opens again.

use super::{OpenFile, Result};
use crate::capability::wit::files::LockKind;
use crate::filesystem::How;
use crate::runtime::State;
use crate::telemetry::text;
use parking_lot::Mutex;
use rustix::fs::SeekFrom;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

/// Stands for the lock on a whole file among those on bytes.
pub const WHOLE_FILE: Range<u64> = 0..1;

#[derive(Clone, Deserialize, Serialize)]
pub struct Reopening {
    pub path: Vec<u8>,
    read: bool,
    pub write: bool,
    append: bool,
    position: u64,
}

/// What is noted of an open file in an instance that is to become an image.
pub struct History {
    opening: Reopening,
    /// Whether it was made to be the opener's alone, as a temporary file is.
    is_private: bool,
    locked: Mutex<BTreeSet<u64>>,
}

impl History {
    pub fn new(path: &[u8], &How { read, write, append, exclusive, .. }: &How) -> Box<Self> {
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

    /// The error describes a file that cannot be had again. A copy would go on as if it still held a lock.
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

impl State {
    pub fn reopen(&self, file: &Reopening) -> Result<OpenFile> {
        let Reopening { ref path, read, write, append, position } = *file;
        // A log may have been moved away since.
        let how = How { read, write, append, create: append, follow: true, mode: 0o644, ..How::default() };
        let file = self.open_file(path, &how)?;
        rustix::fs::seek(&file, SeekFrom::Start(position))?;
        Ok(file)
    }
}
