//! Logs, metrics, traces and profiles, their exporters, and usage for billing.

mod account;
mod core_dumps;
mod instances;
mod journal;
mod log;
mod metrics;
mod per_second;
pub mod profiles;
mod sanitize;
mod tenant;
pub mod traces;
pub mod usage;

pub use account::Account;
pub use core_dumps::CoreDumps;
pub use instances::{InstanceRegistry, InstanceStats};
pub use log::job_output::JobOutput;
pub use log::journal::{Follower, OPERATOR_ONLY};
pub use log::queue::start_writer;
pub use log::request::{enter_request, in_request, request_id, with_request_scope};
pub use log::site_logs::{BATCH_DELAY, QueuedLog, SiteLogs, flush_site_logs};
pub use log::subscriber::{log_to_stderr, log_to_stdout};
pub use log::tenant::TenantLog;
pub(crate) use log::tenant::tenant_log;
pub use metrics::counts::{Counter, Latency};
pub use metrics::scrape::Scrape;
pub use per_second::PerSecond;
pub use sanitize::{printable, shortened, text};
pub use tenant::TenantTelemetry;
