//! Copies log lines into their tenants' journals and error logs, and follows a journal as it grows.

use crate::telemetry::Account;
use crate::telemetry::journal::Journal;
use std::fmt::{Debug, Write};
use std::sync::Arc;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};

/// The log target for a line that names a tenant but may mention others too, and so must stay out of its journal.
pub const OPERATOR_ONLY: &str = "kraal::operator";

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

    /// Returns the lines that were added since the last call, each with its line break.
    pub fn take(&mut self) -> String {
        let kept = self.account.journal.kept.lock();
        let unseen = usize::try_from(kept.count - std::mem::replace(&mut self.seen, kept.count)).unwrap_or(usize::MAX);
        let missed = unseen.saturating_sub(kept.lines.len());
        let mut text = String::new();
        if missed > 0 {
            let _ = writeln!(text, "({missed} lines came too fast, and are left out)");
        }
        for line in kept.lines.iter().skip(kept.lines.len().saturating_sub(unseen)) {
            text.push_str(line);
            text.push('\n');
        }
        text
    }

    pub async fn wait_for_lines(&self) {
        let Journal { kept, added } = &self.account.journal;
        let added = added.notified();
        if kept.lock().count == self.seen {
            added.await;
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.account.journal.kept.lock().followers -= 1;
    }
}

/// A `tracing` layer that copies each line with a `tenant` field into that tenant's journal.
pub struct JournalLayer;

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

impl<S: Subscriber> Layer<S> for JournalLayer {
    fn on_event(&self, event: &Event, _: Context<S>) {
        if event.metadata().target() == OPERATOR_ONLY {
            return;
        }
        let level = *event.metadata().level();
        let mut line = Line::default();
        event.record(&mut line);
        if let Line { account: Some(account), is_of_removed_site: false, message, fields } = line {
            let time = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Millis, true);
            let line = crate::telemetry::printable(&format!("{time} {level:5} {message}{fields}"));
            if let Some(logs) = account.site_logs.read().as_ref().filter(|_| is_for_error_log(event.metadata())) {
                logs.errors.add(&line);
            }
            account.journal.add(level, line);
        }
    }
}

/// An error log has problems, and what PHP itself has logged. Routine events, such as a new image, are left out.
fn is_for_error_log(line: &Metadata) -> bool {
    let is_routine = line.target() == "access_log" || line.fields().field("event").is_some();
    *line.level() <= Level::WARN || *line.level() == Level::INFO && !is_routine
}
