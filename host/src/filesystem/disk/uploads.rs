//! Files that another user, such as an SFTP user, has put in a folder that the tenant shares by a default ACL.
//!
//! Such a file's mode often keeps the server's user from writing to it, and only its owner may change that. The tenant
//! could delete the file and write another, so it gains nothing by getting a copy of its own in the file's place.

use super::links::{is_permitted, replace_by_copy};
use super::{Disk, Entry, Growth, Intent, inode};
use crate::filesystem::acl::DefaultAcl;
use cap_fs_ext::{AccessType, DirExt};
use cap_primitives::fs::AccessModes;
use cap_std::fs::{Metadata, MetadataExt};
use std::io::Result;

impl Disk {
    /// Returns the file at `entry` if its owner could do this to it, and the tenant can only by taking it over.
    pub(in crate::filesystem) fn upload_to_take_over(&self, entry: &Entry, intent: Intent) -> Option<Metadata> {
        let file = entry.folder.symlink_metadata(entry.name).ok()?;
        let is_foreign = file.is_file() && file.nlink() == 1 && file.uid() != rustix::process::geteuid().as_raw();
        let is_needed = || match intent {
            Intent::SetAttributes => true,
            Intent::Write | Intent::Truncate => file.mode() & 0o200 != 0 && !is_permitted(entry, &file, intent),
        };
        let may = |path: &std::ffi::OsStr, writable: bool| {
            let modes = AccessModes { readable: !writable, writable, executable: false };
            entry.folder.access(path, AccessType::Access(modes)).is_ok()
        };
        let is_possible = || may(".".as_ref(), true) && (intent == Intent::Truncate || may(entry.name, false));
        // A copy would split the file's writers between two files.
        let has_writers = || self.ledger.lock().open.get(&inode(&file)).is_some_and(|opened| opened.writers > 0);
        (is_foreign && is_needed() && is_possible() && !has_writers()).then_some(file)
    }

    /// Replaces the file at `entry` by a copy that the server's user owns, if `intent` needs that.
    pub(in crate::filesystem) fn take_over(&self, entry: &Entry, intent: Intent, acl: &DefaultAcl) -> Result<()> {
        if self.upload_to_take_over(entry, intent).is_none() {
            return Ok(());
        }
        // Another instance may have been first, so the question is asked again under the lock.
        self.change_names(&[entry], Growth::Nothing, || match self.upload_to_take_over(entry, intent) {
            Some(file) => replace_by_copy(entry, &file, intent != Intent::Truncate, acl.mode(file.mode(), false)),
            None => Ok(()),
        })
    }
}
