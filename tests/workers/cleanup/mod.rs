//! What is cleaned up between two requests on one instance, in each mode. `docs/reference/workers.md` states the rule.

mod destructors;
mod input;
mod settings;
mod sockets;
mod transactions;

use crate::support::{Server, Tenant, in_parallel};

/// The two kinds of worker that outlive their requests.
fn workers() -> [Tenant; 2] {
    [Tenant::worker(), Tenant::frankenphp()]
}

/// Runs `test` on all the tenants in parallel, each with one instance and these manifest keys.
fn on_each(tenants: &[Tenant], keys: &str, test: impl Fn(&Server, &str) + Sync) {
    in_parallel(tenants.len(), |index| {
        let tenant = tenants[index].clone();
        let name = tenant.name();
        test(&tenant.with("workers = 1\nqueue_wait_timeout_ms = 60000").with(keys).serve(), name);
    });
}
