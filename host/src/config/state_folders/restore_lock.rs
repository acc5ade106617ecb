//! Lets one `kraal restore` at a time swap folders, and marks the site whose files and database may not belong together.
//!
//! A marked site is not served, whatever reloads, edits or new servers come. The mark outlasts a restore that is killed.

use crate::config::parse::{Problems, Severity};
use crate::config::settings::tenant::Tenant;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

const LOCK: &str = "restore.lock";

/// The mark's name in the site's state folder.
const MARK: &str = "restoring";

pub struct RestoreLock {
    _lock: File,
    mark: PathBuf,
}

impl RestoreLock {
    /// Waits for any other restore. Call it as the server's user, once the site's state folder exists.
    pub fn take(state: &Path, tenant: &Tenant) -> io::Result<Self> {
        let lock = File::options().create(true).append(true).open(state.join(LOCK))?;
        lock.lock().map(|()| Self { _lock: lock, mark: mark_of(tenant) })
    }

    pub fn set_mark(&self, is_marked: bool) -> io::Result<()> {
        match if is_marked { File::create(&self.mark).map(drop) } else { fs::remove_file(&self.mark) } {
            Err(error) if is_marked || error.kind() != ErrorKind::NotFound => Err(error),
            _ => File::open(self.mark.with_file_name(""))?.sync_all(),
        }
    }
}

fn mark_of(tenant: &Tenant) -> PathBuf {
    tenant.files.tmp.with_file_name(MARK)
}

/// If the site is marked, says so, and what the operator can do. The tenant must have been given its state folder.
pub fn unfinished_restore(tenant: &Tenant) -> Option<String> {
    let mark = Some(mark_of(tenant)).filter(|mark| mark.exists())?;
    let fix = format!("restore it again with --replace, or delete {} and reload", mark.display());
    Some(format!("`{}` answers 503, since a restore of it has not finished; if that has ended, {fix}", tenant.name))
}

pub fn halt_if_restoring(tenant: &mut Tenant, problems: &mut Problems) {
    if let Some(message) = unfinished_restore(tenant) {
        tenant.is_halted = true;
        problems.report(Severity::Notice, &tenant.declared.0, message);
    }
}
