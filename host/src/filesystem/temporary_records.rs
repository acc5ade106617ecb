//! Records temporary files on disk, so that the next process can remove them if this one is killed.
//!
//! A record is a symbolic link whose target is the file's path. A process keeps its folder of records locked, so an
//! unlocked folder belongs to a process that has died.

use parking_lot::Mutex;
use rustix::fs::AtFlags;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// The records that one opening of a tenant's folders has made.
pub struct Records {
    /// The parent of the record folders of every opening, in this process or another.
    all: PathBuf,
    /// This opening's folder, which is created with its first record.
    own: Mutex<Option<OwnFolder>>,
}

struct OwnFolder {
    _folder: TempDir,
    locked: File,
    made: u64,
}

impl Records {
    pub fn new(all: PathBuf) -> Self {
        Self { all, own: Mutex::default() }
    }

    /// Records `path`, and returns the number to pass to [`Records::remove`].
    pub fn add(&self, path: &Path) -> io::Result<u64> {
        let mut own = self.own.lock();
        let own = match &mut *own {
            Some(own) => own,
            none => none.insert(self.make_own_folder()?),
        };
        own.made += 1;
        rustix::fs::symlinkat(path, &own.locked, own.made.to_string())?;
        Ok(own.made)
    }

    /// Calls `remove` for each file that a killed process has recorded, and deletes that process's records.
    pub(super) fn remove_abandoned(&self, remove: impl Fn(&Path)) {
        for folder in fs::read_dir(&self.all).into_iter().flatten().flatten() {
            let Ok(lock) = File::open(folder.path()) else { continue };
            if lock.try_lock().is_err() {
                continue;
            }
            for record in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
                if let Ok(path) = record.path().read_link() {
                    remove(&path);
                }
            }
            let _ = fs::remove_dir_all(folder.path());
        }
    }

    fn make_own_folder(&self) -> io::Result<OwnFolder> {
        // `kraal run --user root` may create this folder, and the server must still be able to use it. Its parent is
        // private.
        if fs::create_dir(&self.all).is_ok() {
            fs::set_permissions(&self.all, Permissions::from_mode(0o777))?;
        }
        let folder = TempDir::new_in(&self.all)?;
        let locked = File::open(&folder)?;
        locked.try_lock()?;
        Ok(OwnFolder { _folder: folder, locked, made: 0 })
    }

    pub fn remove(&self, number: u64) {
        if let Some(own) = &*self.own.lock() {
            let _ = rustix::fs::unlinkat(&own.locked, number.to_string(), AtFlags::empty());
        }
    }
}
