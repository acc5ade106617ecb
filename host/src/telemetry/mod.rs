//! Metrics, and logs: a JSON object a line, or readable lines on a terminal.

mod account;
mod core_dumps;
mod log;
mod metrics;
mod per_second;
pub mod profiles;
pub mod traces;

pub use account::Account;
pub use core_dumps::CoreDumps;
pub use log::journal::{Follower, OPERATOR_ONLY};
pub use log::queue::start_writer;
pub use log::request::{enter_request, in_request, request_id, with_requests};
pub use log::tenant::TenantLog;
pub(crate) use log::tenant::tenant_log;
pub use metrics::counts::{Counter, Timing};
pub use metrics::scrape::Scrape;
pub use per_second::PerSecond;

use log::{journal, queue};
use std::io::{self, IsTerminal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// How much of a tenant's text one line carries.
const MAX_TEXT_BYTES: usize = 16 << 10;

const CUT_MARK: &str = "…(truncated)";

pub fn log_to_stdout(filter: EnvFilter) {
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| queue::Queue);
    if io::stdout().is_terminal() {
        logger.fmt_fields(readable_fields()).finish().with(journal::ToJournals).init();
    } else {
        logger.json().finish().with(journal::ToJournals).init();
    }
}

/// For `kraal run`, whose standard output is the script's.
pub fn log_to_stderr() {
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::WARN);
    logger.with_ansi(false).with_target(false).without_time().fmt_fields(readable_fields()).init();
}

/// Escapes control characters, so that a tenant's text can neither steer a terminal nor pose as another line.
pub fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut printable, character| {
        if character.is_control() {
            printable.extend(character.escape_default())
        } else {
            printable.push(character)
        }
        printable
    })
}

fn readable_fields() -> impl for<'a> tracing_subscriber::fmt::FormatFields<'a> {
    let write_field = debug_fn(|writer, field, value| {
        if field.name() != "message" {
            write!(writer, "{field}=")?;
        }
        writer.write_str(&printable(&format!("{value:?}")))
    });
    write_field.delimited(" ")
}

/// A tenant's bytes as text of a bounded length.
pub fn text(bytes: &[u8]) -> String {
    match bytes.split_at_checked(MAX_TEXT_BYTES) {
        Some((kept, [_, ..])) => format!("{}{CUT_MARK}", String::from_utf8_lossy(kept)),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// With the mark, it has at most so many bytes.
pub fn shortened(text: &str, most: usize) -> String {
    if text.len() <= most {
        text.to_owned()
    } else {
        [&text[..text.floor_char_boundary(most.saturating_sub(CUT_MARK.len()))], CUT_MARK].concat()
    }
}
