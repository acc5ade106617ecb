//! A tenant's latest log lines, for `kraal logs`, its `log_file` and the status page.

use parking_lot::Mutex;
use std::collections::VecDeque;
use tokio::sync::Notify;
use tracing::Level;

/// The latest line is kept even if it is longer.
const KEPT_BYTES: usize = 32 << 10;

/// Those who follow the lines have this much more, in which to fall behind.
const KEPT_BYTES_WHILE_FOLLOWED: usize = 256 << 10;

const KEPT_ERRORS: usize = 3;

const MAX_ERROR_BYTES: usize = 500;

#[derive(Default)]
pub struct Journal {
    pub(super) kept: Mutex<Kept>,
    pub(super) news: Notify,
}

#[derive(Default)]
pub(super) struct Kept {
    pub(super) lines: VecDeque<Box<str>>,
    bytes: usize,
    /// How many lines there have been.
    pub(super) count: u64,
    pub(super) followers: usize,
    /// Apart, so that chatter does not hide them.
    errors: VecDeque<String>,
}

impl Journal {
    pub(super) fn add(&self, level: Level, line: String) {
        let kept = &mut *self.kept.lock();
        if level == Level::ERROR {
            kept.errors.truncate(KEPT_ERRORS - 1);
            kept.errors.push_front(line[..line.floor_char_boundary(MAX_ERROR_BYTES)].to_owned());
        }
        (kept.bytes, kept.count) = (kept.bytes + line.len(), kept.count + 1);
        kept.lines.push_back(line.into());
        let most = if kept.followers > 0 { KEPT_BYTES_WHILE_FOLLOWED } else { KEPT_BYTES };
        while kept.bytes > most && kept.lines.len() > 1 {
            kept.bytes -= kept.lines.pop_front().map_or(0, |oldest| oldest.len());
        }
        self.news.notify_waiters();
    }

    /// The latest first.
    pub fn errors(&self) -> Vec<String> {
        self.kept.lock().errors.clone().into()
    }
}
