//! How an operator finds out which tenant has met which limit.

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

fn watched(tenants: &[Tenant]) -> Server {
    Server::with_variables(tenants, &[INTERNAL])
}
