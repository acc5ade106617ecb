//! Debian's source packages: the upstream archive, and the patches that carry Debian's security fixes.
//!
//! `sources.txt` pins each file, and the script `sources` says when Debian has a newer one.

use crate::cache::Cache;
use crate::command::run;
use crate::source::{Source, apply_patch};
use anyhow::{Context, Result};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

const PINS: &str = include_str!("../sources.txt");

/// Each of Debian's archives: apt's label for it, its name at snapshot.debian.org, and its pool.
const ARCHIVES: [(&str, &str, &str); 2] =
    [("Debian", "debian", "pool/main"), ("Debian-Security", "debian-security", "pool/updates/main")];

/// The mirrors of each of `ARCHIVES`.
static MIRRORS: LazyLock<[Vec<String>; 2]> = LazyLock::new(|| ARCHIVES.map(|(label, ..)| mirrors(label)));

#[derive(Debug)]
pub struct Package {
    pub name: &'static str,
    pub patches: Patches,
    pub has_top_folder: bool,
}

/// Which of Debian's patches are applied.
#[derive(Debug)]
pub enum Patches {
    AllBut(&'static [&'static str]),
    /// Only those that are named after an advisory. This is for a package whose fixes Debian takes as new releases,
    /// and whose other patches fit it into Debian.
    Security,
}

impl Patches {
    /// Picks from the text of `debian/patches/series`, and keeps its order.
    fn pick<'a>(&self, series: &'a str) -> Vec<&'a str> {
        let names = series.lines().filter_map(|line| line.split('#').next()?.split_whitespace().next());
        let is_wanted = |name: &&str| match self {
            Self::AllBut(left_out) => !left_out.contains(name),
            Self::Security => name.contains("CVE-") || name.contains("GHSA-"),
        };
        names.filter(is_wanted).collect()
    }
}

impl Package {
    pub const fn named(name: &'static str) -> Self {
        Self { name, patches: Patches::AllBut(&[]), has_top_folder: true }
    }

    /// The SHA-256 of each of the package's files, and that file's path in the pool.
    fn pins(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        PINS.lines().filter_map(|line| line.strip_prefix(self.name)?.strip_prefix(' ')?.split_once(' '))
    }

    /// A text that changes whenever the unpacked source would, for use as a cache key.
    pub fn fingerprint(&self) -> String {
        format!("{self:?} {:?}", self.pins().collect::<Vec<_>>())
    }

    /// The upstream version.
    pub fn version(&self) -> Result<&'static str> {
        let version = self.pins().find_map(|(_, path)| path.split_once(".orig.")?.0.rsplit('_').next());
        version.with_context(|| format!("sources.txt lacks {}", self.name))
    }

    /// The package's file whose name contains `part`. A mirror drops a file once it is superseded, so
    /// snapshot.debian.org is the fallback.
    pub fn file(&self, part: &str) -> Option<Source> {
        let (sha256, path) = self.pins().find(|(_, path)| path.contains(part))?;
        let pinned_at = PINS.lines().find_map(|line| line.strip_prefix('@'))?;
        let mut urls = Vec::new();
        for ((_, _, pool), mirrors) in ARCHIVES.iter().zip(&*MIRRORS) {
            urls.extend(mirrors.iter().map(|mirror| format!("{mirror}{pool}/{path}")));
        }
        for (_, archive, pool) in ARCHIVES {
            urls.push(format!("https://snapshot.debian.org/archive/{archive}/{pinned_at}/{pool}/{path}"));
        }
        Some(Source { sha256, urls })
    }

    /// Unpacks the package's source into `tree`, and applies Debian's patches. A binary package is only unpacked.
    pub fn unpack(&self, cache: &Cache, tree: &Path) -> Result<()> {
        if let Some(binary) = self.file("_amd64.deb").or_else(|| self.file("_all.deb")) {
            return run(Command::new("dpkg-deb").arg("--extract").arg(binary.fetch(cache)?).arg(tree)).map(drop);
        }
        let original = self.file(".orig.").with_context(|| format!("sources.txt lacks {}", self.name))?;
        original.unpack(cache, tree, self.has_top_folder.into())?;

        // In Debian's older format, all changes are one patch.
        if let Some(changes) = self.file(".diff.gz") {
            let patch = tree.join("debian.diff");
            fs::write(&patch, run(Command::new("gzip").arg("-cd").arg(changes.fetch(cache)?))?)?;
            return apply_patch(&patch, tree);
        }
        let packaging =
            self.file(".debian.tar.").with_context(|| format!("sources.txt lacks {}'s patches", self.name))?;
        packaging.unpack(cache, tree, 0)?;
        let series = tree.join("debian/patches/series");
        if series.exists() {
            for name in self.patches.pick(&fs::read_to_string(&series)?) {
                apply_patch(&series.with_file_name(name), tree)?;
            }
        }
        Ok(())
    }
}

/// The mirrors of an archive that this machine's apt uses; none on another system.
fn mirrors(label: &str) -> Vec<String> {
    let mut apt = Command::new("apt-get");
    let targets = run(apt.args(["indextargets", "--format", "$(REPO_URI)", &format!("Label: {label}")]));
    let mut mirrors: Vec<_> = targets.unwrap_or_default().lines().map(str::to_owned).collect();
    mirrors.dedup();
    mirrors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_gives_its_patches_in_order_without_comments() {
        let series = "paths.patch\n#unused.patch\n\nCVE-1/01.patch # why\r\nfix.patch -p1\n";
        assert_eq!(Patches::AllBut(&["paths.patch"]).pick(series), ["CVE-1/01.patch", "fix.patch"]);
        assert_eq!(Patches::Security.pick(series), ["CVE-1/01.patch"]);
    }
}
