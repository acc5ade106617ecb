//! Keeps the books: writes what the tenants have used to the [store](Store), and has their disks measured.

mod survey;

use super::registry::SiteRegistry;
use crate::config::Config;
use crate::telemetry::usage::{DayUsage, Store, Usage};
use crate::telemetry::{Account, flush_site_logs};
use chrono::{NaiveDate, Utc};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

/// A server that is killed loses the usage of at most this long. Writes follow the clock, so one falls on midnight.
const WRITE_INTERVAL_MS: i64 = 5000;

/// Old days are left alone for this long after the start, since a replacement that fails must have removed nothing.
const TIDY_DELAY: Duration = Duration::from_secs(60);

/// How long a stalled disk can delay the end of the process.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Billing {
    /// The folder that holds the store.
    pub records: PathBuf,
    /// `None` without a manifest, where the state folder is temporary.
    books: Option<Arc<Mutex<Books>>>,
}

struct Books {
    store: Store,
    /// The day to which the usage since the last write belongs.
    day: NaiveDate,
    /// What the store does not have yet. It stays here for as long as the disk is full.
    unwritten: BTreeMap<NaiveDate, DayUsage>,
    is_failing: bool,
}

fn today() -> NaiveDate {
    Utc::now().date_naive()
}

impl Billing {
    /// The work has threads of its own, since it waits for disks.
    pub(super) fn start(config: &Config, sites: &Arc<SiteRegistry>) -> io::Result<Self> {
        if !config.has_manifest {
            return Ok(Self { records: config.records().into(), books: None });
        }
        let store = config.records_dir.as_deref().map_or_else(|| Store::new(&config.state), Store::shared);
        let books = Arc::new(Mutex::new(Books { store, day: today(), unwritten: BTreeMap::new(), is_failing: false }));
        let (to_write, kept_days) = (books.clone(), config.server.usage_days as usize);
        thread::Builder::new().name("kraal-usage".into()).spawn(move || keep_writing(&to_write, kept_days))?;
        let (to_note, sites, store) = (books.clone(), sites.clone(), Store::new(config.records()));
        let note = move |site: &str, usage| to_note.lock().note(today(), site, &usage);
        thread::Builder::new().name("kraal-survey".into()).spawn(move || survey::run(&sites, &store, note))?;
        Ok(Self { records: config.records().into(), books: Some(books) })
    }

    /// Writes the last usage and the last lines of the sites' own logs. Call it when the server has drained.
    pub(super) async fn finish(&self) {
        let Some(books) = self.books.clone() else { return };
        let usage = tokio::task::spawn_blocking(move || books.lock().write());
        let _ = tokio::time::timeout(FINISH_TIMEOUT, futures_util::future::join(usage, flush_site_logs())).await;
    }
}

fn keep_writing(books: &Mutex<Books>, kept_days: usize) {
    let start = Instant::now();
    let mut tidied = None;
    loop {
        let wait = WRITE_INTERVAL_MS - Utc::now().timestamp_millis().rem_euclid(WRITE_INTERVAL_MS);
        thread::sleep(Duration::from_millis(wait.unsigned_abs()));
        let books = &mut *books.lock();
        books.write();
        if start.elapsed() > TIDY_DELAY
            && tidied.replace(books.day) != Some(books.day)
            && let Err(error) = books.store.tidy(books.day, kept_days)
        {
            tracing::warn!(event = "usage_not_recorded", "cannot tidy {}: {error}", books.store.folder().display());
        }
    }
}

impl Books {
    fn note(&mut self, day: NaiveDate, site: &str, usage: &Usage) {
        self.unwritten.entry(day).or_default().entry(site.to_owned()).or_default().add(usage);
    }

    /// Touches the disk only if something has been used. A run of failures is logged once.
    fn write(&mut self) {
        let day = mem::replace(&mut self.day, today());
        Account::collect_usage(|site, usage| self.note(day, site, usage));
        let written = self.unwritten.iter_mut().try_for_each(|(day, usage)| self.store.append(*day, usage));
        self.unwritten.retain(|_, usage| !usage.is_empty());
        if let (false, Err(error)) = (mem::replace(&mut self.is_failing, written.is_err()), written) {
            let folder = self.store.folder().display();
            tracing::error!(event = "usage_not_recorded", "cannot write to {folder}, and will keep trying: {error}");
        }
    }
}
