//! Remembers for each of a site's folders whether it has a `.htaccess` file, and what that file says.

use super::budget::Budget;
use super::chain::Chain;
use super::rules::Rules;
use crate::context::TenantContext;
use crate::http::site::disk::{Epoch, Kind, Stamp, Stop, View, open_regular};
use crate::limits::quota::{Permit, Quota};
use hyper::StatusCode;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

const FILE: &str = ".htaccess";

/// The longest real files are lists of banned addresses, and this holds 30,000 of those.
const MAX_FILE_BYTES: u64 = 1 << 20;

const MAX_BYTES: u64 = 32 << 20;

/// Bounds the entries, since clients choose the names that are looked up. It is far more folders than a site serves
/// from.
const MAX_FOLDERS: usize = 4096;

/// This many folders without rules are cached free of charge, so that a tenant that is out of memory is not slowed as
/// well.
const FREE_FOLDERS: usize = 16;

/// The memory that an entry uses beside its name and its rules.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// The budget that a look-up on disk costs, for each segment of its path.
const LOOKUP_COST: usize = 500;

/// Folders that no request has passed for this long are forgotten.
const IDLE: Duration = Duration::from_secs(300);

pub struct Cache {
    folders: Mutex<Folders>,
    quota: Arc<Quota>,
}

struct Folders {
    /// Keyed by the path relative to the document root.
    by_path: LruCache<Box<[u8]>, Entry>,
    has_sweeper: bool,
}

struct Entry {
    folder: Folder,
    checked: Epoch,
    _charge: Permit,
}

#[derive(Clone)]
enum Folder {
    /// No folder has this name.
    Missing,
    WithoutRules,
    WithRules(Arc<File>),
}

struct File {
    /// `None` if the file changed too recently for its stamp to be trusted, so that it must be read again.
    stamp: Option<Stamp>,
    digest: [u8; 32],
    rules: Arc<Rules>,
    has_effect: bool,
    /// The budget that parsing the rules cost, which is an upper bound on their size in memory.
    bytes: usize,
}

impl Cache {
    pub fn new(context: &TenantContext) -> Arc<Self> {
        let folders = Mutex::new(Folders { by_path: LruCache::unbounded(), has_sweeper: false });
        Arc::new(Self { folders, quota: Quota::fraction(&context.quotas.memory, 8, MAX_BYTES) })
    }

    /// The `.htaccess` files on the way to `path`, which is relative and has no empty segment. With `is_file`, every
    /// segment but the last is known to be a folder.
    pub fn chain(self: &Arc<Self>, view: &View, path: &[u8], is_file: bool, budget: &Budget) -> Result<Chain, Stop> {
        let slashes = (0..path.len()).filter(|index| path[*index] == b'/');
        let ends = [0].into_iter().chain(slashes).chain((!is_file && !path.is_empty()).then_some(path.len()));
        let mut chain = Chain { files: Vec::new(), folder_bytes: 1 };
        let mut folders = self.folders.lock();
        for (depth, end) in ends.enumerate() {
            let name = &path[..end];
            let folder = match folders.by_path.get(name) {
                Some(Entry { folder: Folder::Missing, .. }) if is_file => None,
                known => known.map(|entry| (entry.folder.clone(), entry.checked)),
            };
            let folder = match folder {
                Some((folder, checked)) if checked == view.epoch => folder,
                known => MutexGuard::unlocked(&mut folders, || {
                    budget.spend(LOOKUP_COST * (1 + depth))?;
                    let folder = load_folder(view, OsStr::from_bytes(name).as_ref(), known, budget)?;
                    self.keep(name, folder.clone(), view.epoch);
                    Ok::<_, Stop>(folder)
                })?,
            };
            if matches!(folder, Folder::Missing) {
                break;
            }
            chain.folder_bytes = if end == 0 { 1 } else { end + 2 };
            if let Folder::WithRules(file) = folder
                && file.has_effect
            {
                chain.files.push((chain.folder_bytes, file.rules.clone()));
            }
        }
        Ok(chain)
    }

