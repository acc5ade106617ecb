//! Sets up logging: a JSON object for each line, or readable lines on a terminal.

use super::{journal, queue};
use crate::telemetry::printable;
use std::io::{self, IsTerminal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub fn log_to_stdout(filter: EnvFilter) {
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| queue::Queue);
    if io::stdout().is_terminal() {
        logger.fmt_fields(readable_fields()).finish().with(journal::JournalLayer).init();
    } else {
        logger.json().finish().with(journal::JournalLayer).init();
    }
}

/// For `kraal run`, whose standard output is the script's. It has only warnings and errors, and `RUST_LOG` can filter
/// those out too.
pub fn log_to_stderr() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::WARN.into()).from_env_lossy();
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_env_filter(filter).with_ansi(false);
    logger.with_target(false).without_time().fmt_fields(readable_fields()).finish().with(LevelFilter::WARN).init();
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
