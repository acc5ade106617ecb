//! Hard links between a tenant's writable folders and anywhere else, as `cp -al` and deduplicating tools make them.
//!
//! The other name may be another tenant's code, so the tenant gets a copy of its own before it changes such a file.

use super::{Disk, Entry, Ledger, inode};
use cap_fs_ext::{AccessType, DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_primitives::fs::AccessModes;
use cap_std::fs::{Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use std::fs::Permissions;
use std::io::{self, Result};
use std::os::unix::fs::PermissionsExt;

impl Ledger {
    fn owns_all_names(&self, file: &Metadata) -> bool {
        file.nlink() <= self.own_links.get(&inode(file)).copied().unwrap_or(1)
    }

    /// Notes the links that the tenant has made or removed, given what some names led to before and after.
    pub(super) fn follow_links(&mut self, before: &[Metadata], after: &[Metadata]) {
        for old in before.iter().filter(|old| old.is_file()) {
            let links = after
                .iter()
                .find(|new| inode(new) == inode(old))
                .map_or(old.nlink().saturating_sub(1), Metadata::nlink);
            if links <= 1 {
                self.own_links.remove(&inode(old));
            } else if self.owns_all_names(old) {
                self.own_links.insert(inode(old), links);
            }
        }
    }
}

impl Disk {
    /// A file that the tenant already has open for writing does not count, since its writers must not be parted.
    pub(in crate::capability::files) fn is_shared(&self, file: &Metadata) -> bool {
        if !self.is_limited() || !file.is_file() || file.nlink() <= 1 {
            return false;
        }
        let ledger = self.ledger.lock();
        !ledger.owns_all_names(file) && ledger.open.get(&inode(file)).is_none_or(|opened| opened.writers == 0)
    }

    /// If `file`, which `entry` names, is shared, puts a copy in its place. Call it from within `change_names`.
    pub(in crate::capability::files) fn unshare(
        &self,
        entry: &Entry,
        file: &Metadata,
        keeps_bytes: bool,
    ) -> Result<()> {
        let Entry { folder, name } = entry;
        let to_write = AccessType::Access(AccessModes { readable: false, writable: true, executable: false });
        let can_change = || file.uid() == rustix::process::geteuid().as_raw() || folder.access(name, to_write).is_ok();
        if !self.is_shared(file) || !can_change() {
            return Ok(());
        }
        let copy_name = format!(".kraal-{:016x}", rand::random::<u64>());
        let mut copy = folder.open_with(&copy_name, OpenOptions::new().write(true).create_new(true))?.into_std();
        let mut fill = || {
            if keeps_bytes {
                let mut reading = OpenOptions::new();
                reading.read(true).follow(FollowSymlinks::No).custom_flags(OFlags::NONBLOCK.bits().cast_signed());
                io::copy(&mut folder.open_with(name, &reading)?.into_std(), &mut copy)?;
                copy.set_modified(file.modified()?.into_std())?;
                copy.sync_all()?;
            }
            copy.set_permissions(Permissions::from_mode(file.mode() & 0o777))?;
            folder.rename(&copy_name, folder, name)
        };
        fill().inspect_err(|_| drop(folder.remove_file(&copy_name)))
    }
}
