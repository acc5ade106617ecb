//! Results of build steps, kept outside the checkout under a hash of their inputs.

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{cmp, env};
use walkdir::WalkDir;

pub(crate) const VARIABLE: &str = "KRAAL_BUILD_CACHE";

/// How many results of one step are kept: enough to switch between branches without building again.
const KEPT_RESULTS: usize = 4;

/// A result that was used this recently is kept as well, since a build in another checkout may be reading it.
const IN_USE: Duration = Duration::from_secs(60 * 60);

/// Marks a finished result, and holds the hash of its inputs. Its modification time is the result's last use.
const STAMP: &str = ".finished";

const LOCKS: &str = "locks";

/// A hash of everything that a step's result depends on.
#[derive(Clone, Default)]
pub struct Inputs(Sha256);

impl Inputs {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn text(mut self, text: impl AsRef<[u8]>) -> Self {
        self.0.update(text.as_ref().len().to_le_bytes());
        self.0.update(text);
        self
    }

    pub fn file(self, path: &Path) -> Result<Self> {
        Ok(self.text(fs::read(path).with_context(|| format!("cannot read {}", path.display()))?))
    }

    /// Adds the names and contents of the files below `folder`. The folder's own path is left out, so that
    /// checkouts share results.
    pub(crate) fn folder(mut self, folder: &Path) -> Result<Self> {
        for path in files_below(folder)? {
            self = self.text(path.as_os_str().as_encoded_bytes()).file(&folder.join(path))?;
        }
        Ok(self)
    }

    pub fn hash(&self) -> String {
        hex::encode(&self.0.clone().finalize()[..8])
    }
}

/// The files below `folder`, relative to it and sorted.
pub(crate) fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            files.push(entry.path().strip_prefix(folder)?.to_owned());
        }
    }
    Ok(files)
}

/// The cache folder. Any number of builds may use it at once.
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    /// Opens `$KRAAL_BUILD_CACHE`, or else `kraal-build` in the user's cache folder.
    pub fn open() -> Result<Self> {
        let user_cache = || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(Some(env::home_dir()?.join(".cache")));
        let root = env::var_os(VARIABLE).map(PathBuf::from).or_else(|| Some(user_cache()?.join("kraal-build")));
        Self::at(&root.with_context(|| format!("there is no home folder: set {VARIABLE} to a folder for the build"))?)
    }

    fn at(root: &Path) -> Result<Self> {
        fs::create_dir_all(root.join(LOCKS))
            .with_context(|| format!("cannot write to {}: set {VARIABLE} to another folder", root.display()))?;
        Ok(Self { root: root.canonicalize()? })
    }

    /// Waits until no other build holds the lock `name`, and holds it until the returned file is dropped.
    pub(crate) fn lock(&self, name: &str) -> Result<File> {
        let lock = File::create(self.root.join(LOCKS).join(name))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            eprintln!("{name}: waiting for another build");
        }
        lock.lock()?;
        Ok(lock)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Returns the folder with the result of step `name`. If these inputs are new, `make` first fills an empty one.
    pub fn step(&self, name: &str, inputs: &Inputs, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let _lock = self.lock(&format!("{name}-{}", inputs.hash()))?;
        let folder = self.root.join(name).join(inputs.hash());
        if folder.exists() && !folder.join(STAMP).exists() {
            fs::remove_dir_all(&folder)?;
        }
        self.update(name, &folder, inputs, make)?;
        remove_old_results(&self.root.join(name))?;
        Ok(folder)
    }

    /// Calls `make` to bring `folder` up to date in place, unless it was last built from these same inputs. The
    /// caller holds a lock on it.
    pub(crate) fn update(
        &self,
        name: &str,
        folder: &Path,
        inputs: &Inputs,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let stamp = folder.join(STAMP);
        if fs::read_to_string(&stamp).ok() != Some(inputs.hash()) {
            if stamp.exists() {
                fs::remove_file(&stamp)?;
            }
            fs::create_dir_all(folder)?;
            eprintln!("{name}: started");
            let start = Instant::now();
            make(folder).with_context(|| format!("the build step `{name}` failed"))?;
            eprintln!("{name}: done in {:.1} s", start.elapsed().as_secs_f32());
        }
        Ok(fs::write(stamp, inputs.hash())?)
    }
}

fn remove_old_results(step: &Path) -> Result<()> {
    // A result that is being built has no stamp yet.
    let last_used = |folder: &Path| {
        let metadata = folder.join(STAMP).metadata().or_else(|_| folder.metadata());
        metadata.and_then(|metadata| metadata.modified()).unwrap_or(SystemTime::now())
    };
    let mut results = fs::read_dir(step)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    results.sort_by_cached_key(|folder| cmp::Reverse(last_used(folder)));
    for result in results.iter().skip(KEPT_RESULTS) {
        if last_used(result).elapsed().is_ok_and(|unused| unused > IN_USE) {
            // Another build may be removing it too.
            _ = fs::remove_dir_all(result);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::bail;

    #[test]
    fn a_step_runs_again_only_for_new_inputs() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache::at(root.path())?;
        let mut runs = Vec::new();
        for input in ["a", "a", "b", "a"] {
            cache.step("step", &Inputs::new().text(input), |_| {
                runs.push(input);
                Ok(())
            })?;
        }
        assert_eq!(runs, ["a", "b"]);
        Ok(())
    }

    #[test]
    fn builds_that_need_the_same_step_at_once_run_it_once() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache::at(root.path())?;
        let slow = |folder: &Path| {
            File::create_new(root.path().join("started"))?;
            std::thread::sleep(Duration::from_millis(50));
            Ok(fs::write(folder.join("result"), "")?)
        };
        let build = || anyhow::Ok(cache.step("step", &Inputs::new(), slow)?.join("result").exists());
        let (first, second) = rayon::join(build, build);
        assert!(first? && second?);
        Ok(())
    }

    #[test]
    fn a_failed_step_starts_again_from_an_empty_folder() -> Result<()> {
        let root = tempfile::tempdir()?;
        let cache = Cache::at(root.path())?;
        let failure = cache.step("step", &Inputs::new(), |folder| {
            fs::write(folder.join("half"), "")?;
            bail!("interrupted")
        });
        assert!(failure.is_err());
        let folder = cache.step("step", &Inputs::new(), |folder| Ok(fs::write(folder.join("whole"), "")?))?;
        assert!(folder.join("whole").exists() && !folder.join("half").exists());
        Ok(())
    }
}
