//! The seccomp filter: the system calls that the process may make. None of them starts or traces another process.

use crate::memory::PAGEMAP_SCAN;
use anyhow::Result;
use libc::{self as c, c_int, c_long};
use seccompiler::SeccompCmpArgLen::Dword;
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq};
use seccompiler::{BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};
use std::collections::BTreeMap;

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // Memory.
    c::SYS_brk, c::SYS_madvise, c::SYS_membarrier, c::SYS_memfd_create, c::SYS_mincore, c::SYS_mmap, c::SYS_mprotect,
    c::SYS_mremap, c::SYS_munmap,
    // Threads and signals.
    c::SYS_exit, c::SYS_exit_group, c::SYS_futex, c::SYS_getpriority, c::SYS_restart_syscall, c::SYS_rseq,
    c::SYS_rt_sigaction, c::SYS_rt_sigprocmask, c::SYS_rt_sigreturn, c::SYS_sched_getaffinity, c::SYS_sched_yield,
    c::SYS_set_robust_list, c::SYS_setpriority, c::SYS_sigaltstack,
    // Process identity, clocks and randomness.
    c::SYS_clock_getres, c::SYS_clock_gettime, c::SYS_clock_nanosleep, c::SYS_getegid, c::SYS_geteuid, c::SYS_getgid,
    c::SYS_getpid, c::SYS_getrandom, c::SYS_getrusage, c::SYS_gettid, c::SYS_gettimeofday, c::SYS_getuid,
    c::SYS_nanosleep, c::SYS_uname,
    // Descriptors.
    c::SYS_close, c::SYS_dup, c::SYS_epoll_create1, c::SYS_epoll_ctl, c::SYS_epoll_pwait, c::SYS_eventfd2, c::SYS_fcntl,
    c::SYS_lseek, c::SYS_ppoll, c::SYS_pread64, c::SYS_pwrite64, c::SYS_read, c::SYS_readv, c::SYS_write, c::SYS_writev,
    // Files.
    c::SYS_faccessat, c::SYS_faccessat2, c::SYS_fchmod, c::SYS_fchmodat, c::SYS_fdatasync, c::SYS_flock, c::SYS_fstat,
    c::SYS_fstatfs, c::SYS_fsync, c::SYS_ftruncate, c::SYS_getcwd, c::SYS_getdents64, c::SYS_linkat, c::SYS_mkdirat,
    c::SYS_newfstatat, c::SYS_openat, c::SYS_openat2, c::SYS_readlinkat, c::SYS_renameat2, c::SYS_statx,
    c::SYS_symlinkat, c::SYS_unlinkat, c::SYS_utimensat,
    // Access control lists.
    c::SYS_fgetxattr, c::SYS_fsetxattr,
    // Sockets.
    c::SYS_accept4, c::SYS_bind, c::SYS_connect, c::SYS_getpeername, c::SYS_getsockname, c::SYS_getsockopt,
    c::SYS_recvfrom, c::SYS_recvmsg, c::SYS_sendfile, c::SYS_sendmsg, c::SYS_sendto, c::SYS_setsockopt,
    c::SYS_shutdown, c::SYS_socketpair,
];

/// Legacy forms of the calls above, which libc still uses on x86-64.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const ALLOWED_ON_THIS_ARCH: &[c_long] = &[
    c::SYS_access, c::SYS_chmod, c::SYS_epoll_wait, c::SYS_lstat, c::SYS_mkdir, c::SYS_open, c::SYS_poll,
    c::SYS_readlink, c::SYS_rename, c::SYS_renameat, c::SYS_rmdir, c::SYS_stat, c::SYS_unlink,
];

/// `renameat`, which the `libc` crate does not name on this architecture.
#[cfg(not(target_arch = "x86_64"))]
const ALLOWED_ON_THIS_ARCH: &[c_long] = &[38];

fn rules() -> Result<BTreeMap<c_long, Vec<SeccompRule>>> {
    let when = |argument: u8, test: SeccompCmpOp, values: &[u64]| -> Result<Vec<_>> {
        let rule = |value: &u64| SeccompRule::new(vec![SeccompCondition::new(argument, Dword, test.clone(), *value)?]);
        Ok(values.iter().map(rule).collect::<Result<_, _>>()?)
    };
    let wide = |value: c_int| u64::from(value.cast_unsigned());
    let mut rules: BTreeMap<_, _> =
        ALLOWED.iter().chain(ALLOWED_ON_THIS_ARCH).map(|call| (*call, Vec::new())).collect();
    // `clone3` keeps its flags where a filter cannot see them. It is refused, so libc falls back to `clone`.
    rules.insert(c::SYS_clone, when(0, MaskedEq(wide(c::CLONE_THREAD)), &[wide(c::CLONE_THREAD)])?);
    rules.insert(c::SYS_ioctl, when(1, Eq, &[c::FIONBIO, c::FIONREAD, c::TCGETS, c::TIOCGWINSZ, PAGEMAP_SCAN.into()])?);
    rules.insert(c::SYS_prctl, when(0, Eq, &[wide(c::PR_SET_NAME)])?);
    rules.insert(c::SYS_prlimit64, when(0, Eq, &[0])?);
    rules.insert(c::SYS_socket, when(0, Eq, &[c::AF_INET, c::AF_INET6, c::AF_UNIX].map(wide))?);
    rules.insert(c::SYS_tgkill, when(0, Eq, &[std::process::id().into()])?);
    Ok(rules)
}

/// Returns false if the kernel, or a filter that the process is already under, does not accept the filter.
pub fn apply() -> Result<bool> {
    let Ok(architecture) = std::env::consts::ARCH.try_into() else { return Ok(false) };
    // With ENOSYS, a library falls back as it would on an older kernel.
    let denial = SeccompAction::Errno(c::ENOSYS.cast_unsigned());
    let program = BpfProgram::try_from(SeccompFilter::new(rules()?, denial, SeccompAction::Allow, architecture)?)?;
    Ok(seccompiler::apply_filter(&program).is_ok())
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    #[test]
    fn a_confined_thread_starts_threads_and_no_program() {
        let confined = thread::spawn(|| {
            assert!(Command::new("true").status().is_ok());
            assert!(super::apply().is_ok_and(|is_applied| is_applied));
            let denial = thread::spawn(|| Command::new("true").status().err()?.raw_os_error()).join();
            assert_eq!(denial.ok(), Some(Some(libc::ENOSYS)));
        });
        assert!(confined.join().is_ok());
    }
}
