//! The temporary files that PHP removes by itself, unless its instance dies first.
//!
//! The host removes those that an instance leaves. In case the whole server is killed, each also has a record in the
//! state folder: a link whose target is the file's path, in a folder that its process keeps locked.

use super::Namespace;
use super::disk::Adds;
use crate::capability::wit::Error;
use parking_lot::Mutex;
use rustix::fs::AtFlags;
use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tempfile::TempDir;

/// For one instance. A request has at most `max_file_uploads`, and the others each hold a descriptor.
const MAX_FILES: usize = 1024;
const MAX_PATH_BYTES: usize = 1024;

/// Those of one instance, by their paths as PHP gave them. To drop this removes them.
#[derive(Default)]
pub struct TemporaryFiles(HashMap<PathBuf, Record>);

impl TemporaryFiles {
    pub fn add(&mut self, files: &Arc<Namespace>, path: &Path) -> Result<(), Error> {
        if path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(Error::NameTooLong);
        }
        if self.0.len() == MAX_FILES {
            // Another instance may have moved them away.
            self.0.retain(|path, _| files.metadata(path, false).is_ok());
        }
        if self.0.len() == MAX_FILES {
            return Err(Error::TooManyDescriptors);
        }
        // With no room for a record, the file is still removed when its instance ends.
        let number = files.records.as_ref().and_then(|records| records.add(path).ok());
        self.0.insert(path.to_owned(), Record { files: files.clone(), number });
        Ok(())
    }

    /// Call it when the guest has removed or renamed a file.
    pub fn forget(&mut self, path: &Path) {
        self.0.remove(path);
    }
}

impl Drop for TemporaryFiles {
    fn drop(&mut self) {
        for (path, record) in &self.0 {
            record.files.remove_temporary(path);
        }
    }
}

/// To drop it removes the record, and leaves the file.
struct Record {
    files: Arc<Namespace>,
    number: Option<u64>,
}

impl Drop for Record {
    fn drop(&mut self) {
        if let (Some(records), Some(number)) = (&self.files.records, self.number) {
            records.remove(number);
        }
    }
}

/// The records that one opening of a tenant's folders has made.
pub struct Records {
    /// Holds a folder for each opening, of this process or another.
    all: PathBuf,
    /// Made for the first record.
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

    fn add(&self, path: &Path) -> io::Result<u64> {
        let mut own = self.own.lock();
        let own = match &mut *own {
            Some(own) => own,
            none => none.insert(self.make_own_folder()?),
        };
        own.made += 1;
        rustix::fs::symlinkat(path, &own.locked, own.made.to_string())?;
        Ok(own.made)
    }

    fn make_own_folder(&self) -> io::Result<OwnFolder> {
        // The server must be able to use one that `kraal run --user root` has made. The folder above is private.
        if fs::create_dir(&self.all).is_ok() {
            fs::set_permissions(&self.all, Permissions::from_mode(0o777))?;
        }
        let folder = TempDir::new_in(&self.all)?;
        let locked = File::open(&folder)?;
        locked.try_lock()?;
        Ok(OwnFolder { _folder: folder, locked, made: 0 })
    }

    fn remove(&self, number: u64) {
        if let Some(own) = &*self.own.lock() {
            let _ = rustix::fs::unlinkat(&own.locked, number.to_string(), AtFlags::empty());
        }
    }
}

impl Namespace {
    /// The path is the guest's word, so it is removed as the guest's own `unlink` would.
    fn remove_temporary(&self, path: &Path) {
        let _ = self.change_name(path, Adds::Nothing, |dir, name| dir.remove_file(name));
    }

    /// Removes those of processes that have been killed.
    pub fn remove_abandoned_files(&self) {
        let Some(records) = &self.records else { return };
        for folder in fs::read_dir(&records.all).into_iter().flatten().flatten() {
            let Ok(lock) = File::open(folder.path()) else { continue };
            if lock.try_lock().is_err() {
                continue;
            }
            for record in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
                if let Ok(path) = record.path().read_link() {
                    self.remove_temporary(&path);
                }
            }
            let _ = fs::remove_dir_all(folder.path());
        }
    }
}
