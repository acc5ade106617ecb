//! Hard links between a tenant's writable folders and anywhere else, as `cp -al` and deduplicating tools make them.
//!
//! The other name may be another tenant's code, so the tenant gets a copy of its own before it changes such a file.

use super::{Disk, Entry, Growth, Ledger, Usage, cost, inode};
use cap_fs_ext::{AccessType, DirExt, FollowSymlinks, OpenOptionsFollowExt};
use cap_primitives::fs::AccessModes;
use cap_std::fs::{Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use rustix::fs::OFlags;
use std::fs::Permissions;
use std::io::{self, Result};
use std::os::unix::fs::PermissionsExt;

/// What the tenant is about to do to a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Write,
    Truncate,
    /// Change its mode or its times, which its owner may do without write permission.
    SetAttributes,
}

impl Ledger {
    /// Returns how many of a file's hard links are in the tenant's folders.
    fn own_names(&self, file: &Metadata) -> u64 {
        self.own_links.get(&inode(file)).copied().unwrap_or(1)
    }

    /// Updates `own_links` after a change, given the files that the affected names led to before and after it.
    pub(super) fn update_links(&mut self, before: &[Metadata], after: &[Metadata]) {
        for old in before.iter().filter(|old| old.is_file()) {
            let links = after
                .iter()
                .find(|new| inode(new) == inode(old))
                .map_or(old.nlink().saturating_sub(1), Metadata::nlink);
            self.has_relinked |= links > 0 && links != old.nlink();
            match (self.own_names(old) + links).saturating_sub(old.nlink()).min(links) {
                ..=1 => self.own_links.remove(&inode(old)),
                names => self.own_links.insert(inode(old), names),
            };
        }
    }
}

impl Disk {
    /// Whether the file has a hard link outside the tenant's folders. A file that the tenant already has open for
    /// writing is never reported as shared, because a copy would split its writers between two files.
    pub fn is_shared(&self, file: &Metadata) -> bool {
        if !self.is_limited() || !file.is_file() || file.nlink() <= 1 {
            return false;
        }
        let ledger = self.ledger.lock();
        file.nlink() > ledger.own_names(file) && ledger.open.get(&inode(file)).is_none_or(|opened| opened.writers == 0)
    }

    /// Like [`Disk::change_names`], but if there is an `intent`, a shared file is first replaced by a private copy. The
    /// argument of `change` is whether the name exists.
    pub fn change_own_copy<T>(
        &self,
        entry: &Entry,
        growth: Growth,
        intent: Option<Intent>,
        change: impl FnOnce(bool) -> Result<T>,
    ) -> Result<T> {
        self.charge_for(&[entry], growth, || {
            let existing = entry.folder.symlink_metadata(entry.name).ok();
            if let (Some(file), Some(intent)) = (&existing, intent)
                && self.is_shared(file)
                && is_permitted(entry, file, intent)
            {
                let keeps_bytes = intent != Intent::Truncate;
                if keeps_bytes {
                    // The copy takes more room only if the tenant keeps the original under another name.
                    let keeps_original = self.ledger.lock().own_names(file) > 1;
                    self.check_room(Usage { bytes: if keeps_original { cost(file.len()) } else { 0 }, names: 0 })?;
                }
                self.report_if_full(replace_by_copy(entry, file, keeps_bytes, file.mode()))?;
                // The original stays charged until the next count.
                self.ledger.lock().may_overstate = true;
            }
            self.report_if_full(change(existing.is_some()))
        })
    }
}

/// Whether the kernel would allow the change. If it would not, the file must not be replaced by a copy either.
pub(super) fn is_permitted(entry: &Entry, file: &Metadata, intent: Intent) -> bool {
    let to_write = AccessType::Access(AccessModes { readable: false, writable: true, executable: false });
    let is_owner = file.uid() == rustix::process::geteuid().as_raw();
    intent == Intent::SetAttributes && is_owner || entry.folder.access(entry.name, to_write).is_ok()
}

pub(super) fn replace_by_copy(entry: &Entry, file: &Metadata, keeps_bytes: bool, mode: u32) -> Result<()> {
    let Entry { folder, name } = entry;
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
        copy.set_permissions(Permissions::from_mode(mode & 0o777))?;
        folder.rename(&copy_name, folder, name)
    };
    fill().inspect_err(|_| drop(folder.remove_file(&copy_name)))
}
