//! `inherit_acls`: keeps a tenant's files usable by the users that a folder's default ACL names, such as its SFTP user.
//!
//! The kernel's inheritance is not enough, for three reasons. A mode's group bits are the ACL's mask, so `0644` takes
//! write access from every named user. A file that is moved into a folder inherits nothing. And the other user's
//! uploads have such modes too, which only their owner may change.

use super::Namespace;
use super::disk::{Disk, Entry, Intent, MAX_DEPTH};
use super::namespace::entry;
use cap_std::fs::{Dir, Metadata, MetadataExt};
use rustix::fs::{Mode, OFlags, XattrFlags, fchmod, fgetxattr, fsetxattr, openat};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Result;
use std::path::Path;

const ACCESS: &str = "system.posix_acl_access";
const DEFAULT: &str = "system.posix_acl_default";

/// Room for the 500 entries that fit in a block of ext4.
const MAX_ACL_BYTES: usize = 4096;

// The attribute is a version, and then entries of a 16-bit tag, 16 bits of permissions and a 32-bit ID.
const HEADER_BYTES: usize = 4;
const ENTRY_BYTES: usize = 8;
const TAG_GROUP: u8 = 0x04;
const TAG_MASK: u8 = 0x10;
const TAG_OTHER: u8 = 0x20;

/// A folder's default ACL, as the kernel stores it.
pub struct DefaultAcl(Vec<u8>);

/// A `Dir` may have been opened with `O_PATH`, which gives no access to attributes.
fn open_for_attributes(folder: &Dir, name: &OsStr) -> Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(openat(folder, name, flags, Mode::empty())?.into())
}

impl DefaultAcl {
    fn of(folder: &Dir) -> Option<Self> {
        let mut bytes = Vec::with_capacity(MAX_ACL_BYTES);
        let folder = open_for_attributes(folder, ".".as_ref()).ok()?;
        fgetxattr(folder, DEFAULT, rustix::buffer::spare_capacity(&mut bytes)).ok()?;
        Some(Self(bytes))
    }

    fn permissions(&self, tag: u8) -> Option<u32> {
        let mut entries = self.0.get(HEADER_BYTES..)?.chunks_exact(ENTRY_BYTES);
        entries.find(|entry| entry[0] == tag).map(|entry| u32::from(entry[2] & 0o7))
    }

    /// The mode to use in place of `wanted`. The named users keep what the ACL gives them, and all others get no more
    /// than it does. The sticky bit is dropped, since it would keep a named user from deleting.
    pub fn mode(&self, wanted: u32, is_folder: bool) -> u32 {
        let usable = if is_folder || wanted & 0o100 != 0 { 0o7 } else { 0o6 };
        let named = self.permissions(TAG_MASK).or(self.permissions(TAG_GROUP)).unwrap_or(0) & usable;
        wanted & (0o2700 | self.permissions(TAG_OTHER).unwrap_or(0)) | named << 3
    }

    /// Makes what has been moved to `entry` as it would be if it had been created there. What cannot be changed, such
    /// as another user's file, is left as it is.
    pub(super) fn apply_to_moved(&self, entry: &Entry, disk: &Disk) {
        let mut levels = Vec::from_iter(self.apply(&entry.folder, entry.name, disk).ok().flatten());
        while let Some((folder, entries)) = levels.last_mut() {
            let Some(Ok(entry)) = entries.next() else {
                levels.pop();
                continue;
            };
            let inner = self.apply(folder, &entry.file_name(), disk).ok().flatten();
            levels.extend(inner);
            levels.truncate(MAX_DEPTH);
        }
    }

    /// Returns a folder, with its entries, if it had no default ACL. So moving one to and fro walks it only once.
    fn apply(&self, folder: &Dir, name: &OsStr, disk: &Disk) -> Result<Option<(Dir, cap_std::fs::ReadDir)>> {
        let file = open_for_attributes(folder, name)?;
        let metadata = Metadata::from_file(&file)?;
        // A hard link from outside may be another tenant's file.
        if !(metadata.is_dir() || metadata.is_file()) || disk.is_shared(&metadata) {
            return Ok(None);
        }
        let add_if_missing = |attribute| match fgetxattr(&file, attribute, &mut [0_u8; 0]) {
            Err(Errno::NODATA) => fsetxattr(&file, attribute, &self.0, XattrFlags::empty()).map(|()| true),
            other => other.map(|_| false),
        };
        add_if_missing(ACCESS)?;
        fchmod(&file, Mode::from_raw_mode(self.mode(metadata.mode(), metadata.is_dir())))?;
        if !metadata.is_dir() || !add_if_missing(DEFAULT)? {
            return Ok(None);
        }
        let folder = Dir::from_std_file(file);
        folder.entries().map(|entries| Some((folder, entries)))
    }
}

impl Namespace {
    /// The ACL that governs the modes in `folder`. `None` unless the tenant has `inherit_acls`.
    pub(super) fn default_acl(&self, folder: &Dir) -> Option<DefaultAcl> {
        self.inherits_acls.then(|| DefaultAcl::of(folder))?
    }

    /// The mode for a folder that is in `folder`, or is `folder` itself, when PHP asks for `wanted`.
    pub fn mode_for_folder(&self, folder: &Dir, wanted: u32) -> u32 {
        self.default_acl(folder).map_or(wanted, |acl| acl.mode(wanted, true))
    }

    /// The mode for the file at `path` below `dir`, when PHP asks for `wanted`.
    pub fn mode_for_file(&self, dir: &Dir, path: &Path, wanted: u32) -> u32 {
        self.under_acl(dir, path).map_or(wanted, |(_, acl)| acl.mode(wanted, false))
    }

    /// Whether opening the file for writing would take it over from another user, and so succeed despite its mode.
    pub fn can_take_over(&self, dir: &Dir, path: &Path) -> bool {
        self.under_acl(dir, path)
            .is_some_and(|(entry, _)| self.disk.upload_to_take_over(&entry, Intent::Write).is_some())
    }

    /// Returns the directory entry for `path`, if the default ACL of its folder governs it.
    pub(super) fn under_acl<'a>(&self, dir: &Dir, path: &'a Path) -> Option<(Entry<'a>, DefaultAcl)> {
        let entry = self.inherits_acls.then(|| entry(dir, path))?.ok()?;
        self.default_acl(&entry.folder).map(|acl| (entry, acl))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn no_mode_takes_from_the_named_users_or_gives_others_more_than_the_acl() {
        property::check((0..0o10000_u32, 0..8_u8, 0..8_u8, any::<bool>()), |(wanted, mask, other, is_folder)| {
            let entries = [(0x01, 7), (0x02, 7), (TAG_GROUP, 0), (TAG_MASK, mask), (TAG_OTHER, other)];
            let entries = entries.map(|(tag, permissions)| [tag, 0, permissions, 0, 0xff, 0xff, 0xff, 0xff]);
            let mode = DefaultAcl([&[2, 0, 0, 0], entries.as_flattened()].concat()).mode(wanted, is_folder);
            let needed = if is_folder { 0o7 } else { 0o6 };
            prop_assert_eq!(mode >> 3 & needed, u32::from(mask) & needed);
            prop_assert_eq!(mode >> 3 & 0o7 & !u32::from(mask), 0);
            prop_assert_eq!(mode & 0o5707, wanted & (0o700 | u32::from(other)));
            Ok(())
        });
    }
}
