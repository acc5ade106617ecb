//! Opens one file in one folder, as the guest's flags say.

use super::modes;
use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::io::Errno;
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::path::Path;

/// The flags and the mode with which to open a file.
#[derive(Clone, Copy, Default)]
pub struct FileOptions {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub follow: bool,
    pub mode: u32,
}

impl FileOptions {
    fn options(&self, follow: bool) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.read(self.read).write(self.write).truncate(self.truncate).mode(self.mode);
        options.follow(if follow { FollowSymlinks::Yes } else { FollowSymlinks::No });
        // Opening a FIFO must not block before it can be refused.
        let append = if self.append { OFlags::APPEND } else { OFlags::empty() };
        options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY | append).bits().cast_signed());
        options
    }

    pub(super) fn open_existing(&self, dir: &Dir, path: &Path, follow: bool) -> Result<(File, Metadata)> {
        open(dir, path, &self.options(follow))
    }

    /// Opens or creates `name`. Only a file that this call has created may be given a mode, so creation is tried with
    /// `O_EXCL` first. `exists` is a hint from a recent lookup, which another process may have made untrue.
    pub(super) fn open_or_create(&self, dir: &Dir, name: &Path, exists: bool) -> Result<(File, Metadata)> {
        if !self.create || exists && !self.exclusive {
            match self.open_existing(dir, name, false) {
                Err(error) if self.create && error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        match open(dir, name, self.options(false).create_new(true)) {
            Err(error) if !self.exclusive && error.kind() == ErrorKind::AlreadyExists => {
                open(dir, name, self.options(false).create(true))
            }
            result => result.inspect(|(file, made)| modes::lift_umask(file, made, self.mode)),
        }
    }
}

fn open(dir: &Dir, path: &Path, options: &OpenOptions) -> Result<(File, Metadata)> {
    let file = dir.open_with(path, options)?.into_std();
    let metadata = Metadata::from_file(&file)?;
    if metadata.is_file() || metadata.is_dir() { Ok((file, metadata)) } else { Err(Errno::PERM.into()) }
}
