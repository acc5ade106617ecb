//! Passes purges of the page cache between the replicas that share a `records_dir`.
//!
//! Each process writes one file, which names the tenants that it has purged lately, and polls the files of the others.
//! It does not say which pages: that keeps it small whatever PHP does, so the others drop all of the tenant's.

use super::registry::SiteRegistry;
use crate::capability::page_cache::{self, Purge};
use crate::config::{Config, unless_missing};
use crate::http::site::Site;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

const FOLDER: &str = "purges";
const EXTENSION: &str = "json";

const POLL_PERIOD: Duration = Duration::from_millis(400);

/// How long a file names a tenant. A replica that could not read for half as long drops all of its pages.
const RETENTION: Duration = Duration::from_secs(600);

/// A file that has not been written for this long is removed, since its process may have ended.
const MAX_FILE_AGE: Duration = Duration::from_secs(3600);

/// How long a stalled disk can delay the end of the process.
const FINISH_TIMEOUT: Duration = Duration::from_secs(3);

/// What a file holds: for each tenant, a number that changes with each purge.
type Marks = HashMap<String, u64>;

pub struct SharedPurges {
    folder: PathBuf,
    /// Locked while it is written.
    own_file: Mutex<PathBuf>,
    recent: Mutex<Recent>,
}

#[derive(Default)]
struct Recent {
    tenants: HashMap<String, (u64, Instant)>,
    purges: u64,
    /// How many of the purges the file reflects.
    written: u64,
}

impl SharedPurges {
    /// Returns `None` for a server that has no `records_dir`. The work has its own thread, since it waits for a disk.
    pub(super) fn start(config: &Config, sites: &Arc<SiteRegistry>) -> io::Result<Option<Arc<Self>>> {
        let Some(folder) = config.records_dir.as_ref().map(|records| records.join(FOLDER)) else { return Ok(None) };
        let own_file = folder.join(format!("{:016x}.{EXTENSION}", rand::random::<u64>())).into();
        let shared = Arc::new(Self { folder, own_file, recent: Mutex::default() });
        let (to_note, to_poll, sites) = (shared.clone(), shared.clone(), sites.clone());
        page_cache::set_announcer(move |tenant| to_note.note(tenant));
        thread::Builder::new().name("kraal-purges".into()).spawn(move || to_poll.keep_polling(&sites))?;
        Ok(Some(shared))
    }

    /// Writes the last purges. Call it when the server has drained.
    pub(super) async fn finish(self: Arc<Self>) {
        let _ = tokio::time::timeout(FINISH_TIMEOUT, tokio::task::spawn_blocking(move || self.write())).await;
    }

    fn note(&self, tenant: &str) {
        let recent = &mut *self.recent.lock();
        recent.purges += 1;
        recent.tenants.insert(tenant.to_owned(), (recent.purges, Instant::now()));
    }

    fn keep_polling(&self, sites: &SiteRegistry) {
        let drop_pages = |site: &Arc<Site>| _ = site.tenant.context.capabilities.page_caches.purge(&Purge::ALL);
        let (mut seen, mut up_to_date_at, mut is_failing) = (HashMap::new(), Instant::now(), false);
        // NFS may remember for a minute that a folder is missing, so it is made before any purge needs it.
        let _ = fs::create_dir_all(&self.folder);
        loop {
            thread::sleep(POLL_PERIOD);
            let written = self.write();
            let read = self.read_others(&mut seen, |tenant| sites.find(tenant).iter().for_each(drop_pages));
            let may_have_missed_some = up_to_date_at.elapsed() > RETENTION / 2;
            if may_have_missed_some {
                sites.snapshot().iter().for_each(drop_pages);
            }
            if may_have_missed_some || read.is_ok() {
                up_to_date_at = Instant::now();
            }
            let outcome = written.and(read);
            if let (false, Err(error)) = (mem::replace(&mut is_failing, outcome.is_err()), outcome) {
                let folder = self.folder.display();
                tracing::warn!(
                    event = "purge_failed",
                    "cannot share purges in {folder}, and will keep trying: {error}"
                );
            }
        }
    }

    fn write(&self) -> io::Result<()> {
        let own_file = self.own_file.lock();
        let mut recent = self.recent.lock();
        let purges = recent.purges;
        if recent.written == purges {
            return Ok(());
        }
        let written = recent.written;
        recent.tenants.retain(|_, (mark, at)| *mark > written || at.elapsed() < RETENTION);
        let marks = Marks::from_iter(recent.tenants.iter().map(|(tenant, (mark, _))| (tenant.clone(), *mark)));
        drop(recent);
        fs::create_dir_all(&self.folder)?;
        let draft = own_file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&marks)?)?;
        fs::rename(draft, &*own_file)?;
        self.recent.lock().written = purges;
        Ok(())
    }

    /// Calls `purge` for each tenant whose mark has not been `seen`. An error in one file does not stop the others.
    fn read_others(&self, seen: &mut HashMap<PathBuf, Marks>, purge: impl Fn(&str)) -> io::Result<()> {
        let own_file = self.own_file.lock().clone();
        let entries = unless_missing(fs::read_dir(&self.folder))?.into_iter().flatten();
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.retain(|path| *path != own_file && path.extension().is_some_and(|extension| extension == EXTENSION));
        seen.retain(|path, _| files.contains(path));
        let mut read = |path: PathBuf| {
            let Some(marks) = unless_missing(read_marks(&path))? else { return Ok(()) };
            let old = seen.entry(path).or_default();
            marks.iter().filter(|(tenant, mark)| old.get(*tenant) != Some(mark)).for_each(|(tenant, _)| purge(tenant));
            *old = marks;
            Ok(())
        };
        let mut outcome = Ok(());
        for path in files {
            outcome = outcome.and(read(path));
        }
        outcome
    }
}

/// A file that a crash has damaged names no tenant.
fn read_marks(path: &Path) -> io::Result<Marks> {
    let bytes = fs::read(path);
    if path.metadata()?.modified()?.elapsed().is_ok_and(|age| age > MAX_FILE_AGE) {
        let _ = fs::remove_file(path);
    }
    Ok(serde_json::from_slice(&bytes?).unwrap_or_default())
}
