//! Opens one file in one folder, as the guest's flags say.

use super::modes;
use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt};
use cap_std::fs::{Dir, Metadata, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use rustix::io::Errno;
use std::fs::File;
use std::io::{ErrorKind, Result};
use std::path::Path;

/// How to open a file.
#[derive(Default)]
pub struct How {
    pub read: bool,
    pub write: bool,
    pub append: bool,
    pub create: bool,
    pub exclusive: bool,
    pub truncate: bool,
    pub follow: bool,
    pub mode: u32,
}

impl How {
    fn options(&self, follow: bool) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.read(self.read).write(self.write).truncate(self.truncate).mode(self.mode);
        options.follow(if follow { FollowSymlinks::Yes } else { FollowSymlinks::No });
        // Opening a FIFO must not block before it can be refused.
        let append = if self.append { OFlags::APPEND } else { OFlags::empty() };
        options.custom_flags((OFlags::NONBLOCK | OFlags::NOCTTY | append).bits().cast_signed());
        options
    }

    pub fn open_existing(&self, dir: &Dir, path: &Path, follow: bool) -> Result<(File, Metadata)> {
        open(dir, path, &self.options(follow))
    }

    /// Only a file that is known to be new may be given a mode. `exists` is what a look has just found, and another
    /// process may have made that untrue.
    pub fn open_or_create(&self, dir: &Dir, name: &Path, exists: bool) -> Result<(File, Metadata)> {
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
