//! A tenant's latest log lines, for `kraal logs`, its `log_file` and the status page.

use parking_lot::Mutex;
use std::collections::VecDeque;
use tokio::sync::Notify;
use tracing::Level;

/// The size of a journal. The latest line is kept even if it is longer than this.
const KEPT_BYTES: usize = 32 << 10;

/// The size while someone follows the journal, which lets a follower fall behind without losing lines.
const KEPT_BYTES_WHILE_FOLLOWED: usize = 256 << 10;

const KEPT_ERRORS: usize = 3;

const MAX_ERROR_BYTES: usize = 500;

#[derive(Default)]
pub struct Journal {
    pub(super) kept: Mutex<Buffer>,
    pub(super) added: Notify,
}

#[derive(Default)]
pub(super) struct Buffer {
    pub(super) lines: VecDeque<Box<str>>,
    bytes: usize,
    /// How many lines have ever been added.
    pub(super) count: u64,
    pub(super) followers: usize,
    /// The latest errors, which are kept separately so that other lines do not push them out.
    errors: VecDeque<String>,
}

impl Journal {
    pub(super) fn add(&self, level: Level, line: String) {
        let kept = &mut *self.kept.lock();
        if level == Level::ERROR {
            kept.errors.truncate(KEPT_ERRORS - 1);
            kept.errors.push_front(line[..line.floor_char_boundary(MAX_ERROR_BYTES)].to_owned());
        }
        kept.bytes += line.len();
        kept.count += 1;
        kept.lines.push_back(line.into());
        let most = if kept.followers > 0 { KEPT_BYTES_WHILE_FOLLOWED } else { KEPT_BYTES };
        while kept.bytes > most && kept.lines.len() > 1 {
            kept.bytes -= kept.lines.pop_front().map_or(0, |oldest| oldest.len());
        }
        self.added.notify_waiters();
    }

    /// Returns the latest errors, newest first.
    pub fn errors(&self) -> Vec<String> {
        self.kept.lock().errors.clone().into()
    }
}
