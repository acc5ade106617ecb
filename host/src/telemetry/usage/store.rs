//! The files in `usage/`: one for each day, with a line of JSON for each addition to a site's usage.
//!
//! Several servers write at once during an upgrade. So lines hold differences and not totals, and writers take turns
//! under a lock. Readers need none: a file is only appended to or replaced whole, and a part of a line is not JSON.
//!
//! A lock may not reach another machine. So in a folder that replicas share, each process writes files of its own.

use super::Usage;
use crate::config::unless_missing;
use chrono::NaiveDate;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Error, ErrorKind, Result, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const FOLDER: &str = "usage";
const EXTENSION: &str = ".jsonl";
const DRAFT_EXTENSION: &str = ".draft";

/// The length of the random number that tells one process's files from another's.
const WRITER_DIGITS: usize = 16;

/// A day's file is compacted when it is this much larger than twice its compact size.
const SLACK_BYTES: u64 = 256 << 10;

/// One day's usage, by site.
pub type DayUsage = BTreeMap<String, Usage>;

pub struct Store {
    folder: PathBuf,
    /// What follows the day in the names of the files that this process writes. Empty unless they are its own.
    writer: String,
    /// The size of the file that this process has last compacted.
    compact_bytes: u64,
}

impl Store {
    /// Creates nothing until there is something to write.
    pub fn new(records: &Path) -> Self {
        Self { folder: records.join(FOLDER), writer: String::new(), compact_bytes: 0 }
    }

