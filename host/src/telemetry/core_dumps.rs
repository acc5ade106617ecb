//! The folder of core dumps, which has each tenant's latest.

use parking_lot::Mutex;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

/// To make one holds up a thread, and takes twice as much memory again as the instance has.
const LEAST_PAUSE: Duration = Duration::from_secs(60);
/// Between two of one tenant, so that others get their turn.
const LEAST_PAUSE_FOR_ONE: Duration = Duration::from_secs(180);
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

    /// Gives the file's name, unless it is too soon for another or it cannot be written.
    pub fn write(&self, tenant: &str, make: impl FnOnce() -> Vec<u8>) -> Option<String> {
        let is_due = |(at, whose): &(Instant, String)| {
            at.elapsed() >= if whose == tenant { LEAST_PAUSE_FOR_ONE } else { LEAST_PAUSE }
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
