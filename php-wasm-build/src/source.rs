//! Fetches pinned archives, and patches what is in them.

use crate::cache::{Cache, files_below};
use crate::command::run;
use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Source {
    /// The archive's name in the cache.
    pub file: &'static str,
    pub sha256: &'static str,
    /// Where its makers publish it. This is tried first.
    pub upstream: Option<&'static str>,
    /// Where the same bytes are in Debian's archive.
    pub debian: Option<&'static str>,
}

impl Source {
    /// Returns the archive, downloading it unless the cache has it.
    pub fn fetch(&self, cache: &Cache) -> Result<PathBuf> {
        let archive = cache.root().join("downloads").join(self.file);
        if self.verify(&archive).is_err() {
            let in_debian = debian_mirrors().into_iter().filter_map(|mirror| Some(mirror + self.debian?));
            self.download(self.upstream.map(str::to_owned).into_iter().chain(in_debian), &archive)?;
        }
        Ok(archive)
    }

    fn download(&self, places: impl Iterator<Item = String>, archive: &Path) -> Result<()> {
        let mut failures = String::new();
        for url in places {
            eprintln!("fetching {url}");
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--location", "--silent", "--show-error", "--create-dirs"]);
            curl.args(["--connect-timeout", "10", "--speed-limit", "1000", "--speed-time", "30"]);
            match run(curl.arg("--output").arg(archive).arg(&url)).and_then(|_| self.verify(archive)) {
                Ok(()) => return Ok(()),
                Err(error) => failures += &format!("  {url}: {}\n", error.to_string().replace('\n', " ")),
            }
        }
        bail!(
            "cannot fetch {}\n{failures}Check the network and run `apt-get update`, which names Debian's mirror. \
             Or get the file with SHA-256 {} ({}) another way, and save it as {}",
            self.file,
            self.sha256,
            self.debian.or(self.upstream).unwrap_or_default(),
            archive.display()
        )
    }

    fn verify(&self, archive: &Path) -> Result<()> {
        let found = hex::encode(Sha256::digest(fs::read(archive)?));
        ensure!(found == self.sha256, "its SHA-256 is {found}");
        Ok(())
    }

    /// Unpacks a tarball into `folder`, without the one folder at its top.
    pub fn unpack(&self, cache: &Cache, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut tar = Command::new("tar");
        tar.args(["--extract", "--strip-components=1", "--no-same-owner", "--file"]).arg(self.fetch(cache)?);
        run(tar.current_dir(folder)).map(drop)
    }
}

/// The files of `patches/NAME`, in order.
pub fn patches(name: &str) -> Result<Vec<PathBuf>> {
    let folder = crate::checkout().join("php-wasm-build/patches");
    Ok(files_below(&folder)?.iter().filter(|patch| patch.starts_with(name)).map(|patch| folder.join(patch)).collect())
}

pub fn apply_patches(name: &str, tree: &Path) -> Result<()> {
    for patch in patches(name)? {
        let mut command = Command::new("patch");
        command.current_dir(tree).args(["--strip=1", "--fuzz=0", "--batch", "--no-backup-if-mismatch", "--input"]);
        run(command.arg(&patch)).with_context(|| format!("cannot apply {}", patch.display()))?;
    }
    Ok(())
}

/// The Debian mirrors that this machine's apt uses; none on another system.
fn debian_mirrors() -> Vec<String> {
    let targets = run(Command::new("apt-get").args(["indextargets", "--format", "$(REPO_URI)", "Label: Debian"]));
    let mut mirrors: Vec<_> = targets.unwrap_or_default().lines().map(str::to_owned).collect();
    mirrors.dedup();
    mirrors
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELLO: Source = Source {
        file: "hello.tar",
        sha256: "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824",
        upstream: None,
        debian: Some("pool/hello.tar"),
    };

    #[test]
    fn a_missing_or_altered_copy_is_passed_over_and_explained() -> Result<()> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("altered"), "hullo")?;
        fs::write(folder.path().join("intact"), "hello")?;
        let place = |name: &str| format!("file://{}/{name}", folder.path().display());
        let archive = folder.path().join("downloads/hello.tar");

        let Err(error) = HELLO.download(["missing", "altered"].map(place).into_iter(), &archive) else {
            bail!("an altered archive was accepted")
        };
        let message = error.to_string();
        assert!(message.contains("altered: its SHA-256 is") && message.contains("save it as"), "{message}");

        HELLO.download(["missing", "altered", "intact"].map(place).into_iter(), &archive)?;
        assert_eq!(fs::read(archive)?, b"hello");
        Ok(())
    }
}
