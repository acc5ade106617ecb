//! Appends to a tenant's logs. A file is opened for each batch of lines, so it can be renamed or removed at any time.

use super::disk::Growth;
use super::host_path::open_without_links;
use super::{FileOptions, Namespace, modes};
use cap_fs_ext::DirExt;
use cap_std::fs::MetadataExt;
use std::io::{Error, ErrorKind, Result, Write};
use std::path::Path;

/// At this size a `log_file` is rotated: it gets the suffix `.1`, and replaces the previous such file.
const ROTATE_AT_BYTES: u64 = 4 << 20;

/// What is in `log_dir` is closed to other users, until the operator names one by a group or an ACL.
const HOST_FOLDER_MODE: u32 = 0o750;
const HOST_FILE_MODE: u32 = 0o640;

fn appending(mode: u32) -> FileOptions {
    FileOptions { write: true, append: true, create: true, mode, ..FileOptions::default() }
}

impl Namespace {
    /// Writes to a `log_file`. It is among the tenant's files, so it is reached and charged as PHP's own are.
    pub fn append_to_log(&self, path: &Path, text: &str) -> Result<()> {
        let log = self.open_file(path, &FileOptions { follow: true, ..appending(0o644) })?;
        log.resize(|length| Ok(length.saturating_add(text.len() as u64)), || (&log.file).write_all(text.as_bytes()))?;
        if log.file.metadata()?.len() < ROTATE_AT_BYTES {
            return Ok(());
        }
        self.change_names(path, &path.with_added_extension("1"), Growth::Move, |from, old, to, new| {
            from.rename(old, to, new)
        })
    }
}

/// Writes to a log in `log_dir`, and creates the site's folder there if it is missing. A file that has reached
/// `max_bytes` first gets the suffix `.old`, which is not among those that logrotate uses.
///
/// A customer may have been given the folder, so links of either kind and special files are refused.
pub fn append_to_host_log(path: &Path, lines: &[u8], max_bytes: u64) -> Result<()> {
    let mut names = path.iter().rev().map(Path::new);
    let (Some(name), Some(site), Some(log_dir)) = (names.next(), names.next(), path.ancestors().nth(2)) else {
        return Err(ErrorKind::InvalidInput.into());
    };
    let log_dir = open_without_links(log_dir)?;
    let folder =
        log_dir.open_dir_nofollow(site).or_else(|_| match modes::create_folder(&log_dir, site, HOST_FOLDER_MODE) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
            _ => log_dir.open_dir_nofollow(site),
        })?;
    let has_reached = |bytes| folder.symlink_metadata(name).is_ok_and(|log| log.len() >= bytes);
    if has_reached(max_bytes) {
        // During an upgrade two servers write. The second must not rotate the file that the first has just begun. Any
        // reader of the folder can hold the lock, so that only postpones the rotation.
        let turn = folder.open(".")?.into_std();
        let grace = if turn.try_lock().is_ok() { 0 } else { max_bytes / 8 };
        if has_reached(max_bytes.saturating_add(grace)) {
            folder.rename(name, &folder, name.with_added_extension("old"))?;
        }
    }
    let (mut log, metadata) = appending(HOST_FILE_MODE).open_or_create(&folder, name, true)?;
    if metadata.nlink() > 1 {
        return Err(Error::other("it has another hard link"));
    }
    log.write_all(lines)
}
