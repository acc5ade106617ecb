//! Remembers for each of a site's folders whether it has a `.htaccess` file and what that file says, and the files of
//! passwords and groups that they name.

use super::budget::Budget;
use super::chain::Chain;
use super::memo::Memos;
use super::rules::{Php, Rules, Scope};
use super::unknown::Unknown;
use crate::config::Mode;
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
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

const FILE: &str = ".htaccess";

/// The longest real files are lists of banned addresses, and this holds 30,000 of those.
const MAX_FILE_BYTES: u64 = 1 << 20;

const MAX_BYTES: u64 = 32 << 20;

/// Bounds the entries, since clients choose the names that are looked up. It is far more folders than a site serves
/// from.
const MAX_FOLDERS: usize = 4096;

/// The memory for `Memos`. It holds thousands of files.
const MAX_MEMO_BYTES: u64 = 4 << 20;

/// How many files of passwords or groups are kept.
const MAX_LISTS: usize = 64;

/// This many folders without rules are cached free of charge, so that a tenant that is out of memory is not slowed as
/// well.
const FREE_FOLDERS: usize = 16;

/// The memory that an entry uses beside its name and its rules.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// The budget that a look-up on disk costs, for each segment of its path.
const LOOKUP_COST: usize = 500;

/// Folders that no request has passed for this long are forgotten.
const IDLE: Duration = Duration::from_secs(300);

const UNAVAILABLE: Stop = Stop::Refused(StatusCode::SERVICE_UNAVAILABLE);

pub struct Cache {
    folders: Mutex<Folders>,
    quota: Arc<Quota>,
    pub memos: Memos,
}

struct Folders {
    /// Keyed by the path relative to the document root.
    by_path: LruCache<Box<[u8]>, Entry>,
    /// The files of passwords and groups, the most recently read last.
    lists: Vec<(PathBuf, Epoch, Arc<Contents>)>,
    has_sweeper: bool,
}

/// A file of passwords or of groups.
#[derive(Default)]
pub struct Contents {
    /// `None` if it cannot be read.
    pub text: Option<Vec<u8>>,
    stamp: Option<Stamp>,
    fault: OnceLock<Arc<Unknown>>,
    charge: Option<Permit>,
}

impl Contents {
    /// The first fault that has been found in the file, so that it is logged once.
    pub fn fault(&self, path: &Path, line: usize, reason: &str) -> Arc<Unknown> {
        let unknown = || Unknown { file: path.into(), line, reason: reason.to_owned(), is_logged: false.into() };
        self.fault.get_or_init(|| unknown().into()).clone()
    }
}

