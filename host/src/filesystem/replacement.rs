//! Finds out whether other folders have taken the places of those that a tenant has open.

use super::Namespace;
use cap_std::fs::MetadataExt;
use std::path::PathBuf;
use walkdir::WalkDir;

/// How much of a new folder is looked at to tell whether it is still being filled.
const MAX_SURVEYED: usize = 200_000;

/// What has taken the place of some open folders. Two that are equal mean that nothing was added in between.
#[derive(Default, PartialEq)]
pub struct Replacement {
    /// An open folder that cannot be served any more, because it has been deleted or nothing has its name.
    pub gone: Option<PathBuf>,
    /// Whether a folder is missing that the tenant cannot do without.
    pub is_incomplete: bool,
    /// Whether a folder is missing that opening would make.
    pub lacks_writable: bool,
    names: u64,
    bytes: u64,
}

impl Namespace {
    /// None while each folder is still where it was found. Otherwise it may take long.
    pub fn replacement(&self) -> Option<Replacement> {
        let mut replacement = None;
        for mount in &self.mounts {
            let Some(origin) = mount.origin.as_ref().filter(|origin| !origin.is_in_place(mount.dir())) else {
                continue;
            };
            let found: &mut Replacement = replacement.get_or_insert_default();
            let is_missing = !origin.path.exists();
            if origin.is_made_if_missing {
                found.lacks_writable |= is_missing;
            } else {
                found.is_incomplete |= is_missing;
                let is_deleted = mount.dir().is_some_and(|dir| !dir.dir_metadata().is_ok_and(|old| old.nlink() > 0));
                if is_missing || is_deleted {
                    found.gone = Some(origin.path.clone());
                }
            }
            for entry in WalkDir::new(&origin.path).into_iter().take(MAX_SURVEYED).flatten() {
                found.names += 1;
                found.bytes = found.bytes.wrapping_add(entry.metadata().map_or(0, |metadata| metadata.len()));
            }
        }
        replacement
    }
}
