//! Which folders on the host a tenant's mounts are, and whether others have taken their places.

use cap_std::fs::{Dir, Metadata, MetadataExt};
use std::io::Result;
use std::path::{Path, PathBuf};

/// The device and the inode, and the time of birth, since a deleted folder's inode is soon used again.
type Identity = (u64, u64, Option<cap_std::time::SystemTime>);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

pub struct Origin {
    pub path: PathBuf,
    pub identity: Identity,
    pub is_made_if_missing: bool,
}

impl Origin {
    pub fn new(dir: &Dir, path: &Path, is_made_if_missing: bool) -> Result<Self> {
        Ok(Self { path: path.to_owned(), identity: identity(&dir.dir_metadata()?), is_made_if_missing })
    }

    /// The open folder is asked again before it is given up. In a container's overlay file system, a folder of the
    /// image gets a new time of birth when something below it is first written.
    pub fn is_in_place(&self, dir: Option<&Dir>) -> bool {
        let Ok(named) = self.path.metadata() else { return false };
        let named = identity(&Metadata::from_just_metadata(named));
        named == self.identity || dir.is_some_and(|dir| dir.dir_metadata().is_ok_and(|open| identity(&open) == named))
    }
}
