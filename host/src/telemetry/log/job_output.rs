//! Joins a job's output into log lines. PHP writes each `echo`, and each part of a warning, separately.

use crate::telemetry::{TenantLog, tenant_log, text};
use crate::wit::process::Level;
use std::sync::Arc;

/// A line that has grown to this is logged without waiting for its end.
const MAX_UNFINISHED_BYTES: usize = 4096;

pub struct JobOutput {
    log: Arc<TenantLog>,
    level: Level,
    unfinished: Vec<u8>,
}

impl JobOutput {
    pub fn new(log: Arc<TenantLog>) -> Self {
        Self { log, level: Level::Info, unfinished: Vec::new() }
    }

    /// Appends `piece`, which may have a line break only at its end.
    pub fn add(&mut self, level: Level, piece: &[u8]) {
        if level != self.level {
            self.finish_line();
            self.level = level;
        }
        self.unfinished.extend(piece.strip_suffix(b"\n").unwrap_or(piece));
        if piece.ends_with(b"\n") || self.unfinished.len() >= MAX_UNFINISHED_BYTES {
            self.finish_line();
        }
    }

    fn finish_line(&mut self) {
        let line = std::mem::take(&mut self.unfinished);
        match self.level {
            _ if line.is_empty() => {}
            Level::Info => tenant_log!(self.log, INFO, "{}", text(&line)),
            Level::Warning | Level::Error => tenant_log!(self.log, WARN, "{}", text(&line)),
        }
    }
}

impl Drop for JobOutput {
    fn drop(&mut self) {
        self.finish_line();
    }
}
