//! Keeps a job from running in two processes at once, while one server drains and the next one serves.
//!
//! Each run locks one byte of a file in the state folder, so one tenant's long job delays no other job. The kernel
//! releases the locks of a process that dies.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const FILE: &str = "jobs.lock";

/// How often to check whether the other process has finished a run.
const POLL_PERIOD: Duration = Duration::from_millis(100);

/// A job's byte is given by a hash of its site, followed by a hash of the job. So a site's bytes lie together.
const SITE_BITS: u32 = 36;
const JOB_BITS: u32 = 26;

/// Identifies a job to other processes, which may be of another release.
pub fn job_id(site: &str, job: &str) -> i64 {
    let hash = |text: &str, bits: u32| {
        Sha256::digest(text).iter().take(7).fold(0, |id, byte| id << 8 | i64::from(*byte)) >> (56 - bits)
    };
    hash(site, SITE_BITS) << JOB_BITS | hash(job, JOB_BITS)
}

pub struct JobGate {
    file: File,
    /// Cancelled when this server has taken charge. No job runs before that.
    pub opened: CancellationToken,
}

impl JobGate {
    pub fn new(state: &Path) -> Result<Arc<Self>> {
        let path = state.join(FILE);
        let file = File::options().append(true).create(true).open(&path);
        let file = file.with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Arc::new(Self { file, opened: CancellationToken::new() }))
    }

    /// Waits until no other process runs the job. Within this process, the caller must exclude other runs.
    pub async fn lock(&self, job: i64) -> Running<'_> {
        let mut has_failed = false;
        while let Err(error) = self.set(job, libc::F_WRLCK) {
            if !matches!(error, Errno::EAGAIN | Errno::EACCES) && !std::mem::replace(&mut has_failed, true) {
                tracing::error!(event = "job_failed", "a job is waiting, since {FILE} cannot be locked: {error}");
            }
            tokio::time::sleep(POLL_PERIOD).await;
        }
        Running { gate: self, job }
    }

    /// Waits until other processes run none of a site's jobs but these, which are sorted.
    pub async fn wait_for_all_but(&self, jobs: &[i64]) {
        let Some(mut start) = jobs.first().map(|job| job >> JOB_BITS << JOB_BITS) else { return };
        let end_of_site = start + (1 << JOB_BITS);
        for &end in jobs.iter().chain([&end_of_site]) {
            // If locks do not work at all, `lock` reports that.
            while start < end && self.is_locked(start..end) == Ok(true) {
                tokio::time::sleep(POLL_PERIOD).await;
            }
            start = end + 1;
        }
    }

    fn is_locked(&self, bytes: Range<i64>) -> nix::Result<bool> {
        let mut lock = describe(bytes, libc::F_WRLCK)?;
        fcntl(&self.file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(libc::c_int::from(lock.l_type) != libc::F_UNLCK)
    }

    fn set(&self, byte: i64, kind: libc::c_int) -> nix::Result<()> {
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&describe(byte..byte + 1, kind)?)).map(drop)
    }
}

fn describe(bytes: Range<i64>, kind: libc::c_int) -> nix::Result<libc::flock> {
    let l_type = kind.try_into().or(Err(Errno::EINVAL))?;
    Ok(libc::flock { l_type, l_whence: 0, l_start: bytes.start, l_len: bytes.end - bytes.start, l_pid: 0 })
}

/// Other processes cannot start the job until this is dropped.
pub struct Running<'a> {
    gate: &'a JobGate,
    job: i64,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.gate.set(self.job, libc::F_UNLCK);
    }
}
