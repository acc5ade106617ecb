//! Writes core dumps of trapped instances, at a limited rate. The folder keeps one for each of the last few tenants.

use parking_lot::Mutex;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

/// The interval between any two dumps. Making one blocks a thread, and takes twice the instance's memory on top.
const MIN_INTERVAL: Duration = Duration::from_secs(60);
/// The interval between two dumps in a row of the same tenant. It is longer, so that other tenants get a turn.
const MIN_TENANT_INTERVAL: Duration = Duration::from_secs(180);
const MAX_FILES: usize = 8;
const EXTENSION: &str = "coredump";

pub struct CoreDumps {
    folder: PathBuf,
    last: Mutex<Option<(Instant, String)>>,
}

impl CoreDumps {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, last: None.into() }
    }

    /// Writes a dump and returns the file's name, or `None` if it is too soon for another or the write fails.
    pub fn write(&self, tenant: &str, make: impl FnOnce() -> Vec<u8>) -> Option<String> {
        let is_due = |(at, last_tenant): &(Instant, String)| {
            at.elapsed() >= if last_tenant == tenant { MIN_TENANT_INTERVAL } else { MIN_INTERVAL }
        };
        let mut last = self.last.try_lock().filter(|last| last.as_ref().is_none_or(is_due))?;
        let name = format!("{tenant}.{EXTENSION}");
        let written = self.replace(&name, &make());
        *last = Some((Instant::now(), tenant.to_owned()));
        written.inspect_err(|error| tracing::warn!(event = "core_dump_failed", "cannot write {name}: {error}")).ok()?;
        Some(name)
    }

    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.persist(self.folder.join(name))?;
        let mut all = Vec::from_iter(fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()));
        all.retain(|path| path.extension() == Some(EXTENSION.as_ref()));
        all.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());
        all.iter().rev().skip(MAX_FILES).try_for_each(fs::remove_file)
    }
}
