//! Finds the project's own files, such as `wit/` and the patches.
//!
//! The checkout is found at run time, from the working directory. A path that was compiled in would be the wrong one
//! when two checkouts share a target folder.

use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};

/// A file that identifies the root of a checkout.
const MARKER: &str = "php-wasm-build/sources.txt";

/// The absolute path of `relative` in the checkout that contains the working directory. Cargo starts build scripts,
/// tests and benchmarks in their package's folder.
pub fn path(relative: &str) -> Result<PathBuf> {
    Ok(root_above(&env::current_dir()?)?.join(relative))
}

fn root_above(start: &Path) -> Result<&Path> {
    let root = start.ancestors().find(|folder| folder.join(MARKER).is_file());
    root.with_context(|| format!("{} is not in a checkout of Kraal: run the build from one", start.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_root_is_the_nearest_checkout_above() -> Result<()> {
        let outer = tempfile::tempdir()?;
        assert!(root_above(outer.path()).is_err());

        let inner = outer.path().join("worktrees/other");
        for root in [outer.path(), &inner] {
            fs::create_dir_all(root.join("php-wasm-build"))?;
            fs::write(root.join(MARKER), "")?;
        }
        assert_eq!(root_above(&outer.path().join("guest"))?, outer.path());
        assert_eq!(root_above(&inner.join("guest"))?, inner);
        Ok(())
    }
}
