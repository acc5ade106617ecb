//! Memory images and snapshot mode: what an image holds, when it is rebuilt, and how it is stored.

mod lifecycle;
mod memory;
mod snapshot_contents;
mod snapshot_sources;
mod snapshots;
mod storage;

use crate::support::{Server, Tenant};

/// A tenant with one instance, whose entry is a script of the fixture `snapshots`.
fn snapshot_of(entry: &str) -> Tenant {
    Tenant::new("app", "snapshots")
        .with(&format!("writable = ['data']\nmode = 'snapshot'\nentry = '{entry}'\nworkers = 1"))
}

/// The manifest keys that select each request loop in the fixture's `loop.php`.
const LOOPS: [&str; 2] = ["env.LOOP = 'oxphp'", "env.LOOP = 'frankenphp'"];

fn boots(server: &Server) -> usize {
    server.log_lines("message", "booting").len()
}
