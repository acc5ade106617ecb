//! Path lookups that the kernel answers from its caches. They never wait for the disk, so HTTP threads may make them.

use super::Namespace;
use super::mounts::Source;
use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, Statx, StatxFlags, openat2, statx};
use rustix::io::Errno;
use std::io::Result;
use std::path::{Component, Path};

impl Namespace {
    /// Returns the metadata of `path`, which lies in `folder`. The path of `folder` must have no symbolic link in it.
    ///
    /// Returns `None` if the caller must fall back to [`Namespace::find`]: a component is not cached, is a link or
    /// leads into another mount, or the kernel is older than Linux 5.12.
    pub fn find_cached(&self, folder: &Path, path: &Path) -> Option<Result<Statx>> {
        let (mut mount, _) = self.mount_of(path)?;
        // Start from the mount that encloses a writable subfolder, so that a link on the way to the subfolder is seen.
        while matches!(mount.source, Source::Subfolder(_)) {
            mount = self.mount_of(mount.at.parent()?)?.0;
        }
        let Source::Folder(dir) = &mount.source else { return None };
        let rest = path.strip_prefix(&mount.at).ok().filter(|_| folder.starts_with(&mount.at))?;
        if rest.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let rest = if rest.as_os_str().is_empty() { Path::new(".") } else { rest };
        let resolve = ResolveFlags::CACHED | ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        match openat2(dir, rest, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve) {
            Ok(file) => {
                statx(file, "", AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::BASIC_STATS).ok().map(Ok)
            }
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) if self.mounts_below(path).next().is_none() => {
                Some(Err(error.into()))
            }
            Err(_) => None,
        }
    }
}
