//! Identifies the host folder behind a mount, so that its replacement by another can be detected.

use cap_std::fs::{Dir, Metadata, MetadataExt};
use std::io::Result;
use std::path::{Path, PathBuf};

/// The device, the inode and the creation time. The time is needed because a deleted folder's inode is soon reused.
type Identity = (u64, u64, Option<cap_std::time::SystemTime>);

fn identity(metadata: &Metadata) -> Identity {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

pub struct Origin {
    pub path: PathBuf,
    pub identity: Identity,
    pub is_created_if_missing: bool,
}

impl Origin {
    pub fn new(dir: &Dir, path: &Path, is_created_if_missing: bool) -> Result<Self> {
        Ok(Self { path: path.to_owned(), identity: identity(&dir.dir_metadata()?), is_created_if_missing })
    }

    /// Whether the path still leads to the folder that was opened.
    ///
    /// On a mismatch, the open `dir` is checked again: in a container's overlay file system, a folder of the image gets
    /// a new creation time when something below it is first written.
    pub(super) fn is_in_place(&self, dir: Option<&Dir>) -> bool {
        let Ok(named) = self.path.metadata() else { return false };
        let named = identity(&Metadata::from_just_metadata(named));
        named == self.identity || dir.is_some_and(|dir| dir.dir_metadata().is_ok_and(|open| identity(&open) == named))
    }
}
