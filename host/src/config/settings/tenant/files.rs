//! The host folders that a tenant's PHP sees, and which of them it may write to.

use crate::config::parse::Scalar;
use crate::config::settings::resolved_path::ResolvedPath;
use anyhow::{Result, ensure};
use std::path::{Component, Path, PathBuf};

/// Its host paths have no link in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// Of two at one place, the later wins.
    pub mounts: Vec<Mount>,
    /// Where the tenant's `/tmp` is kept. It is made when it is first needed.
    pub tmp: PathBuf,
    /// Where its image is kept, beside those of the others.
    pub image: PathBuf,
    /// Host paths that the tenant does not see, though a mount holds them.
    pub hidden: Vec<PathBuf>,
    pub working_directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    pub host: PathBuf,
    pub guest: PathBuf,
    /// Folders of the mount, relative to it. The empty path is all of it.
    pub writable: Vec<PathBuf>,
}

impl Mount {
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>, writable: bool) -> Self {
        Self { host: host.into(), guest: guest.into(), writable: writable.then(PathBuf::new).into_iter().collect() }
    }

    pub fn is_valid_place(guest: &Path) -> bool {
        guest.is_absolute() && guest.components().all(|part| part != Component::ParentDir)
    }

    /// A folder inside a writable one is left out: the tenant could swap it for a link to a read-only one.
    pub fn outermost_writable(&self) -> impl Iterator<Item = &Path> {
        let is_outermost =
            |folder: &&PathBuf| !self.writable.iter().any(|other| other != *folder && folder.starts_with(other));
        self.writable.iter().filter(is_outermost).map(PathBuf::as_path)
    }

    /// If a link leads from one writable folder into another, as Laravel's `public/storage` does: that other folder,
    /// and the path inside it. From there on the tenant decides where the path leads.
    pub fn enclosing_writable(&self, folder: &Path) -> Option<(&Path, PathBuf)> {
        let others: Vec<_> = self.outermost_writable().filter(|other| *other != folder).collect();
        if others.is_empty() {
            return None;
        }
        let other_at = |path: &Path| others.iter().copied().find(|other| self.host.join(other) == path);
        let (trail, rest) = ResolvedPath::follow_until(&self.host.join(folder), |path| other_at(path).is_some());
        other_at(&trail.end).zip(rest)
    }
}

/// A path relative to a tenant's `dir`. It comes out with no `.` in it.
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

/// A place in the tree that PHP sees.
pub struct GuestPath;

impl Scalar for GuestPath {
    type Value = PathBuf;

    fn parse(text: &str) -> Result<PathBuf> {
        ensure!(Mount::is_valid_place(text.as_ref()), "write an absolute path with no `..`, like `/usr/share/php`");
        Ok(text.into())
    }
}
