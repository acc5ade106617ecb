//! Logs: a JSON object a line, or readable lines on a terminal.

mod queue;
mod tenant_log;

pub use queue::start_writer;
pub use tenant_log::TenantLog;
pub(crate) use tenant_log::tenant_log;

use std::io::{self, IsTerminal};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

/// How much of a tenant's text one line carries.
const MAX_TEXT_BYTES: usize = 16 << 10;

pub fn log_to_stdout(filter: EnvFilter) {
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| queue::Queue);
    if io::stdout().is_terminal() {
        logger.fmt_fields(readable_fields()).init();
    } else {
        logger.json().init();
    }
}

/// For `kraal run`, whose standard output is the script's.
pub fn log_to_stderr() {
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::WARN);
    logger.with_ansi(false).with_target(false).without_time().fmt_fields(readable_fields()).init();
}

/// Escapes control characters, so that a tenant's text can neither steer the terminal nor pose as another line.
fn readable_fields() -> impl for<'a> tracing_subscriber::fmt::FormatFields<'a> {
    let write_field = debug_fn(|writer, field, value| {
        if field.name() != "message" {
            write!(writer, "{field}=")?;
        }
        format!("{value:?}").chars().try_for_each(|character| match character.is_control() {
            true => write!(writer, "{}", character.escape_default()),
            false => writer.write_char(character),
        })
    });
    write_field.delimited(" ")
}

/// A tenant's bytes as text of a bounded length.
pub fn text(bytes: &[u8]) -> String {
    match bytes.split_at_checked(MAX_TEXT_BYTES) {
        Some((kept, [_, ..])) => format!("{}…(truncated)", String::from_utf8_lossy(kept)),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}