    /// Caches a folder. If there is no room, the next request looks it up again.
    fn keep(self: &Arc<Self>, name: &[u8], folder: Folder, checked: Epoch) {
        let rules = if let Folder::WithRules(file) = &folder { file.bytes } else { 0 };
        let folders = &mut *self.folders.lock();
        folders.by_path.pop(name);
        let is_free = rules == 0 && name.len() < ENTRY_OVERHEAD_BYTES && folders.by_path.len() < FREE_FOLDERS;
        let bytes = if is_free { 0 } else { ENTRY_OVERHEAD_BYTES + name.len() + rules };
        let charge = loop {
            match self.quota.take(bytes as u64) {
                Ok(charge) if folders.by_path.len() < MAX_FOLDERS => break charge,
                _ if folders.by_path.pop_lru().is_none() => return,
                _ => {}
            }
        };
        folders.by_path.put(name.into(), Entry { folder, checked, _charge: charge });
        if !std::mem::replace(&mut folders.has_sweeper, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
    }
}

async fn sweep(cache: Weak<Cache>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(cache) = cache.upgrade() else { return };
        let folders = &mut *cache.folders.lock();
        while folders.by_path.peek_lru().is_some_and(|(_, entry)| entry.checked.age() >= IDLE) {
            folders.by_path.pop_lru();
        }
        if folders.by_path.is_empty() {
            *folders = Folders { by_path: LruCache::unbounded(), has_sweeper: false };
            return;
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

/// Whether an error is due to the files themselves, as opposed to a passing failure of the server or the disk.
fn is_permanent(error: &io::Error) -> bool {
    is_absent(error)
        || matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData)
        || error.raw_os_error() == Some(libc::ELOOP)
}

fn load_folder(view: &View, name: &Path, known: Option<(Folder, Epoch)>, budget: &Budget) -> Result<Folder, Stop> {
    const UNAVAILABLE: Stop = Stop::Refused(StatusCode::SERVICE_UNAVAILABLE);
    let path = name.join(FILE);
    match &known {
        // Only the tenant has written since the last look, and the kernel's caches show all that it writes.
        Some((folder @ (Folder::WithoutRules | Folder::WithRules(_)), checked)) if view.can_confirm(*checked) => {
            match (folder, view.find(&path)?) {
                (Folder::WithoutRules, Err(error)) if is_absent(&error) => return Ok(Folder::WithoutRules),
                (Folder::WithRules(file), Ok(found)) if found.is_still(file.stamp) => return Ok(folder.clone()),
                _ => {}
            }
        }
        _ if name.as_os_str().is_empty() => {}
        _ => match view.find(name)? {
            Ok(found) if found.kind == Kind::Folder => {}
            Err(error) if !is_permanent(&error) => return Err(UNAVAILABLE),
            _ => return Ok(Folder::Missing),
        },
    }

    let files = view.blocking_files()?;
    let path = view.root.join(path);
    if files.metadata(&path, false).is_err_and(|error| is_absent(&error)) {
        return Ok(Folder::WithoutRules);
    }
    let earlier = if let Some((Folder::WithRules(file), _)) = known { Some(file) } else { None };
    let mut text = Vec::new();
    let outcome = match open_regular(files, &path, MAX_FILE_BYTES) {
        Ok((open, stamp)) => {
            if let Some(earlier) = earlier.as_ref().filter(|earlier| earlier.stamp == Some(stamp)) {
                return Ok(Folder::WithRules(earlier.clone()));
            }
            budget.spend(usize::try_from(stamp.length).unwrap_or(usize::MAX))?;
            let stamp = stamp.if_settled();
            (&open.file).take(MAX_FILE_BYTES).read_to_end(&mut text).map_err(|_| UNAVAILABLE)?;
            Ok(stamp)
        }
        Err(error) if is_absent(&error) => Err("it is a link that leads to no file of the tenant's".to_owned()),
        Err(error) if is_permanent(&error) => Err(format!("cannot read it: {error}")),
        Err(_) => return Err(UNAVAILABLE),
    };
    let stamp = outcome.clone().ok().flatten();
    let digest = Sha256::digest(outcome.as_ref().err().map_or(&text[..], String::as_bytes)).into();
    // If the text is unchanged, keep the parsed rules: they remember which warnings have been logged.
    if let Some(same) = earlier.filter(|earlier| earlier.digest == digest) {
        return Ok(Folder::WithRules(Arc::new(File { stamp, rules: same.rules.clone(), ..*same })));
    }
    let before = budget.left();
    let rules = match outcome {
        Ok(_) => Rules::read(&path, &text, budget)?,
        Err(reason) => Rules::unreadable(&path, reason, budget),
    };
    let has_effect = rules.folder.has_effect() || !rules.sections.is_empty() || rules.error.is_some();
    let bytes = size_of::<Rules>() + before - budget.left();
    Ok(Folder::WithRules(Arc::new(File { stamp, digest, rules: Arc::new(rules), has_effect, bytes })))
}
