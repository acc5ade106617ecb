//! The host folders that a tenant's PHP sees, and which of them it may write to.

use crate::config::parse::Scalar;
use crate::config::settings::resolved_path::ResolvedPath;
use anyhow::{Result, ensure};
use std::path::{Component, Path, PathBuf};

/// All host paths in it are canonical.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// If two have the same guest path, the later one wins.
    pub mounts: Vec<Mount>,
    /// The host folder for the tenant's `/tmp`. It is created when it is first needed.
    pub tmp: PathBuf,
    /// Where the tenant's image is stored.
    pub image: PathBuf,
    /// Host paths that the tenant does not see, though a mount holds them.
    pub hidden: Vec<PathBuf>,
    pub working_directory: PathBuf,
    /// Whether a folder's default ACL wins over the modes that PHP asks for.
    pub inherits_acls: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: PathBuf,
    /// The writable folders, relative to the mount. The empty path stands for the whole mount.
    pub writable: Vec<PathBuf>,
}

impl Mount {
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>, writable: bool) -> Self {
        Self { host: host.into(), guest: guest.into(), writable: writable.then(PathBuf::new).into_iter().collect() }
    }

    pub fn is_valid_place(guest: &Path) -> bool {
        guest.is_absolute() && guest.components().all(|part| part != Component::ParentDir)
    }

    /// The writable folders that are not inside another. A nested one must not be opened by itself: the tenant could
    /// swap it for a link to a read-only folder.
    pub fn outermost_writable(&self) -> impl Iterator<Item = &Path> {
        let is_outermost =
            |folder: &&PathBuf| !self.writable.iter().any(|other| other != *folder && folder.starts_with(other));
        self.writable.iter().filter(is_outermost).map(PathBuf::as_path)
    }

    /// If `folder` is a link into another writable folder, as Laravel's `public/storage` is, returns that other folder
    /// and the path inside it. From there on the tenant decides where the path leads.
    pub fn enclosing_writable(&self, folder: &Path) -> Option<(&Path, PathBuf)> {
        let others: Vec<_> = self.outermost_writable().filter(|other| *other != folder).collect();
        if others.is_empty() {
            return None;
        }
        let other_at = |path: &Path| others.iter().copied().find(|other| self.host.join(other) == path);
        let (resolved, rest) = ResolvedPath::follow_until(&self.host.join(folder), |path| other_at(path).is_some());
        other_at(&resolved.end).zip(rest)
    }
}

/// A path inside a tenant's `dir`, relative to it. Any `.` in it is removed.
pub struct InsideDir;

impl Scalar for InsideDir {
    type Value = PathBuf;

    fn parse(text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty(), "for all of `dir`, write `.`");
        let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
        let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "write a path that is relative to `dir` and inside it, like `public`");
        Ok(parts.collect())
    }
}

/// An absolute path as PHP sees it.
pub struct GuestPath;

impl Scalar for GuestPath {
    type Value = PathBuf;

    fn parse(text: &str) -> Result<PathBuf> {
        ensure!(Mount::is_valid_place(text.as_ref()), "write an absolute path with no `..`, like `/usr/share/php`");
        Ok(text.into())
    }
}
