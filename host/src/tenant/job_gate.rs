//! Keeps a job from running in two processes at once, while one server drains and the next one serves.
//!
//! Each run locks one byte of a file in the state folder, so one tenant's long job delays no other job. The kernel
//! releases the locks of a process that dies.

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::CancellationToken;

const FILE: &str = "jobs.lock";

/// How often to check whether the other process has finished a run.
const POLL_PERIOD: Duration = Duration::from_millis(100);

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

    fn set(&self, byte: i64, kind: libc::c_int) -> nix::Result<()> {
        let l_type = kind.try_into().or(Err(Errno::EINVAL))?;
        let range = libc::flock { l_type, l_whence: 0, l_start: byte, l_len: 1, l_pid: 0 };
        fcntl(&self.file, FcntlArg::F_OFD_SETLK(&range)).map(drop)
    }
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
