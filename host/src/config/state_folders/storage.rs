//! The records on disk: all of them in `sites.json`, and the changes since in `sites.journal`.
//!
//! Each line of the journal has one name and all its records, as JSON. Writing `sites.json` deletes the journal.

use super::{Record, Registry};
use anyhow::{Context, Result};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const FILE: &str = "sites.json";
const JOURNAL: &str = "sites.journal";

/// The journal is merged into the file once it is larger than both this and the file. The cost of that is then spread
/// over as many changes as there are records.
const MIN_JOURNAL_BYTES: u64 = 1 << 20;

/// The folder of the records, locked, since commands and other servers use them too. The lock may not reach a replica on
/// another machine. That writes the same records, since it follows the same manifest, and replaces the file whole.
pub struct Storage {
    state: PathBuf,
    folder: File,
}

/// Identifies what was on disk when the records were read.
pub struct Version {
    file: Option<Stamp>,
    journal: Option<Stamp>,
    /// The length of the journal's whole lines. A crash can leave part of one after them.
    journal_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    changed: (i64, i64),
    length: u64,
}

impl Storage {
    pub fn lock(state: &Path) -> Result<Self> {
        let folder = File::open(state).and_then(|folder| folder.lock().map(|()| folder));
        Ok(Self { state: state.into(), folder: folder.with_context(|| format!("cannot lock {}", state.display()))? })
    }

    fn version(&self, journal_bytes: u64) -> Version {
        let stamp = |name| {
            let file = self.state.join(name).metadata().ok()?;
            Some(Stamp { inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()), length: file.len() })
        };
        Version { file: stamp(FILE), journal: stamp(JOURNAL), journal_bytes }
    }

    pub fn has(&self, version: &Version) -> bool {
        let now = self.version(0);
        now.file == version.file && now.journal == version.journal
    }

    /// Returns `None` if there is no `sites.json`.
    pub fn read(&self) -> Result<Option<(Registry, Version)>> {
        let Some(mut registry) = self.read_file(FILE, |bytes| Ok(serde_json::from_slice(bytes)?))? else {
            return Ok(None);
        };
        let journal_bytes = self.read_file(JOURNAL, |bytes| replay(bytes, &mut registry))?;
        Ok(Some((registry, self.version(journal_bytes.unwrap_or(0)))))
    }

    fn read_file<T>(&self, name: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let path = self.state.join(name);
        let parsed = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes.map_err(anyhow::Error::from).and_then(|bytes| parse(&bytes)),
        };
        parsed.map(Some).with_context(|| format!("cannot read {}: restore it or remove it", path.display()))
    }

    /// A crash before the journal is gone only undoes this write for the names in it, and nothing relies on it yet.
    pub fn write(&self, registry: &Registry) -> Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.state)?;
        file.write_all(&serde_json::to_vec_pretty(registry)?)?;
        // The server must be able to read what `kraal run --user root` has written. The state folder itself is private.
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.as_file().sync_all()?;
        file.persist(self.state.join(FILE))?;
        if self.state.join(JOURNAL).exists() {
            self.folder.sync_all()?;
            fs::remove_file(self.state.join(JOURNAL))?;
            self.folder.sync_all()?;
        }
        Ok(())
    }

    /// Sets the records of one name, on disk and in `registry`, which is what `version` was read with.
    pub fn update(
        &self,
        registry: &mut Registry,
        version: &mut Version,
        name: &str,
        records: Vec<Record>,
    ) -> Result<()> {
        if registry.get(name).map_or(&[][..], Vec::as_slice) == records {
            return Ok(());
        }
        let failed = |file| format!("cannot write {}", self.state.join(file).display());
        if version.journal_bytes > version.file.map_or(0, |file| file.length).max(MIN_JOURNAL_BYTES) {
            self.write(registry).with_context(|| failed(FILE))?;
            *version = self.version(0);
        }
        let line = serde_json::to_string(&(name, &records))? + "\n";
        self.append(&line, version).with_context(|| failed(JOURNAL))?;
        *version = self.version(version.journal_bytes + line.len() as u64);
        registry.insert(name.to_owned(), records);
        Ok(())
    }

    fn append(&self, line: &str, version: &Version) -> io::Result<()> {
        let journal =
            File::options().write(true).create(true).truncate(false).mode(0o600).open(self.state.join(JOURNAL))?;
        if version.journal.is_some_and(|journal| journal.length != version.journal_bytes) {
            journal.set_len(version.journal_bytes)?;
        }
        let written = journal.write_all_at(line.as_bytes(), version.journal_bytes).and_then(|()| journal.sync_data());
        written.inspect_err(|_| drop(journal.set_len(version.journal_bytes)))?;
        if version.journal_bytes == 0 { self.folder.sync_all() } else { Ok(()) }
    }
}

/// Applies a journal, and returns the length of its whole lines. Only the last can have been cut short by a crash.
fn replay(journal: &[u8], registry: &mut Registry) -> Result<u64> {
    let mut length = 0;
    for line in journal.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        match serde_json::from_slice(line) {
            Ok((name, records)) => drop(registry.insert(name, records)),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(_) if length + line.len() == journal.len() && line.contains(&0) => break,
            Err(error) => return Err(error.into()),
        }
        length += line.len();
    }
    Ok(length as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_ends_anywhere_has_its_whole_lines_and_takes_more() -> Result<()> {
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
        let storage = Storage::lock(folder.path())?;
        storage.write(&Registry::new())?;
        let add = |name: &str| {
            let (mut registry, mut version) = storage.read()?.unwrap();
            storage.update(&mut registry, &mut version, name, vec![Record::default()])?;
            assert!(storage.has(&version));
            anyhow::Ok(Vec::from_iter(storage.read()?.unwrap().0.into_keys()))
        };
        add("a")?;
        add("b-with-a-long-name")?;
        let path = folder.path().join(JOURNAL);
        let whole = fs::read_to_string(&path)?;
        for length in 0..whole.len() {
            fs::write(&path, &whole[..length])?;
            assert_eq!(add("c")?, if whole[..length].contains('\n') { &["a", "c"][..] } else { &["c"] });
        }
        fs::write(&path, format!("?\n{whole}"))?;
        assert!(storage.read().is_err_and(|error| error.to_string().contains(JOURNAL)));
        Ok(())
    }

    #[test]
    fn a_long_journal_is_merged_into_the_file() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let storage = Storage::lock(folder.path())?;
        storage.write(&Registry::new())?;
        let (mut registry, mut version) = storage.read()?.unwrap();
        for letter in ["a", "b", "c", "d"] {
            let record = Record { dir: letter.repeat(400 << 10), ..Record::default() };
            storage.update(&mut registry, &mut version, letter, vec![record])?;
        }
        assert!(folder.path().join(JOURNAL).metadata()?.len() < MIN_JOURNAL_BYTES / 2);
        assert!(registry.len() == 4 && storage.read()?.unwrap().0 == registry);
        Ok(())
    }
}
