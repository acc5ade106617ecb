//! Which folders on the host a tenant's mounts are, and whether others have taken their places.

use super::Namespace;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Result;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// How much of a new folder is looked at to tell whether it is still being filled.
const MAX_SURVEYED: usize = 200_000;

/// The device and the inode, and the time of birth, since a deleted folder's inode is soon used again.
type Identity = (u64, u64, Option<cap_std::time::SystemTime>);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

pub struct Origin {
    path: PathBuf,
    identity: Identity,
    pub is_made_if_missing: bool,
}

impl Origin {
    pub fn new(dir: &Dir, path: &Path, is_made_if_missing: bool) -> Result<Self> {
        Ok(Self { path: path.to_owned(), identity: identity(&dir.dir_metadata()?), is_made_if_missing })
    }

    /// The open folder is asked again before it is given up. In a container's overlay file system, a folder of the
    /// image gets a new time of birth when something below it is first written.
    fn is_in_place(&self, dir: Option<&Dir>) -> bool {
        let Ok(named) = self.path.metadata() else { return false };
        let named = identity(&Metadata::from_just_metadata(named));
        named == self.identity || dir.is_some_and(|dir| dir.dir_metadata().is_ok_and(|open| identity(&open) == named))
    }
}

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
    /// Differs between two openings unless they have found the same folders.
    pub fn identity(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for origin in self.mounts.iter().filter_map(|mount| mount.origin.as_ref()) {
            origin.identity.hash(&mut hasher);
        }
        hasher.finish()
    }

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
