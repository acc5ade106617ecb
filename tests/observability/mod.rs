//! Observability: logs, metrics, traces, profiles, the status page and debugging aids.

mod collector;
mod debugging;
mod logs;
mod metrics;
mod monitoring;
mod profiler;
mod shared_state;
mod stalled_pool;
mod status;
mod traces;

use crate::support::{Server, Tenant};

const INTERNAL: (&str, &str) = ("INTERNAL_ADDR", "0");

fn with_internal_listener(tenants: &[Tenant]) -> Server {
    Server::with_variables(tenants, &[INTERNAL])
}
