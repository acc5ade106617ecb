//! A second wall, should a guest ever break out of Wasmtime: the process gives up what it will not need.
//!
//! Each part binds only the thread that raises it and the threads that this one starts later, so there must be no other.

mod file_access;
mod seccomp;
mod temporary_state;
mod user;

pub use temporary_state::temporary_state;
pub use user::{Account, as_user, user_name};

use crate::config::{self, Reach};
use crate::network::Network;
use anyhow::{Context, Result, ensure};
use std::path::Path;

/// Which parts are in force.
pub struct Wall {
    landlock: &'static str,
    seccomp: bool,
    user: &'static str,
}

pub fn raise(reach: &Reach, state: &Path, is_state_temporary: bool, network: &Network) -> Result<Wall> {
    // These read files of the system's, once.
    let _ = (network.resolver(), config::cpus());
    let user = user_name();
    let threads = std::fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    ensure!(threads == 1, "a thread has started that would be outside the wall");
    rustix::thread::set_no_new_privs(true).context("cannot give up new privileges")?;
    let landlock = file_access::confine(reach, state, is_state_temporary).context("cannot apply Landlock")?;
    Ok(Wall { user, landlock, seccomp: seccomp::confine()? })
}

impl Wall {
    pub fn log(&self) {
        let Self { landlock, seccomp, user } = *self;
        let (event, no_new_privs) = ("confined", true);
        if landlock == "off" || !seccomp || rustix::process::geteuid().is_root() {
            tracing::warn!(event, user, no_new_privs, landlock, seccomp, "the process is confined only in part");
        } else {
            tracing::info!(event, user, no_new_privs, landlock, seccomp, "the process is confined");
        }
    }
}