    /// A store to which other machines may write too.
    pub fn shared(records: &Path) -> Self {
        Self { writer: format!(".{:0WRITER_DIGITS$x}", rand::random::<u64>()), ..Self::new(records) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn name(&self, day: NaiveDate) -> String {
        format!("{day}{}{EXTENSION}", self.writer)
    }

    fn path(&self, day: NaiveDate) -> PathBuf {
        self.folder.join(self.name(day))
    }

    /// The names of each day's files, of all writers.
    pub fn days(&self) -> Result<BTreeMap<NaiveDate, Vec<String>>> {
        let mut days = BTreeMap::<_, Vec<_>>::new();
        for entry in unless_missing(fs::read_dir(&self.folder))?.into_iter().flatten() {
            let name = entry?.file_name().into_string().unwrap_or_default();
            if let Some(day) = day_of(&name) {
                days.entry(day).or_default().push(name);
            }
        }
        Ok(days)
    }

    pub fn read(&self, day: NaiveDate, prefix: &str) -> Result<DayUsage> {
        self.add_up(&self.days()?.remove(&day).unwrap_or_default(), prefix)
    }

    /// Adds up one day's `files`, for the sites whose names start with `prefix`. Each writer has measured the same disk,
    /// so the largest of their sizes is taken.
    pub fn add_up(&self, files: &[String], prefix: &str) -> Result<DayUsage> {
        let mut sites = DayUsage::new();
        for name in files.iter().filter(|name| name.ends_with(EXTENSION)) {
            for (site, usage) in self.read_file(name, prefix)? {
                let total = sites.entry(site).or_default();
                let disk_bytes = usage.disk_bytes.filter(|bytes| Some(*bytes) > total.disk_bytes);
                total.add(&Usage { disk_bytes, ..usage });
            }
        }
        Ok(sites)
    }

    /// Lines that a crash has torn are skipped. Any other damage is an error, since a bill must not be short without a
    /// word.
    fn read_file(&self, name: &str, prefix: &str) -> Result<DayUsage> {
        let mut sites = DayUsage::new();
        let Some(file) = unless_missing(File::open(self.folder.join(name)))? else { return Ok(sites) };
        let (mut lines, mut line) = (BufReader::new(file), Vec::new());
        for number in 1_u64.. {
            line.clear();
            if lines.read_until(b'\n', &mut line)? == 0 {
                break;
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if text.strip_prefix(b"[\"").is_some_and(|site| !site.starts_with(prefix.as_bytes())) {
                continue;
            }
            match serde_json::from_slice::<(String, Usage)>(text) {
                Ok((site, usage)) => sites.entry(site).or_default().add(&usage),
                Err(error) if error.is_eof() || text.contains(&0) => {}
                Err(error) => {
                    let message = format!("line {number} of {name} is damaged, so mend or remove it: {error}");
                    return Err(Error::new(ErrorKind::InvalidData, message));
                }
            }
        }
        Ok(sites)
    }

    /// Adds `usage` to a day, durably, and empties it. After an error, what is left in it can be added again without
    /// counting twice.
    pub fn append(&mut self, day: NaiveDate, usage: &mut DayUsage) -> Result<()> {
        let _lock = self.lock()?;
        let mut file = File::options().read(true).append(true).create(true).open(self.path(day))?;
        let length = file.metadata()?.len();
        let mut last_byte = *b"\n";
        if length == 0 {
            File::open(&self.folder)?.sync_all()?;
        } else {
            file.read_exact_at(&mut last_byte, length - 1)?;
        }
        // A torn line must not take the next one with it.
        let text = encode(if last_byte == *b"\n" { "" } else { "\n" }, usage)?;
        let written = file.write_all(&text).and_then(|()| file.sync_data());
        if written.is_ok() || file.set_len(length).is_err() {
            usage.clear();
        }
        written?;
        if length > self.compact_bytes * 2 + SLACK_BYTES {
            self.compact(day)?;
        }
        Ok(())
    }

    /// Compacts the last day before `today`, and removes all but the latest `kept` days. Days are counted, rather than
    /// dated, so that a clock that is far ahead removes no more than one.
    pub fn tidy(&mut self, today: NaiveDate, kept: usize) -> Result<()> {
        let mut days = self.days()?;
        days.retain(|day, _| *day < today);
        let Some((last, its_files)) = days.last_key_value() else { return Ok(()) };
        let _lock = self.lock()?;
        for name in days.values().rev().skip(kept.max(1)).flatten() {
            unless_missing(fs::remove_file(self.folder.join(name)))?;
        }
        if its_files.contains(&self.name(*last)) { self.compact(*last) } else { Ok(()) }
    }

    /// Rewrites a day with one line for each site. The caller holds the lock.
    fn compact(&mut self, day: NaiveDate) -> Result<()> {
        let text = encode("", &self.read_file(&self.name(day), "")?)?;
        let draft = self.folder.join(format!("{day}{}{DRAFT_EXTENSION}", self.writer));
        let mut file = File::create(&draft)?;
        file.write_all(&text).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(draft, self.path(day))?;
        self.compact_bytes = text.len() as u64;
        // What is appended to the new file would be lost with it, if a power failure undid the rename.
        File::open(&self.folder)?.sync_all()
    }

    fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.folder)?;
        let folder = File::open(&self.folder)?;
        if self.writer.is_empty() {
            folder.lock()?;
        }
        Ok(folder)
    }
}

/// Returns `None` unless a store has made the name, so that an operator's copy of a file is not counted.
fn day_of(name: &str) -> Option<NaiveDate> {
    let stem = name.strip_suffix(EXTENSION).or(name.strip_suffix(DRAFT_EXTENSION))?;
    let is_writer = |text: &str| text.len() == WRITER_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    stem.split_once('.').filter(|(_, writer)| is_writer(writer)).map_or(stem, |(day, _)| day).parse().ok()
}

fn encode(start: &str, usage: &DayUsage) -> Result<Vec<u8>> {
    let mut text = Vec::from(start);
    for line in usage {
        serde_json::to_writer(&mut text, &line)?;
        text.push(b'\n');
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(number: u32) -> NaiveDate {
        NaiveDate::from_ymd_opt(2026, 3, number).expect("March has the day")
    }

    fn requests(sites: impl IntoIterator<Item = impl ToString>, requests: u64) -> DayUsage {
        sites.into_iter().map(|site| (site.to_string(), Usage { requests, ..Usage::default() })).collect()
    }

    #[test]
    fn a_write_that_is_torn_at_any_byte_costs_only_its_own_line() -> Result<()> {
        let state = tempfile::tempdir()?;
        let mut store = Store::new(state.path());
        store.append(day(1), &mut requests(["shop"], 1))?;
        let before = fs::read(store.path(day(1)))?;
        let usage = Usage { requests: 1200, disk_bytes: Some(1), disk_is_partial: true, ..Usage::default() };
        let line = encode("", &[("shop".to_owned(), usage)].into())?;
        for length in 0..line.len() - 1 {
            // After a power failure, the rest of a file may be zeros.
            fs::write(store.path(day(1)), [&before, &line[..length], &[0; 3][..length % 2 * 3]].concat())?;
            assert_eq!(store.read(day(1), "")?, requests(["shop"], 1));
            store.append(day(1), &mut requests(["shop"], 10))?;
            assert_eq!(store.read(day(1), "")?, requests(["shop"], 11), "torn at {length}");
        }
        Ok(())
    }

    #[test]
    fn an_edited_file_is_read_whole_or_its_damage_is_named() -> Result<()> {
        let state = tempfile::tempdir()?;
        let mut store = Store::new(state.path());
        store.append(day(1), &mut requests(["shop"], 1))?;
        let edited = "\u{feff}[\"shop\",{\"requests\":1}]\r\n\r\n [ \"shop\", { \"requests\": 2 } ]\r\n";
        fs::write(store.path(day(1)), edited)?;
        assert_eq!(store.read(day(1), "shop")?, requests(["shop"], 3));
        fs::write(store.path(day(1)), format!("{edited}[\"shop\",{{\"requests\":\"3\"}}]\n"))?;
        assert!(store.read(day(1), "").is_err_and(|error| error.to_string().starts_with("line 4 of 2026-03-01")));
        Ok(())
    }

    #[test]
    fn writers_that_append_and_compact_at_once_lose_nothing_and_keep_the_file_small() -> Result<()> {
        let state = tempfile::tempdir()?;
        let sites = || (0..200).map(|number| format!("{number:0100}"));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    let mut store = Store::new(state.path());
                    for _ in 0..20 {
                        store.append(day(1), &mut requests(sites(), 1)).expect("the disk has room");
                    }
                });
            }
        });
        let store = Store::new(state.path());
        assert_eq!(store.read(day(1), "")?, requests(sites(), 60));
        assert!(store.path(day(1)).metadata()?.len() < SLACK_BYTES * 2);
        Ok(())
    }

    #[test]
    fn replicas_add_up_but_for_the_disk_and_each_removes_the_old_days_of_all() -> Result<()> {
        let records = tempfile::tempdir()?;
        let usage = |requests, bytes| {
            DayUsage::from([("shop".to_owned(), Usage { requests, disk_bytes: Some(bytes), ..Usage::default() })])
        };
        let mut stores = [Store::new(records.path()), Store::shared(records.path()), Store::shared(records.path())];
        for (store, bytes) in stores.iter_mut().zip([5, 7, 6]) {
            for number in [1, 2, 2] {
                store.append(day(number), &mut usage(1, bytes))?;
            }
        }
        fs::copy(stores[0].path(day(2)), stores[0].folder.join("2026-03-02.copy.jsonl"))?;
        stores[1].tidy(day(3), 1)?;
        Store::shared(records.path()).tidy(day(3), 1)?;
        assert_eq!(Vec::from_iter(stores[0].days()?.values().map(Vec::len)), [3]);
        assert_eq!(stores[0].read(day(2), "")?, usage(6, 7));
        Ok(())
    }

    #[test]
    fn usage_that_cannot_be_written_is_kept_for_another_try() -> Result<()> {
        let state = tempfile::tempdir()?;
        let (mut store, mut usage) = (Store::new(state.path()), requests(["shop"], 5));
        fs::create_dir_all(store.path(day(1)))?;
        assert!(store.append(day(1), &mut usage).is_err());
        fs::remove_dir(store.path(day(1)))?;
        store.append(day(1), &mut usage)?;
        assert_eq!((usage, store.read(day(1), "")?), (DayUsage::new(), requests(["shop"], 5)));
        Ok(())
    }

    #[test]
    fn tidying_keeps_the_latest_days_and_leaves_the_last_with_a_line_for_each_site() -> Result<()> {
        let state = tempfile::tempdir()?;
        let mut store = Store::new(state.path());
        for number in [1, 2, 3, 7, 7, 9] {
            store.append(day(number), &mut requests(["shop"], 1))?;
        }
        store.tidy(day(9), 2)?;
        assert_eq!(Vec::from_iter(store.days()?.into_keys()), [3, 7, 9].map(day));
        assert_eq!(fs::read_to_string(store.path(day(7)))?, "[\"shop\",{\"requests\":2}]\n");
        Ok(())
    }
}
