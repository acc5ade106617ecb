//! The state folder of a process that has no manifest. It holds sessions and uploads, and goes with the process.

use anyhow::{Context, Result};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const PREFIX: &str = "kraal-state-";

/// So many that no folder which a person has named, such as `kraal-state-backup`, is taken for one of these.
const RANDOM_LETTERS: usize = 20;

fn is_generated(name: &OsStr) -> bool {
    let letters = name.as_encoded_bytes().strip_prefix(PREFIX.as_bytes());
    letters.is_some_and(|letters| letters.len() == RANDOM_LETTERS && letters.iter().all(u8::is_ascii_alphanumeric))
}

/// Its process holds a lock on it, which tells it from the folder of one that was killed.
pub struct TemporaryState {
    _folder: TempDir,
    _lock: File,
}

/// Also gives its path with no link in it.
pub fn temporary_state() -> Result<(TemporaryState, PathBuf)> {
    let siblings = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    for entry in siblings.filter(|entry| is_generated(&entry.file_name())) {
        // Those of other users, and those in use, are not ours to remove.
        let _ = remove_if_abandoned(&entry.path());
    }
    let made = tempfile::Builder::new()
        .prefix(PREFIX)
        .rand_bytes(RANDOM_LETTERS)
        .permissions(Permissions::from_mode(0o700))
        .tempdir();
    let folder = made.context("cannot make a folder: set TMPDIR")?;
    let path = folder.path().canonicalize()?;
    let lock = File::open(&path)?;
    // Where there are no locks, no other process can take the folder for abandoned either.
    let _ = lock.lock();
    Ok((TemporaryState { _folder: folder, _lock: lock }, path))
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let folder = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path)?;
    // An empty one may be so new that its process has not locked it yet.
    if fs::read_dir(path)?.next().is_some() {
        folder.try_lock()?;
        fs::remove_dir_all(path)?;
    }
    Ok(())
}
