//! The temporary files that PHP removes by itself. The host removes those that an instance leaves behind.

use super::Namespace;
use crate::wit::Error;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The limit for one instance. A request has at most `max_file_uploads` uploads, and other temporary files each hold a
/// descriptor.
const MAX_FILES: usize = 1024;
const MAX_PATH_BYTES: usize = 1024;

/// One instance's temporary files, by their paths as PHP gave them. Dropping this removes the files.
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

/// A temporary file's record in the state folder. Dropping it removes the record but not the file.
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
