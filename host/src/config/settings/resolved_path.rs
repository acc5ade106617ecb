//! Resolves a host path, and records the symbolic links on the way.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct ResolvedPath {
    /// Where the path leads. It is canonical as far as it exists.
    pub end: PathBuf,
    /// The links that were followed. Whoever can change one of them decides where the path leads.
    pub links: Vec<PathBuf>,
}

impl ResolvedPath {
    /// `path` is absolute.
    pub fn follow(path: &Path) -> Self {
        Self::follow_until(path, |_| false).0
    }

    /// Like `follow`, but stops at the first folder that `is_goal` accepts and that the rest of the path stays in. In
    /// that case it also returns the rest.
    pub(super) fn follow_until(path: &Path, is_goal: impl Fn(&Path) -> bool) -> (Self, Option<PathBuf>) {
        let names = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut end = PathBuf::new();
        let mut links = Vec::new();
        let mut pending = names(path);
        while let Some(name) = pending.pop() {
            if name == ".." {
                end.pop();
            } else if name != "." {
                end.push(name);
                if let (Ok(target), ..MAX_LINKS) = (end.read_link(), links.len()) {
                    pending.extend(names(&target));
                    links.push(end.clone());
                    end.pop();
                } else if is_goal(&end) && pending.iter().all(|name| name != "..") {
                    return (Self { end, links }, Some(pending.iter().rev().collect()));
                }
            }
        }
        (Self { end, links }, None)
    }

    /// Whoever can change any of these decides what is found at the path.
    pub fn links_and_end(&self) -> impl Iterator<Item = &Path> {
        self.links.iter().chain([&self.end]).map(PathBuf::as_path)
    }

    /// The folder that will also hold the next release. If `/srv/shop/current` links to a folder below `/srv/shop`, it
    /// is `/srv/shop`. Without such a link, it is the target itself.
    pub fn deploy_folder(&self) -> &Path {
        let beside_link = self.links.last().and_then(|link| link.parent());
        beside_link.filter(|folder| self.end.starts_with(folder) && folder.parent().is_some()).unwrap_or(&self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_path_that_exists_ends_where_the_kernel_says() -> anyhow::Result<()> {
        let folder = tempfile::tempdir()?;
        std::fs::create_dir_all(folder.path().join("a/b"))?;
        for (target, link) in [("a/b".as_ref(), "down"), ("..".as_ref(), "a/up"), (folder.path(), "a/b/top")] {
            std::os::unix::fs::symlink::<&Path, _>(target, folder.path().join(link))?;
        }
        let found = std::cell::Cell::new(0);
        property::check("(a|down)(/(a|b|down|up|top|\\.|\\.\\.)){0,4}", |relative| {
            let path = folder.path().join(relative);
            if let Ok(real) = path.canonicalize() {
                found.set(found.get() + 1);
                prop_assert_eq!(ResolvedPath::follow(&path).end, real);
            }
            Ok(())
        });
        assert!(found.get() > 100);
        Ok(())
    }
}
