//! The questions that `RewriteCond` can ask about files.

use crate::filesystem::Node;
use crate::http::site::disk::{Kind, Stop, View};
use std::path::Path;

/// Answers the tests of `RewriteCond`, from the tenant's own files.
pub trait FileTests {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop>;

    fn is_link(&self, path: &Path) -> Result<bool, Stop>;
}

impl FileTests for View<'_> {
    fn kind_of(&self, path: &Path) -> Result<Option<Kind>, Stop> {
        Ok(if path.is_absolute() { self.find(path)?.ok().map(|found| found.kind) } else { None })
    }

    fn is_link(&self, path: &Path) -> Result<bool, Stop> {
        if !self.may_block || !path.is_absolute() {
            // The kernel's caches answer only for a path without links, so any answer means that it is not one.
            return self.kind_of(path).map(|_| false);
        }
        Ok(matches!(self.files.metadata(path, false), Ok(Node::Real(metadata)) if metadata.is_symlink()))
    }
}
