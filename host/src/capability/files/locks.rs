//! File locks. A lock belongs to its open file, so it holds against other processes and ends with its instance.
//!
//! Only a tenant's writable files are private to it. A `flock` on any other file would block the other tenants that
//! have the same file, so it is taken on a stand-in: one byte of a file in the tenant's state folder.

use crate::config;
use crate::descriptor::{LockTarget, OpenFile};
use crate::filesystem::{Namespace, modes};
use crate::limits::TenantQuotas;
use crate::telemetry::TenantLog;
use crate::wit::Error;
use crate::wit::files::LockKind;
use cap_std::fs::{Metadata, MetadataExt};
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

/// The kernel keeps a record for each separate range, and searches them linearly. So only the few bytes that SQLite
/// uses may be locked: those of a WAL's index, and those of a database.
const LOCKABLE: [std::ops::Range<u64>; 2] = [120..136, 1 << 30..(1 << 30) + 512];

/// The byte of a WAL's index on which each of its users holds a shared lock.
const WAL_INDEX_IN_USE: u64 = 128;

/// The name of the stand-in file, which lies beside the tenant's `/tmp` and stays empty.
const STAND_IN_NAME: &str = "locks";

/// What is needed to lock a file on behalf of a tenant.
pub struct Locker<'a> {
    pub files: &'a Namespace,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

impl Locker<'_> {
    pub fn try_lock_file(&self, open: &OpenFile, kind: LockKind) -> Result<(), Error> {
        let target = match open.lock_target.get() {
            Some(target) => target,
            None => {
                let target = self.lock_target(open)?;
                open.lock_target.get_or_init(|| target)
            }
        };
        let LockTarget::StandIn { file, byte, .. } = target else { return try_whole(open.as_fd(), kind) };
        let set = |kind| fcntl_lock(file.as_fd(), FcntlArg::F_OFD_SETLK(&range_lock(kind, *byte, 1)?));
        // As with `flock`, a change that fails leaves no lock. Two readers that both want to write would wait forever.
        set(kind).or_else(|error| set(LockKind::Unlocked).and(Err(error)))
    }

    fn lock_target(&self, open: &OpenFile) -> Result<LockTarget, Error> {
        let Some(path) = &open.path_if_shared else { return Ok(LockTarget::Itself) };
        let opened = Metadata::from_file(open.file())?;
        // A link may have led from a read-only folder into a writable one.
        let own = self.files.metadata_if_writable(path);
        if own.is_some_and(|named| (named.dev(), named.ino()) == (opened.dev(), opened.ino())) {
            return Ok(LockTarget::Itself);
        }
        let descriptor = self.quotas.descriptors.take_for(1, self.log, "to lock a file");
        let descriptor = descriptor.ok_or(Error::TooManyDescriptors)?;
        let stand_in = self.config.files.tmp.with_file_name(STAND_IN_NAME);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(stand_in)?;
        // The server must be able to use a stand-in that `kraal run --user root` has created. Its folder is private.
        modes::lift_umask(&file, &Metadata::from_file(&file)?, 0o666);
        // Inode numbers use the low bits and device numbers few bits, so two files almost never get the same byte.
        // Every process computes the same byte for a file.
        let byte = (opened.ino() ^ opened.dev().reverse_bits() >> 2) & (u64::MAX >> 2);
        Ok(LockTarget::StandIn { file, byte: byte.cast_signed(), _descriptor: descriptor })
    }
}

pub fn try_whole(file: BorrowedFd, kind: LockKind) -> Result<(), Error> {
    let operation = match kind {
        LockKind::Shared => FlockOperation::NonBlockingLockShared,
        LockKind::Exclusive => FlockOperation::NonBlockingLockExclusive,
        LockKind::Unlocked => FlockOperation::NonBlockingUnlock,
    };
    Ok(rustix::fs::flock(file, operation)?)
}

/// Locks a range of the file itself, not of a stand-in, so that an outside program that writes to a database respects
/// its readers. An exclusive lock needs a file that is open for writing, and the only such file that tenants share is
/// `/dev/null`.
pub fn try_range(open: &OpenFile, kind: LockKind, start: u64, length: u64) -> Result<(), Error> {
    if open.tracked.is_device() {
        return Err(Error::NotSupported);
    }
    fcntl_lock(open.as_fd(), FcntlArg::F_OFD_SETLK(&checked_range_lock(kind, start, length)?))
}

/// Whether a byte is locked exclusively. Shared locks may be another tenant's, so they are reported only where a reader
/// of a read-only database must see them.
pub fn is_locked(file: BorrowedFd, offset: u64) -> Result<bool, Error> {
    let probe = if offset == WAL_INDEX_IN_USE { LockKind::Exclusive } else { LockKind::Shared };
    let mut lock = checked_range_lock(probe, offset, 1)?;
    fcntl_lock(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

fn fcntl_lock(file: BorrowedFd, question: FcntlArg) -> Result<(), Error> {
    fcntl(file, question).map(drop).map_err(|errno| Errno::from_raw_os_error(errno as i32).into())
}

fn checked_range_lock(kind: LockKind, start: u64, length: u64) -> Result<libc::flock, Error> {
    if !LOCKABLE.iter().any(|range| range.contains(&start) && (1..=range.end - start).contains(&length)) {
        return Err(Error::Invalid);
    }
    range_lock(kind, start.cast_signed(), length.cast_signed())
}

fn range_lock(kind: LockKind, l_start: i64, l_len: i64) -> Result<libc::flock, Error> {
    let kind = match kind {
        LockKind::Shared => libc::F_RDLCK,
        LockKind::Exclusive => libc::F_WRLCK,
        LockKind::Unlocked => libc::F_UNLCK,
    };
    let l_type = kind.try_into().map_err(|_| Error::Invalid)?;
    Ok(libc::flock { l_type, l_whence: 0, l_start, l_len, l_pid: 0 })
}
