//! Locks on files. Each is its open file's, so it holds against other processes and goes when an instance does.

use crate::capability::wit::Error;
use crate::capability::wit::files::LockKind;
use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use std::os::fd::BorrowedFd;

/// The kernel keeps a record for each separate range, and looks through them all. So only the few bytes that SQLite
/// locks can be had: those of a WAL's index, and those of a database.
const LOCKABLE: [std::ops::Range<u64>; 2] = [120..136, 1 << 30..(1 << 30) + 512];

pub fn try_whole(file: BorrowedFd, kind: LockKind) -> Result<(), Error> {
    let operation = match kind {
        LockKind::Shared => FlockOperation::NonBlockingLockShared,
        LockKind::Exclusive => FlockOperation::NonBlockingLockExclusive,
        LockKind::Unlocked => FlockOperation::NonBlockingUnlock,
    };
    Ok(rustix::fs::flock(file, operation)?)
}

pub fn try_range(file: BorrowedFd, kind: LockKind, start: u64, length: u64) -> Result<(), Error> {
    ask(file, FcntlArg::F_OFD_SETLK(&describe(kind, start, length)?))
}

pub fn is_locked(file: BorrowedFd, offset: u64) -> Result<bool, Error> {
    let mut lock = describe(LockKind::Exclusive, offset, 1)?;
    ask(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
    Ok(i32::from(lock.l_type) != libc::F_UNLCK)
}

fn ask(file: BorrowedFd, question: FcntlArg) -> Result<(), Error> {
    fcntl(file, question).map(drop).map_err(|errno| Errno::from_raw_os_error(errno as i32).into())
}

fn describe(kind: LockKind, start: u64, length: u64) -> Result<libc::flock, Error> {
    let kind = match kind {
        LockKind::Shared => libc::F_RDLCK,
        LockKind::Exclusive => libc::F_WRLCK,
        LockKind::Unlocked => libc::F_UNLCK,
    };
    let is_lockable = LOCKABLE.iter().any(|range| range.contains(&start) && (1..=range.end - start).contains(&length));
    let l_type = kind.try_into().ok().filter(|_| is_lockable).ok_or(Error::Invalid)?;
    Ok(libc::flock { l_type, l_whence: 0, l_start: start.cast_signed(), l_len: length.cast_signed(), l_pid: 0 })
}
