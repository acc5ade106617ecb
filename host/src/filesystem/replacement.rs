//! Detects that a deployment has replaced the folders that a tenant has open.

use super::Namespace;
use cap_std::fs::MetadataExt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use walkdir::WalkDir;

/// How many entries of a new folder are examined to tell whether it is still being filled.
const MAX_ENTRIES_EXAMINED: usize = 200_000;

/// A summary of the folders that have replaced the open ones. If two in a row are equal, nothing was added in between.
#[derive(Default, PartialEq)]
pub struct Replacement {
    /// An open folder that can no longer be served, because it has been deleted or its path no longer exists.
    pub gone: Option<PathBuf>,
    /// Whether a folder is missing that the tenant cannot do without.
    pub is_incomplete: bool,
    /// Whether a writable folder is missing, which reopening would create.
    pub lacks_writable: bool,
    names: u64,
    bytes: u64,
}

impl Namespace {
    /// A number that differs between two openings if a folder was replaced in between.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.mounts.iter().flat_map(|mount| &mount.origin).for_each(|origin| origin.identity.hash(&mut hasher));
        hasher.finish()
    }

    /// Returns `None` while every folder is still in place. Otherwise it walks the new folders, which may take long.
    pub fn replacement(&self) -> Option<Replacement> {
        let mut replacement = None;
        for mount in &self.mounts {
            let Some(origin) = mount.origin.as_ref().filter(|origin| !origin.is_in_place(mount.dir())) else {
                continue;
            };
            let found: &mut Replacement = replacement.get_or_insert_default();
            let is_missing = !origin.path.exists();
            if origin.is_created_if_missing {
                found.lacks_writable |= is_missing;
            } else {
                found.is_incomplete |= is_missing;
                let is_deleted = mount.dir().is_some_and(|dir| !dir.dir_metadata().is_ok_and(|old| old.nlink() > 0));
                if is_missing || is_deleted {
                    found.gone = Some(origin.path.clone());
                }
            }
            for entry in WalkDir::new(&origin.path).into_iter().take(MAX_ENTRIES_EXAMINED).flatten() {
                found.names += 1;
                found.bytes = found.bytes.wrapping_add(entry.metadata().map_or(0, |metadata| metadata.len()));
            }
        }
        replacement
    }
}
