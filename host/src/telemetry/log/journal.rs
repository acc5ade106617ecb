//! A tenant's latest log lines, for `kraal logs`, its `log_file` and the status page.

use crate::telemetry::Account;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fmt::{Debug, Write};
use std::sync::Arc;
use tokio::sync::Notify;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// The latest line is kept even if it is longer.
const KEPT_BYTES: usize = 32 << 10;

/// Those who follow the lines have this much more, in which to fall behind.
const KEPT_BYTES_WHILE_FOLLOWED: usize = 256 << 10;

/// The target of a line that names a tenant, but may be about others too and so is not for its journal.
pub const OPERATOR_ONLY: &str = "kraal::operator";

const KEPT_ERRORS: usize = 3;
const MAX_ERROR_BYTES: usize = 500;

#[derive(Default)]
pub struct Journal {
    kept: Mutex<Kept>,
    news: Notify,
}

#[derive(Default)]
struct Kept {
    lines: VecDeque<Box<str>>,
    bytes: usize,
    /// How many lines there have been.
    count: u64,
    followers: usize,
    /// Apart, so that chatter does not hide them.
    errors: VecDeque<String>,
}

impl Journal {
    fn add(&self, level: Level, line: String) {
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

/// Reads a tenant's lines in order.
pub struct Follower {
    account: Arc<Account>,
    seen: u64,
}

impl Follower {
    pub fn new(account: Arc<Account>, wants_past: bool) -> Self {
        let seen = {
            let kept = &mut *account.journal.kept.lock();
            kept.followers += 1;
            kept.count - if wants_past { kept.lines.len() as u64 } else { 0 }
        };
        Self { account, seen }
    }

    /// Those that have come since the last call, each with its line break.
    pub fn take(&mut self) -> String {
        let kept = self.account.journal.kept.lock();
        let unseen = usize::try_from(kept.count - std::mem::replace(&mut self.seen, kept.count)).unwrap_or(usize::MAX);
        let missed = unseen.saturating_sub(kept.lines.len());
        let gap =
            if missed > 0 { format!("({missed} lines came too fast, and are left out)\n") } else { String::new() };
        kept.lines.iter().skip(kept.lines.len().saturating_sub(unseen)).fold(gap, |text, line| text + line + "\n")
    }

    pub async fn await_news(&self) {
        let Journal { kept, news } = &self.account.journal;
        let news = news.notified();
        if kept.lock().count == self.seen {
            news.await;
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.account.journal.kept.lock().followers -= 1;
    }
}

/// Copies each line that names a tenant into that one's journal.
pub struct ToJournals;

#[derive(Default)]
struct Line {
    account: Option<Arc<Account>>,
    is_of_removed_site: bool,
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "tenant" => self.account = Account::find(value),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            "site_removed" => {
                self.is_of_removed_site = true;
                Ok(())
            }
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}

impl<S: Subscriber> Layer<S> for ToJournals {
    fn on_event(&self, event: &Event, _: Context<S>) {
        if event.metadata().target() == OPERATOR_ONLY {
            return;
        }
        let (mut line, level) = (Line::default(), *event.metadata().level());
        event.record(&mut line);
        if let Line { account: Some(account), is_of_removed_site: false, message, fields } = line {
            let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
            account.journal.add(level, crate::telemetry::printable(&format!("{time} {level:5} {message}{fields}")));
        }
    }
}
