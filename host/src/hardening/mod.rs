//! Defence in depth, in case a guest ever escapes from Wasmtime: the process gives up what it will not need.
//!
//! Landlock and seccomp bind only the calling thread and those that it starts later, so no other may exist yet.

mod landlock;
mod seccomp;
mod temporary_state;
mod user;

pub use temporary_state::TemporaryState;
pub use user::{BorrowedUser, UserOption, as_user, user_name};

use crate::config::{self, AllowedPaths, Config};
use crate::network::Network;
use anyhow::{Context, Result, ensure};
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Which protections are in force.
pub struct Confinement {
    landlock: &'static str,
    seccomp: bool,
    user: &'static str,
}

/// Creates the folders for profiles and core dumps, since Landlock can only allow what exists. Returns all paths that
/// the server needs.
pub fn create_output_folders(config: &Config) -> Result<AllowedPaths> {
    let mut reach = config.allowed_paths.clone();
    for (setting, folder) in config.outputs() {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.canonicalize());
        let context = || format!("cannot create {} {}: set `{setting}`", folder.display(), as_user());
        reach.writable.insert(created.with_context(context)?);
    }
    Ok(reach)
}

/// Restricts the process, for good, to the paths in `reach`, its state folder, and the system calls that it needs.
pub fn confine(reach: &AllowedPaths, state: &Path, is_state_temporary: bool, network: &Network) -> Result<Confinement> {
    // These three read system files on their first use, which Landlock would refuse later.
    let _ = network.resolver();
    config::cpus();
    let user = user_name();
    let threads = std::fs::read_dir("/proc/self/task").map_or(1, Iterator::count);
    ensure!(threads == 1, "a thread has started too early to be confined");
    rustix::thread::set_no_new_privs(true).context("cannot give up new privileges")?;
    let landlock = landlock::apply(reach, state, is_state_temporary).context("cannot apply Landlock")?;
    Ok(Confinement { user, landlock, seccomp: seccomp::apply()? })
}

impl Confinement {
    pub fn log(&self) {
        let Self { landlock, seccomp, user } = *self;
        let event = "confined";
        let no_new_privs = true;
        if landlock == "off" || !seccomp || rustix::process::geteuid().is_root() {
            tracing::warn!(event, user, no_new_privs, landlock, seccomp, "the process is confined only in part");
        } else {
            tracing::info!(event, user, no_new_privs, landlock, seccomp, "the process is confined");
        }
    }
}