impl Folders {
    fn new() -> Self {
        Self { by_path: LruCache::unbounded(), lists: Vec::new(), has_sweeper: false }
    }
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
        let [quota, for_memos] = [(8, MAX_BYTES), (32, MAX_MEMO_BYTES)]
            .map(|(parts, most)| Quota::fraction(&context.quotas.memory, parts, most));
        Arc::new(Self { folders: Mutex::new(Folders::new()), quota, memos: Memos::new(for_memos) })
    }

    /// The `.htaccess` files on the way to `path`, which is relative and has no empty segment. With `is_file`, every
    /// segment but the last is known to be a folder.
    pub fn chain(
        self: &Arc<Self>,
        context: &TenantContext,
        view: &View,
        path: &[u8],
        is_file: bool,
        budget: &Budget,
    ) -> Result<Chain, Stop> {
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
                    let folder = load_folder(context, view, OsStr::from_bytes(name).as_ref(), known, budget)?;
                    let replaced = self.keep(name, folder.clone(), view.epoch);
                    if let Folder::WithRules(file) = &folder
                        && !matches!(replaced, Some(Folder::WithRules(same)) if same.digest == file.digest)
                    {
                        for ignored in &file.rules.ignored {
                            ignored.log("htaccess_ignored", "it is ignored", &context.log);
                        }
                    }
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

    /// Caches a folder, and returns what it replaces. If there is no room, the next request looks it up again.
    fn keep(self: &Arc<Self>, name: &[u8], folder: Folder, checked: Epoch) -> Option<Folder> {
        let rules = if let Folder::WithRules(file) = &folder { file.bytes } else { 0 };
        let folders = &mut *self.folders.lock();
        let replaced = folders.by_path.pop(name).map(|entry| entry.folder);
        let is_free = rules == 0 && name.len() < ENTRY_OVERHEAD_BYTES && folders.by_path.len() < FREE_FOLDERS;
        let bytes = if is_free { 0 } else { ENTRY_OVERHEAD_BYTES + name.len() + rules };
        let charge = loop {
            match self.quota.take(bytes as u64) {
                Ok(charge) if folders.by_path.len() < MAX_FOLDERS => break charge,
                _ if folders.by_path.pop_lru().is_none() => return replaced,
                _ => {}
            }
        };
        folders.by_path.put(name.into(), Entry { folder, checked, _charge: charge });
        if !std::mem::replace(&mut folders.has_sweeper, true) {
            tokio::spawn(sweep(Arc::downgrade(self)));
        }
        replaced
    }

    /// A file of passwords or of groups, by its absolute path.
    pub fn contents(&self, view: &View, path: &Path, budget: &Budget) -> Result<Arc<Contents>, Stop> {
        let known = self.folders.lock().lists.iter().find(|(own, ..)| own == path).cloned();
        let earlier = match known {
            Some((_, checked, contents)) if checked == view.epoch => return Ok(contents),
            known => known.map(|(.., contents)| contents),
        };
        budget.spend(LOOKUP_COST * path.iter().count())?;
        let mut contents = match open_regular(view.blocking_files()?, path, MAX_FILE_BYTES) {
            Ok((_, stamp)) if earlier.as_ref().is_some_and(|earlier| earlier.stamp == Some(stamp)) => None,
            Ok((open, stamp)) => {
                let (stamp, mut text) = (stamp.if_settled(), Vec::new());
                (&open.file).take(MAX_FILE_BYTES).read_to_end(&mut text).map_err(|_| UNAVAILABLE)?;
                Some(Contents { text: Some(text), stamp, ..Contents::default() })
            }
            Err(error) if is_permanent(&error) => Some(Contents::default()),
            Err(_) => return Err(UNAVAILABLE),
        };
        let lists = &mut self.folders.lock().lists;
        lists.retain(|(own, ..)| own != path);
        if let Some(new) = &mut contents {
            let bytes = ENTRY_OVERHEAD_BYTES + path.as_os_str().len() + new.text.as_ref().map_or(0, Vec::len);
            new.charge = self.quota.take(bytes as u64).ok();
        }
        let contents = contents.map(Arc::new).or(earlier).unwrap_or_default();
        if contents.charge.is_some() {
            lists.drain(..(lists.len() + 1).saturating_sub(MAX_LISTS));
            lists.push((path.to_owned(), view.epoch, contents.clone()));
        }
        Ok(contents)
    }
}

async fn sweep(cache: Weak<Cache>) {
    loop {
        tokio::time::sleep(IDLE).await;
        let Some(cache) = cache.upgrade() else { return };
        cache.memos.clear();
        let folders = &mut *cache.folders.lock();
        folders.lists.retain(|(_, checked, _)| checked.age() < IDLE);
        while folders.by_path.peek_lru().is_some_and(|(_, entry)| entry.checked.age() >= IDLE) {
            folders.by_path.pop_lru();
        }
        if folders.by_path.is_empty() {
            *folders = Folders::new();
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

fn load_folder(
    context: &TenantContext,
    view: &View,
    name: &Path,
    known: Option<(Folder, Epoch)>,
    budget: &Budget,
) -> Result<Folder, Stop> {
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
    let config = &context.config;
    let php = if config.site.mode == Mode::Classic { Php::PerRequest(&config.ini) } else { Php::Worker };
    let rules = match outcome {
        Ok(_) => Rules::read(&path, &text, php, budget)?,
        Err(reason) => Rules::unreadable(&path, reason, budget),
    };
    let has_effect = rules.folder.has_effect || !rules.sections.is_empty() || rules.error.is_some();
    let bytes = size_of::<Rules>() + size_of::<Scope>() + before - budget.left();
    Ok(Folder::WithRules(Arc::new(File { stamp, digest, rules: Arc::new(rules), has_effect, bytes })))
}
