//! The lock that lets one `kraal restore` at a time swap folders. Its file names the tenant that must not be served
//! meanwhile, not even after a reload or by a new server. The name means nothing once the restore has died.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const FILE: &str = "restore.lock";

pub struct RestoreLock(File);

impl RestoreLock {
    /// Waits for any other restore. Call it as the server's user.
    pub fn take(state: &Path) -> io::Result<Self> {
        let lock = Self(File::options().create(true).append(true).open(state.join(FILE))?);
        lock.0.lock()?;
        lock.set_paused(None).map(|()| lock)
    }

    pub fn set_paused(&self, tenant: Option<&str>) -> io::Result<()> {
        self.0.set_len(0)?;
        (&self.0).write_all(tenant.unwrap_or_default().as_bytes())
    }

    pub(super) fn paused_tenant(state: &Path) -> Option<String> {
        let file = File::open(state.join(FILE)).ok().filter(|file| file.try_lock_shared().is_err())?;
        io::read_to_string(file).ok()
    }
}
