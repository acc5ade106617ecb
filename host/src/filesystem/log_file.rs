//! Writes a tenant's `log_file`. It is among the tenant's files, so it is reached and charged as PHP's own are.

use super::disk::Growth;
use super::{FileOptions, Namespace};
use std::io::{Result, Write};
use std::path::Path;

/// At this size the log is rotated: it gets the suffix `.1`, and replaces the previous such file.
const ROTATE_AT_BYTES: u64 = 4 << 20;

impl Namespace {
    pub fn append_to_log(&self, path: &Path, text: &str) -> Result<()> {
        let options = FileOptions {
            write: true,
            append: true,
            create: true,
            follow: true,
            mode: 0o644,
            ..FileOptions::default()
        };
        let log = self.open_file(path, &options)?;
        log.resize(|length| Ok(length.saturating_add(text.len() as u64)), || (&log.file).write_all(text.as_bytes()))?;
        if log.file.metadata()?.len() < ROTATE_AT_BYTES {
            return Ok(());
        }
        self.change_names(path, &path.with_added_extension("1"), Growth::Move, |from, old, to, new| {
            from.rename(old, to, new)
        })
    }
}
