//! What is compared to find out whether a file has changed.

use crate::filesystem::{Namespace, Node};
use cap_std::fs::MetadataExt;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// How much a call tells the guest about a path, from least to most.
#[derive(Clone, Copy, Deserialize, PartialEq, PartialOrd, Serialize)]
pub enum Observed {
    /// Whether it exists, and where it leads if it is a link. PHP asks this of each part of every path that it opens.
    Presence,
    /// Also a file's size and times.
    Metadata,
    /// Also a file's bytes, or a folder's names.
    Contents,
}

/// The inode, size and times: all that changes with a file's contents. None for a path that names nothing.
pub type Stamp = Option<(u64, u64, [i64; 4])>;

/// The stamp of a path of which only the existence matters.
const PRESENT: Stamp = Some((0, 0, [0; 4]));

pub fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

/// A stamp that changes whenever the guest would observe something else at `path`.
pub fn stamp(files: &Namespace, path: &[u8], observed: Observed) -> Stamp {
    let Ok(Node::Real(file)) = files.metadata(as_path(path), observed != Observed::Presence) else { return None };
    let shows_changes = match observed {
        Observed::Presence => file.is_symlink(),
        Observed::Metadata => file.is_file(),
        Observed::Contents => file.is_file() || file.is_dir(),
    };
    let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
    if shows_changes { Some((file.ino(), file.size(), times)) } else { PRESENT }
}

/// The file's ctime: when it was put there or last changed. Unlike the mtime, no copy can date it back.
pub fn changed_at(files: &Namespace, path: &[u8]) -> Option<i64> {
    stamp(files, path, Observed::Contents).map(|(.., times)| times[2])
}

/// A hash of a path with its links followed, so that all the ways to name a file give the same.
pub type PathHash = u32;

/// The hashes of the path and of its folder, since a change to the path may change the folder's listing.
pub fn hashes(files: &Namespace, path: &[u8]) -> [PathHash; 2] {
    let resolved = files.resolve(as_path(path), true).unwrap_or_else(|_| as_path(path).to_owned());
    let folder = resolved.parent().unwrap_or(resolved.as_path());
    [resolved.as_path(), folder].map(|path| crc32fast::hash(path.as_os_str().as_bytes()))
}
