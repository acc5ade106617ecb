//! All that the process may open once it has started.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// These hold much that is not a site, so none is granted merely because a tenant's folder is in it.
const SYSTEM_FOLDERS: [&str; 10] =
    ["/", "/etc", "/home", "/root", "/run", "/tmp", "/usr", "/var", "/var/lib", "/var/log"];

/// Whoever can write to the user's home can run programs as that user.
fn is_too_wide(folder: &Path) -> bool {
    static HOME: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::home_dir()?.canonicalize().ok());
    SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system)) || HOME.as_deref() == Some(folder)
}

/// Its paths have no link in them.
#[derive(Clone, Default)]
pub struct Reach {
    pub writable: BTreeSet<PathBuf>,
    pub readable: BTreeSet<PathBuf>,
    /// The folders that hold tenants' folders, each with whether one of those is written to. Landlock's rules are
    /// bound to inodes, so only a rule on its parent covers a folder that is later put in another's place.
    pub(in crate::config) parents: BTreeSet<(PathBuf, bool)>,
}

impl Reach {
    pub fn covers(&self, path: &Path, to_write: bool) -> bool {
        path.ancestors().any(|above| self.writable.contains(above) || !to_write && self.readable.contains(above))
    }

    /// What the kernel is to allow, for writing or only for reading.
    pub fn granted(&self, to_write: bool) -> impl Iterator<Item = &PathBuf> {
        let parents = self.parents.iter().filter(move |(_, is_written)| *is_written == to_write);
        let named = if to_write { &self.writable } else { &self.readable };
        named.iter().chain(parents.map(|(parent, _)| parent))
    }

    /// For a command, which keeps the folders that it starts with.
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

    /// What does not exist cannot be granted.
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
        let mut reach = Reach::default();
        reach.add("/usr/share".as_ref(), true);
        assert_eq!(Vec::from_iter(reach.granted(true)), ["/usr/share"].map(Path::new));

        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        reach.add(&sources.join("config"), false);
        assert!(reach.granted(false).any(|folder| *folder == sources));
        assert!(reach.without_parents().granted(false).all(|folder| *folder != sources));
    }
}
