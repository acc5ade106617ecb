//! The settings of `OxPHP\Shared`.

use crate::config::parse::values::{Count, Size, Switch};
use crate::config::parse::{Scalar, settings};
use anyhow::{Result, bail};

settings! {
    /// Without a manifest, each of these is an environment variable.
    pub struct SharedState {
        /// Off: the classes of `OxPHP\Shared` are not there.
        shared_enabled: Switch = "true",
        /// How many shared objects. The keys of a map do not count.
        shared_max_entries: Count = "100000",
        /// The size of all shared objects. It is never more than half of `limits.memory`.
        shared_max_bytes: Size = "1GiB",
        /// The size of one value in a shared object.
        shared_max_value_size: Size = "1MiB",
        /// The size of what waits in one channel.
        shared_max_channel_bytes: Size = "64MiB",
        /// How deep the search for a cycle goes when a map is given a shared object.
        shared_cycle_detect_depth: Count = "16",
        /// How many references that search follows.
        shared_cycle_detect_edges: Count = "10000",
        /// What a deadlock between locks causes: `off`, `warn` for a log line, or `strict` for an exception too.
        shared_lock_diagnostics: LockDiagnostics = "warn",
        /// Whether a scrape has the `oxphp_shared_*` series.
        shared_metrics_enabled: Switch = "true",
        /// Whether the internal listener has `/__ox_shared/`.
        shared_introspection_enabled: Switch = "true",
        /// Whether that shows values.
        shared_introspection_preview_enabled: Switch = "true",
        /// How many bytes of a string it shows.
        shared_preview_string_limit: Count<0> = "256",
        /// How many items of an array.
        shared_preview_array_limit: Count<0> = "20",
        /// It has no effect, since a deadlock is found as it forms.
        shared_lock_poll_interval_ms: Count<0> = "100",
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LockDiagnostics {
    Off,
    Warn,
    Strict,
}

impl Scalar for LockDiagnostics {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        Ok(match text.trim().to_ascii_lowercase().as_str() {
            "off" => Self::Off,
            "warn" => Self::Warn,
            "strict" => Self::Strict,
            _ => bail!("write `off`, `warn` or `strict`"),
        })
    }
}
