//! What is compared to find out whether a file has changed.

use crate::filesystem::{Namespace, Node};
use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How much a call tells the guest about a path, from least to most.
#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd, Serialize)]
pub enum Look {
    /// Whether it exists, and where it leads if it is a link. PHP asks this of each part of every path that it opens.
    Presence,
    /// Also a file's size and times.
    Metadata,
    /// Also a file's bytes, or a folder's names.
    Contents,
}

/// The inode, size and times: all that changes with a file's contents. None for a path that names nothing.
pub type Stamp = Option<(u64, u64, [i64; 4])>;

/// The stamp of something of which only the existence matters.
const PRESENT: Stamp = Some((0, 0, [0; 4]));

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// It changes when the result of such a look would.
pub fn stamp(files: &Namespace, path: &[u8], look: Look) -> Stamp {
    let Ok(Node::Real(file)) = files.metadata(as_path(path), look != Look::Presence) else { return None };
    let shows_changes = match look {
        Look::Presence => file.is_symlink(),
        Look::Metadata => file.is_file(),
        Look::Contents => file.is_file() || file.is_dir(),
    };
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    if shows_changes { Some((file.ino(), file.size(), times)) } else { PRESENT }
}

/// When the file was put there or last changed, which no copying can date back.
pub fn changed_at(files: &Namespace, path: &[u8]) -> Option<i64> {
    stamp(files, path, Look::Contents).map(|(.., times)| times[2])
}

/// A hash of a path with its links followed, so that all the ways to name a file give the same.
pub type PathHash = u32;

/// Those of the path itself and of its folder, whose names a change to the path may change.
pub fn hashes(files: &Namespace, path: &[u8]) -> [PathHash; 2] {
    let resolved = files.resolve(as_path(path), true).unwrap_or_else(|_| as_path(path).to_owned());
    let folder = resolved.parent().unwrap_or(resolved.as_path());
    [resolved.as_path(), folder].map(|path| crc32fast::hash(path.as_os_str().as_bytes()))
}
