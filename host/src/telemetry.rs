//! Logs: a JSON object a line, or readable lines on a terminal.

use parking_lot::Mutex;
use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

/// How much of a tenant's text one line carries.
const MAX_TEXT_BYTES: usize = 16 << 10;

pub fn log_to_stdout(filter: EnvFilter) {
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false);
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

/// Logs like `tracing::event!`, naming the tenant, unless it is over its rate.
macro_rules! tenant_log {
    ($log:expr, $level:ident, $($event:tt)+) => {
        if tracing::enabled!(tracing::Level::$level) && $log.admit_line(tracing::Level::$level) {
            tracing::event!(tracing::Level::$level, tenant = $log.name(), $($event)+);
        }
    };
}
pub(crate) use tenant_log;

/// All lines that a tenant can cause go through this.
pub struct TenantLog {
    name: String,
    lines_a_second: u64,
    /// When the current second began, and how many lines were offered in it. Errors are counted apart, in the second,
    /// so that a flood of warnings hides no fatal error.
    windows: [Mutex<(Instant, u64)>; 2],
}

impl TenantLog {
    pub fn new(name: &str, lines_a_second: u64) -> Self {
        Self { name: name.to_owned(), lines_a_second, windows: [(); 2].map(|()| Mutex::new((Instant::now(), 0))) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn admit_line(&self, level: tracing::Level) -> bool {
        let offered = {
            let mut window = self.windows[usize::from(level == tracing::Level::ERROR)].lock();
            if window.0.elapsed() >= Duration::from_secs(1) {
                *window = (Instant::now(), 0);
            }
            window.1 += 1;
            window.1
        };
        if offered - 1 == self.lines_a_second {
            let (event, limit) = ("limit_reached", "limits.log_rate");
            tracing::warn!(tenant = self.name, event, limit, "dropping log lines for the rest of this second");
        }
        offered <= self.lines_a_second
    }

    /// Reports a refusal. `limit` is the setting to raise.
    pub fn limit_reached(&self, limit: &str, consequence: impl Display) {
        tenant_log!(self, WARN, event = "limit_reached", limit, "{consequence}");
    }
}
