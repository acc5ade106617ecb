//! The state folder of a process that has no manifest. It holds sessions and uploads, and is removed at exit.

use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const PREFIX: &str = "kraal-state-";

/// Long enough that a folder which a person has named, such as `kraal-state-backup`, is not mistaken for one of these.
const RANDOM_LETTERS: usize = 20;

fn is_generated(name: &OsStr) -> bool {
    let letters = name.as_encoded_bytes().strip_prefix(PREFIX.as_bytes());
    letters.is_some_and(|letters| letters.len() == RANDOM_LETTERS && letters.iter().all(u8::is_ascii_alphanumeric))
}

/// Removes the folder when it is dropped.
pub struct TemporaryState {
    path: PathBuf,
    _folder: TempDir,
    /// Shows other processes that the folder is in use, and not left over from a process that was killed.
    _lock: File,
}

impl TemporaryState {
    /// Also removes the folders that killed processes have left behind.
    pub fn create() -> Result<Self> {
        let siblings = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
        for entry in siblings.filter(|entry| is_generated(&entry.file_name())) {
            // This fails, as it should, for a folder that is in use or belongs to another user.
            let _ = remove_if_abandoned(&entry.path());
        }
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(RANDOM_LETTERS)
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a folder: set TMPDIR")?;
        let path = folder.path().canonicalize()?;
        let lock = File::open(&path)?;
        // On a file system without locks, other processes cannot lock the folder either, and so leave it alone.
        let _ = lock.lock();
        Ok(Self { path, _folder: folder, _lock: lock })
    }

    /// The folder's canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
    // An empty folder may be so new that its process has not locked it yet.
    if fs::read_dir(path)?.next().is_some() {
        folder.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}
