//! A file with no name, in which a body waits for PHP or for a client. It counts against its tenant's disk.

use super::TrackedFile;
use crate::capability::Grants;
use crate::capability::quota::Share;
use crate::telemetry::tenant_log;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub struct Spool {
    file: TrackedFile,
    length: Mutex<Share>,
    _descriptor: Share,
}

/// Each method logs why, if it gives nothing.
impl Spool {
    /// The tenant's disk must have been counted.
    pub fn new(grants: &Grants) -> Option<Self> {
        let descriptor = grants.descriptors.take_for(1, &grants.log, "a file for a body")?;
        let file = tempfile::tempfile_in(&grants.config.files.tmp).and_then(|file| grants.disk.track(file));
        let file = file.inspect_err(|error| report(error, grants)).ok()?;
        Some(Self { file, length: Mutex::new(grants.spooled.empty_share()), _descriptor: descriptor })
    }

    /// Gives where the data is.
    pub fn append(&self, data: &[u8], grants: &Grants) -> Option<Range<u64>> {
        let mut length = self.length.lock();
        let start = length.amount();
        let is_full = |setting| grants.log.limit_reached(setting, "there is no room on disk for more of a body");
        length.grow(data.len() as u64).map_err(is_full).ok()?;
        let written = self.file.resize(|_| Ok(length.amount()), || self.file.file.write_all_at(data, start));
        written.inspect_err(|error| report(error, grants)).ok().map(|()| start..length.amount())
    }
}

fn report(error: &io::Error, grants: &Grants) {
    // The disk has told of its own limit.
    if error.kind() != ErrorKind::StorageFull || grants.config.limits.disk.is_none() {
        tenant_log!(grants.log, ERROR, event = "spool_failed", "cannot keep a body on disk: {error}");
    }
}

impl AsRef<File> for Spool {
    fn as_ref(&self) -> &File {
        &self.file.file
    }
}
