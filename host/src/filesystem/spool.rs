//! Spools: unnamed files that hold a body until PHP or the client reads it. They count against the tenant's disk.
//!
//! Bodies use the disk only briefly, so they must leave room for the tenant's own files, and large bodies must leave
//! room for small ones.

use super::{Disk, TrackedFile};
use crate::config::{self, Limit};
use crate::limits::TenantQuotas;
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::{TenantLog, tenant_log};
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Responses leave this much of a disk free, or half of a smaller disk. It fits the largest default upload and PHP's
/// copy.
const RESPONSE_HEADROOM: u64 = 128 << 20;

/// While other bodies are spooled, a request body leaves as much of the quota free as it holds, up to 1/N of the quota.
const SMALL_BODY_RESERVE_DIVISOR: u64 = 16;

/// Request bodies leave as much disk free as they hold together, but one body never has to leave more than N times its
/// size.
const HEADROOM_PER_BYTE: u64 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Request,
    /// A response can do without a spool, by making PHP wait for the client.
    Response,
}

/// Where a tenant keeps bodies: in memory, against its quotas, or in spools on its disk.
#[derive(Clone, Copy)]
pub struct BodyStorage<'a> {
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub disk: &'a Arc<Disk>,
    pub log: &'a TenantLog,
}

/// The tenant's disk must have been counted before these methods are called. Each logs the reason for a refusal.
impl BodyStorage<'_> {
    pub fn spool_for_request(self) -> Option<Spool> {
        Spool::new(Content::Request, &self.quotas.spooled, self)
    }

    pub fn spool_for_response(self) -> Option<Spool> {
        Spool::new(Content::Response, &self.quotas.spooled_responses, self)
    }

    /// Whether a request's body of this length could fit beside those that are on disk now.
    pub fn could_spool(self, length: u64) -> bool {
        self.quotas.spooled.has_room(length).inspect_err(|&setting| report_limit(setting, self)).is_ok()
    }
}

pub struct Spool {
    file: TrackedFile,
    content: Content,
    length: Mutex<Permit>,
    _descriptor: Permit,
}

/// Each method logs the reason when it returns `None`.
impl Spool {
    fn new(content: Content, quota: &Arc<Quota>, storage: BodyStorage) -> Option<Self> {
        let descriptor = storage.quotas.descriptors.take_for(1, storage.log, "a file for a body")?;
        let file = tempfile::tempfile_in(&storage.config.files.tmp).and_then(|file| storage.disk.track(file));
        let file = file.inspect_err(|error| report(error, storage)).ok()?;
        Some(Self { file, content, length: Mutex::new(quota.empty_permit()), _descriptor: descriptor })
    }

    /// Appends `data`, and returns its range in the file. After a failure, a request's spool must be dropped.
    pub fn write(&self, data: &[u8], storage: BodyStorage) -> Option<Range<u64>> {
        let mut length = self.length.lock();
        let start = length.amount();
        let range = start..start + data.len() as u64;
        let write = || self.file.resize(|_| Ok(range.end), || self.file.file.write_all_at(data, start));
        if length.grow(data.len() as u64).map_err(|setting| report_limit(setting, storage)).is_ok()
            && self.leaves_room(&range, storage)
            && write().inspect_err(|error| report(error, storage)).is_ok()
        {
            return Some(range);
        }
        // A refused body gives up its share at once. Closing its file takes long enough for all others to be refused too.
        length.set(if self.content == Content::Request { 0 } else { start });
        None
    }

    /// Whether enough space is left for others once `range` is written. The quotas already include `range`.
    fn leaves_room(&self, range: &Range<u64>, storage: BodyStorage) -> bool {
        let all = storage.quotas.spooled.used();
        let responses = storage.quotas.spooled_responses.used();
        let limit = storage.config.spool_limit();
        let crowds_out =
            all > range.end && limit.saturating_sub(all) < range.end.min(limit / SMALL_BODY_RESERVE_DIVISOR);
        if self.content == Content::Request && crowds_out {
            report_limit(storage.config.spool_setting(), storage);
            return false;
        }
        let is_short = |(total, free): (u64, u64)| {
            let to_leave = match self.content {
                Content::Request => all.saturating_sub(responses).min(range.end * HEADROOM_PER_BYTE),
                Content::Response => responses.max(RESPONSE_HEADROOM.min(total / 2)),
            };
            free < to_leave + (range.end - range.start)
        };
        if storage.disk.space().is_some_and(is_short) {
            report_limit(Limit::Disk, storage);
            return false;
        }
        if self.space_of_file_system().is_some_and(is_short) {
            tenant_log!(storage.log, ERROR, event = "disk_full", "the state folder's disk is too full to keep a body");
            return false;
        }
        true
    }

    /// Returns the total and the free bytes of the file system, or `None` if it reports no size.
    fn space_of_file_system(&self) -> Option<(u64, u64)> {
        let system = rustix::fs::fstatvfs(&self.file.file).ok().filter(|system| system.f_blocks > 0)?;
        Some((system.f_blocks.saturating_mul(system.f_frsize), system.f_bavail.saturating_mul(system.f_frsize)))
    }
}

fn report_limit(setting: Limit, storage: BodyStorage) {
    storage.log.limit_reached(setting, "there is no room on disk for more of a body");
}

fn report(error: &io::Error, storage: BodyStorage) {
    // `Disk` has already logged a refusal by `limits.disk`.
    if error.kind() != ErrorKind::StorageFull || storage.config.limits.disk.is_none() {
        tenant_log!(storage.log, ERROR, event = "spool_failed", "cannot keep a body on disk: {error}");
    }
}

impl AsRef<File> for Spool {
    fn as_ref(&self) -> &File {
        &self.file.file
    }
}
