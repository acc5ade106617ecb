//! All that the process may open once it has started.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Its paths have no link in them.
#[derive(Clone, Default)]
pub struct Reach {
    pub writable: BTreeSet<PathBuf>,
    pub readable: BTreeSet<PathBuf>,
}

impl Reach {
    pub fn covers(&self, path: &Path, to_write: bool) -> bool {
        path.ancestors().any(|above| self.writable.contains(above) || !to_write && self.readable.contains(above))
    }

    /// What does not exist cannot be granted.
    pub(super) fn add(&mut self, path: &Path, to_write: bool) {
        if !self.covers(path, to_write) && path.exists() {
            if to_write { &mut self.writable } else { &mut self.readable }.insert(path.to_owned());
        }
    }
}
