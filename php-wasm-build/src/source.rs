//! Fetches pinned archives, and patches what is in them.

use crate::cache::{Cache, files_below};
use crate::checkout;
use crate::command::run;
use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Source {
    pub sha256: &'static str,
    /// The URLs to try, in order. The first one's file name is the archive's name in the cache.
    pub urls: Vec<String>,
}

impl Source {
    /// Returns the archive, downloading it unless the cache has it.
    pub fn fetch(&self, cache: &Cache) -> Result<PathBuf> {
        let name = self.urls.first().and_then(|url| url.rsplit('/').next()).context("an archive has no URL")?;
        let archive = cache.root().join("downloads").join(name);
        let _lock = cache.lock(name)?;
        if self.verify(&archive).is_err() {
            self.download(&archive)?;
        }
        Ok(archive)
    }

    fn download(&self, archive: &Path) -> Result<()> {
        let mut failures = String::new();
        for url in &self.urls {
            eprintln!("fetching {url}");
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--location", "--silent", "--show-error", "--create-dirs"]);
            curl.args(["--connect-timeout", "10", "--speed-limit", "1000", "--speed-time", "30"]);
            match run(curl.arg("--output").arg(archive).arg(url)).and_then(|_| self.verify(archive)) {
                Ok(()) => return Ok(()),
                Err(error) => failures += &format!("  {url}: {}\n", error.to_string().replace('\n', " ")),
            }
        }
        bail!(
            "cannot fetch a source\n{failures}Check the network and run `apt-get update`, which names Debian's mirrors. \
             If Debian has replaced the file, run `php-wasm-build/sources update`. \
             Or get the file with SHA-256 {} another way, and save it as {}",
            self.sha256,
            archive.display()
        )
    }

    fn verify(&self, archive: &Path) -> Result<()> {
        let found = hex::encode(Sha256::digest(fs::read(archive)?));
        ensure!(found == self.sha256, "its SHA-256 is {found}");
        Ok(())
    }

    /// Unpacks a tarball into `folder`, and strips `top_folders` leading components from each path.
    pub fn unpack(&self, cache: &Cache, folder: &Path, top_folders: u8) -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut tar = Command::new("tar");
        tar.arg(format!("--strip-components={top_folders}"));
        tar.args(["--extract", "--no-same-owner", "--file"]).arg(self.fetch(cache)?);
        run(tar.current_dir(folder)).map(drop)
    }
}

/// The files of `patches/NAME`, in order.
pub fn patches(name: &str) -> Result<Vec<PathBuf>> {
    let folder = checkout::path("php-wasm-build/patches")?;
    Ok(files_below(&folder)?.iter().filter(|patch| patch.starts_with(name)).map(|patch| folder.join(patch)).collect())
}

/// Applies each `.patch` file of `patches/NAME`, and copies the other files into the tree.
pub fn apply_patches(name: &str, tree: &Path) -> Result<()> {
    let folder = checkout::path("php-wasm-build/patches")?.join(name);
    for file in patches(name)? {
        if file.extension() == Some("patch".as_ref()) {
            apply_patch(&file, tree)?;
        } else {
            let copy = tree.join(file.strip_prefix(&folder)?);
            fs::create_dir_all(copy.parent().unwrap_or(tree))?;
            fs::copy(&file, copy)?;
        }
    }
    Ok(())
}

pub fn apply_patch(patch: &Path, tree: &Path) -> Result<()> {
    let mut command = Command::new("patch");
    command.current_dir(tree).args(["--strip=1", "--fuzz=0", "--forward", "--batch", "--no-backup-if-mismatch"]);
    run(command.arg("--input").arg(patch)).map(drop).with_context(|| format!("cannot apply {}", patch.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_altered_copy_is_skipped_and_explained() -> Result<()> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("altered"), "hullo")?;
        fs::write(folder.path().join("intact"), "hello")?;
        let hello_at = |names: &[&str]| Source {
            sha256: "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824",
            urls: names.iter().map(|name| format!("file://{}/{name}", folder.path().display())).collect(),
        };
        let archive = folder.path().join("downloads/hello.tar");

        let Err(error) = hello_at(&["missing", "altered"]).download(&archive) else {
            bail!("an altered archive was accepted")
        };
        let message = error.to_string();
        assert!(message.contains("altered: its SHA-256 is") && message.contains("save it as"), "{message}");

        hello_at(&["missing", "altered", "intact"]).download(&archive)?;
        assert_eq!(fs::read(archive)?, b"hello");
        Ok(())
    }
}
