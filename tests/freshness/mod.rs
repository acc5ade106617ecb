//! What an image holds, whether it is fresh, and how an instance's memory is counted.

mod contents;
mod memory;
mod sources;
mod storage;

use crate::support::{Server, Tenant};

/// A tenant with one instance, whose entry is a script of the fixture `snapshots`.
fn snapshot_of(entry: &str) -> Tenant {
    Tenant::new("app", "snapshots")
        .with(&format!("writable = ['data']\nmode = 'snapshot'\nentry = '{entry}'\nworkers = 1"))
}

/// For the fixture's `loop.php`.
const LOOPS: [&str; 2] = ["env.LOOP = 'oxphp'", "env.LOOP = 'frankenphp'"];

fn boots(server: &Server) -> usize {
    server.lines("message", "booting").len()
}
