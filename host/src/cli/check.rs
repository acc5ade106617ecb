//! `kraal config`. Its check is the server's own start, as the server's user, up to where anything would be changed.

use super::wall::Account;
use crate::config::{self, Config, Manifest, Mount, Problems, Weight};
use crate::http;
use anyhow::Result;
use rustix::fs::{Access, access};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use walkdir::WalkDir;

/// How many files of one mount are named. The rest are counted.
const MAX_NAMED: usize = 5;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").args(["check", "schema"]).required(true))]
pub struct Arguments {
    /// Report every problem, and start nothing
    #[arg(long)]
    check: bool,
    /// Print the manifest's JSON Schema, for editors
    #[arg(long, conflicts_with = "manifest")]
    schema: bool,
    /// With none, the environment's variables are checked
    manifest: Option<PathBuf>,
    #[command(flatten)]
    account: Account,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.schema {
        println!("{:#}", config::schema());
        return Ok(ExitCode::SUCCESS);
    }
    crate::telemetry::log_to_stderr();
    let was_root = rustix::process::geteuid().is_root();
    let read = match &arguments.manifest.clone().or_else(config::mounted_manifest) {
        Some(path) => {
            arguments.account.assume(None)?;
            Manifest::read(path).and_then(|manifest| manifest.draft(None))
        }
        None => {
            // With no manifest, a server reads its key before it gives up root.
            let read = config::from_variables(&std::env::temp_dir());
            arguments.account.assume(None)?;
            read
        }
    };
    let problems = read.map_or_else(|problems| problems, |config| check_files(config, was_root));
    println!("config: {}", if problems.has_faults() { "INVALID" } else { "OK" });
    for (weight, line) in problems.lines() {
        println!(
            "  {}{}",
            if weight == Weight::Notice { "! " } else { "" },
            line.replace(char::is_control, "\u{fffd}")
        );
    }
    Ok(if problems.has_faults() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn check_files(config: Config, was_root: bool) -> Problems {
    let Config { tenants, state, mut problems, .. } = config;
    let (user, mut seen) = (super::wall::user_name(), HashSet::new());
    // A server that starts as root makes its state folder for its user.
    if !(was_root && !state.exists() || is_or_can_be_made_writable(&state)) {
        problems.add_unplaced(format_args!("{user} cannot write to {}: set `state_dir`", state.display()));
    }
    for tenant in tenants.iter().filter(|tenant| tenant.is_served()) {
        let mut report = |fault: String| problems.add(&tenant.declared.0, format_args!("`{}`: {fault}", tenant.name));
        if let Err(fault) = http::check_site(tenant) {
            report(format!("{fault:#}"));
            continue;
        }
        for mount in tenant.files.mounts.iter().filter(|mount| seen.insert((&mount.host, &mount.writable))) {
            let mut faults = faults_in(mount, &tenant.files.hidden);
            for (verb, path) in faults.by_ref().take(MAX_NAMED) {
                report(format!("{user} cannot {verb} {}: change its owner or its mode", path.display()));
            }
            if let more @ 1.. = faults.count() {
                report(format!("{user} cannot use {more} more in {}", mount.host.display()));
            }
        }
    }
    problems
}

fn is_or_can_be_made_writable(path: &Path) -> bool {
    path.ancestors().find(|above| above.exists()).is_some_and(|nearest| access(nearest, Access::WRITE_OK).is_ok())
}

/// What this user cannot do, and to which path.
fn faults_in(mount: &Mount, hidden: &[PathBuf]) -> impl Iterator<Item = (&'static str, PathBuf)> {
    let writable: Vec<_> = mount.outermost_writable().map(|folder| mount.host.join(folder)).collect();
    let unwritable = writable.into_iter().filter(|folder| !is_or_can_be_made_writable(folder));
    let entries = WalkDir::new(&mount.host).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| hidden.iter().all(|path| path != entry.path())).flatten();
    let unreadable = entries.filter(|entry| {
        let needed = if entry.file_type().is_dir() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
        !entry.path_is_symlink() && access(entry.path(), needed).is_err()
    });
    unwritable.map(|folder| ("write to", folder)).chain(unreadable.map(|entry| ("read", entry.into_path())))
}
