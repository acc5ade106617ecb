//! Locks on files. Each is its open file's, so it holds against other processes and goes when an instance does.
//!
//! Only a tenant's writable files are its alone. A `flock` on anything else would hold up the other tenants that have
//! the same file, so it is taken on a stand-in: one byte of a file in the tenant's state folder.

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

/// The kernel keeps a record for each separate range, and looks through them all. So only the few bytes that SQLite
/// locks can be had: those of a WAL's index, and those of a database.
const LOCKABLE: [std::ops::Range<u64>; 2] = [120..136, 1 << 30..(1 << 30) + 512];

/// Beside the tenant's `/tmp`. It stays empty.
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
        let set = |kind| ask(file.as_fd(), FcntlArg::F_OFD_SETLK(&record(kind, *byte, 1)?));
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
        // The server must be able to use one that `kraal run --user root` has made. Its folder is private.
        modes::lift_umask(&file, &Metadata::from_file(&file)?, 0o666);
        // Inodes use the low bits and devices few, so files all but never share a byte. Each process finds the same.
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

/// These are on the file itself, so that a program outside that writes to a database respects its readers. An exclusive
/// one needs a file that is open for writing, and the only one of those that tenants share is `/dev/null`.
pub fn try_range(open: &OpenFile, kind: LockKind, start: u64, length: u64) -> Result<(), Error> {
    if open.tracked.is_device() {
        return Err(Error::NotSupported);
    }
    ask(open.as_fd(), FcntlArg::F_OFD_SETLK(&describe(kind, start, length)?))
}

/// Shared locks do not show, since they may be another tenant's.
pub fn is_locked(file: BorrowedFd, offset: u64) -> Result<bool, Error> {
    let mut lock = describe(LockKind::Shared, offset, 1)?;
    ask(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

fn ask(file: BorrowedFd, question: FcntlArg) -> Result<(), Error> {
    fcntl(file, question).map(drop).map_err(|errno| Errno::from_raw_os_error(errno as i32).into())
}

fn describe(kind: LockKind, start: u64, length: u64) -> Result<libc::flock, Error> {
    if !LOCKABLE.iter().any(|range| range.contains(&start) && (1..=range.end - start).contains(&length)) {
        return Err(Error::Invalid);
    }
    record(kind, start.cast_signed(), length.cast_signed())
}

fn record(kind: LockKind, l_start: i64, l_len: i64) -> Result<libc::flock, Error> {
    let kind = match kind {
        LockKind::Shared => libc::F_RDLCK,
        LockKind::Exclusive => libc::F_WRLCK,
        LockKind::Unlocked => libc::F_UNLCK,
    };
    let l_type = kind.try_into().map_err(|_| Error::Invalid)?;
    Ok(libc::flock { l_type, l_whence: 0, l_start, l_len, l_pid: 0 })
}
