//! What a request leaves on an instance, in each way of running. `docs/workers.md` has the rule.

mod destructors;
mod input;
mod settings;
mod sockets;
mod transactions;

use crate::support::{Server, Tenant, at_once};

/// The two kinds of worker that outlive their requests.
fn workers() -> [Tenant; 2] {
    [Tenant::worker(), Tenant::frankenphp()]
}

/// Runs a test on each tenant at once, with one instance and these keys.
fn on_each(tenants: &[Tenant], keys: &str, test: impl Fn(&Server, &str) + Sync) {
    at_once(tenants.len(), |index| {
        let tenant = tenants[index].clone();
        let name = tenant.name();
        test(&tenant.with("workers = 1\nqueue_wait_timeout_ms = 60000").with(keys).serve(), name);
    });
}

/// It changes when the worker is replaced.
fn instance(server: &Server) -> String {
    server.get("/workers/instance.php").text()
}
