//! An open file, which stays charged to its tenant's disk even when it loses its name.

use super::{Disk, Inode, Usage, cost, inode};
use cap_std::fs::{Metadata, MetadataExt};
use std::fs::File;
use std::io::Result;
use std::sync::Arc;
use tokio::runtime::Handle;

/// The last close of a removed file frees its blocks. From this size on, the close is moved to a blocking thread.
const SLOW_TO_FREE_BYTES: u64 = 4 << 20;

pub struct TrackedFile {
    pub file: File,
    /// `None` for a device, which takes no disk space.
    on_disk: Option<(Arc<Disk>, Inode)>,
    is_writer: bool,
    /// Whether a write increments [`Disk::changes`].
    pub announces_changes: bool,
    pub is_in_writable_mount: bool,
}

impl Disk {
    /// Tracks a file that the host itself writes to, such as a spool.
    pub fn track(self: &Arc<Self>, file: File) -> Result<TrackedFile> {
        let metadata = Metadata::from_file(&file)?;
        let tracked = self.track_known(file, &metadata, true);
        tracked.charge_if_unlinked()?;
        Ok(tracked)
    }

    /// Tracks a file whose metadata the caller already has.
    pub fn track_known(self: &Arc<Self>, file: File, metadata: &Metadata, is_writer: bool) -> TrackedFile {
        if self.is_limited() {
            let mut ledger = self.ledger.lock();
            let opened = ledger.open.entry(inode(metadata)).or_default();
            opened.handles += 1;
            opened.writers += u32::from(is_writer);
        }
        let on_disk = Some((self.clone(), inode(metadata)));
        TrackedFile { file, on_disk, is_writer, announces_changes: false, is_in_writable_mount: false }
    }
}

impl TrackedFile {
    pub fn device(file: File) -> Self {
        Self { file, on_disk: None, is_writer: false, announces_changes: false, is_in_writable_mount: false }
    }

    pub fn is_device(&self) -> bool {
        self.on_disk.is_none()
    }

    fn charged_to(&self) -> Option<&(Arc<Disk>, Inode)> {
        self.on_disk.as_ref().filter(|(disk, _)| disk.is_limited())
    }

    /// Charges for a file that lost its last name before it was tracked. The ledger sees any later removal by itself.
    pub fn charge_if_unlinked(&self) -> Result<()> {
        let Some((disk, inode)) = self.charged_to() else { return Ok(()) };
        let metadata = Metadata::from_file(&self.file)?;
        if metadata.nlink() == 0 {
            let ledger = &mut *disk.ledger.lock();
            if let Some(opened) = ledger.open.get_mut(inode).filter(|opened| opened.unlinked_bytes.is_none()) {
                opened.unlinked_bytes = Some(cost(metadata.len()));
                ledger.resize(0, cost(metadata.len()));
            }
        }
        Ok(())
    }

    /// Runs and charges a write or a truncation. `end` is given the current length, and returns the offset up to which
    /// `change` may extend the file.
    pub fn resize<T>(&self, end: impl FnOnce(u64) -> Result<u64>, change: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some((disk, inode)) = &self.on_disk else { return change() };
        let change = || {
            let result = disk.report_if_full(change());
            if self.announces_changes {
                disk.announce_change();
            }
            result
        };
        if !disk.is_limited() {
            return change();
        }
        let _changing = disk.changing.lock();
        let length = self.file.metadata()?.len();
        let bytes = cost(end(length)?).saturating_sub(cost(length));
        if bytes > 0 {
            disk.check_room(Usage { bytes, names: 0 })?;
        }
        let result = change();
        let after = cost(self.file.metadata()?.len());
        let ledger = &mut *disk.ledger.lock();
        ledger.resize(cost(length), after);
        if let Some(charged) = ledger.open.get_mut(inode).and_then(|opened| opened.unlinked_bytes.as_mut()) {
            *charged = after;
        }
        result
    }

    /// Unregisters this handle, and returns the bytes that closing it will free, if any.
    fn release(&self) -> Option<u64> {
        let (disk, inode) = self.charged_to()?;
        let ledger = &mut *disk.ledger.lock();
        let opened = ledger.open.get_mut(inode)?;
        opened.handles -= 1;
        opened.writers -= u32::from(self.is_writer);
        if opened.handles > 0 {
            return None;
        }
        let nameless = ledger.open.remove(inode)?.unlinked_bytes?;
        ledger.resize(nameless, 0);
        Some(nameless)
    }
}

impl Drop for TrackedFile {
    fn drop(&mut self) {
        if self.release() >= Some(SLOW_TO_FREE_BYTES)
            && let (Ok(runtime), Ok(placeholder)) = (Handle::try_current(), File::open("/dev/null"))
        {
            let file = std::mem::replace(&mut self.file, placeholder);
            runtime.spawn_blocking(move || drop(file));
        }
    }
}
