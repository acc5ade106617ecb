//! The host paths that the process may open once it has started. Landlock enforces them.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// These hold much more than sites, so none is allowed merely because a tenant's folder is in it.
const SYSTEM_FOLDERS: [&str; 10] =
    ["/", "/etc", "/home", "/root", "/run", "/tmp", "/usr", "/var", "/var/lib", "/var/log"];

/// The user's home counts too: whoever can write there can run programs as that user.
fn is_too_wide(folder: &Path) -> bool {
    static HOME: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::home_dir()?.canonicalize().ok());
    SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system)) || HOME.as_deref() == Some(folder)
}

/// All paths are canonical.
#[derive(Clone, Default)]
pub struct AllowedPaths {
    pub writable: BTreeSet<PathBuf>,
    pub readable: BTreeSet<PathBuf>,
    /// The folders that hold tenants' folders, each with whether one of those is written to. Landlock's rules are
    /// bound to inodes, so only a rule on its parent covers a folder that is later put in another's place.
    pub(in crate::config) parents: BTreeSet<(PathBuf, bool)>,
}

impl AllowedPaths {
    pub fn covers(&self, path: &Path, to_write: bool) -> bool {
        path.ancestors().any(|above| self.writable.contains(above) || !to_write && self.readable.contains(above))
    }

    /// The paths that Landlock is to allow for writing, or those that it is to allow only for reading.
    pub fn granted(&self, to_write: bool) -> impl Iterator<Item = &PathBuf> {
        let parents = self.parents.iter().filter(move |(_, is_written)| *is_written == to_write);
        let named = if to_write { &self.writable } else { &self.readable };
        named.iter().chain(parents.map(|(parent, _)| parent))
    }

    /// The narrower set for a command, which never reopens its folders and so does not need their parents.
    pub fn without_parents(&self) -> Self {
        Self { parents: BTreeSet::new(), ..self.clone() }
    }

    /// Adds a tenant's folder or file, and whatever a deploy or a restore will put in its place.
    pub(in crate::config) fn add(&mut self, path: &Path, to_write: bool) {
        let parent = path.parent().filter(|parent| !is_too_wide(parent) && !self.covers(parent, to_write));
        // A mount point cannot be replaced.
        let device = |path: &Path| Some(path.metadata().ok()?.dev());
        if let Some(parent) = parent.filter(|parent| device(path).is_some_and(|own| Some(own) == device(parent))) {
            self.parents.insert((parent.to_owned(), to_write));
        }
        self.add_exactly(path, to_write);
    }

    /// Adds a path without its parent. A missing path is skipped, since Landlock cannot have a rule for it.
    pub(in crate::config) fn add_exactly(&mut self, path: &Path, to_write: bool) {
        if !self.covers(path, to_write) && path.exists() {
            if to_write { &mut self.writable } else { &mut self.readable }.insert(path.to_owned());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_brings_its_parent_unless_that_is_the_systems() {
        let mut allowed = AllowedPaths::default();
        allowed.add("/usr/share".as_ref(), true);
        assert_eq!(Vec::from_iter(allowed.granted(true)), ["/usr/share"].map(Path::new));

        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        allowed.add(&sources.join("config"), false);
        assert!(allowed.granted(false).any(|folder| *folder == sources));
        assert!(allowed.without_parents().granted(false).all(|folder| *folder != sources));
    }
}
