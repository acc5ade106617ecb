//! `kraal config`. Its check loads the configuration as the server would, and as the server's user, but changes
//! nothing.

use super::format::Format;
use crate::config::{self, Config, Manifest, Mount, Problems, Severity, Tenant};
use crate::filesystem::Namespace;
use crate::hardening::{self, UserOption};
use crate::http;
use anyhow::Result;
use rustix::fs::{Access, access};
use serde_json::json;
use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use walkdir::WalkDir;

/// How many unusable files of one mount are listed by name. The rest are only counted.
const MAX_NAMED: usize = 5;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("action").args(["check", "schema", "openapi"]).required(true))]
pub struct Arguments {
    /// Report every problem, and start nothing
    #[arg(long)]
    check: bool,
    /// Print the manifest's JSON Schema, for editors
    #[arg(long, conflicts_with = "manifest")]
    schema: bool,
    /// Print the API's OpenAPI description
    #[arg(long, conflicts_with = "manifest")]
    openapi: bool,
    /// With none, the environment's variables are checked
    manifest: Option<PathBuf>,
    #[command(flatten)]
    user: UserOption,
    #[command(flatten)]
    format: Format,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.schema || arguments.openapi {
        println!("{:#}", if arguments.schema { config::schema() } else { crate::admin::api::description() });
        return Ok(ExitCode::SUCCESS);
    }
    crate::telemetry::log_to_stderr();
    let was_root = rustix::process::geteuid().is_root();
    let loaded = match &arguments.manifest.clone().or_else(config::mounted_manifest) {
        Some(path) => {
            arguments.user.switch(None)?;
            Manifest::read(path).and_then(|manifest| manifest.config_with_problems(None))
        }
        None => {
            // With no manifest, the server reads its TLS key before it drops root, so the check does the same.
            let loaded = config::from_variables(&std::env::temp_dir());
            arguments.user.switch(None)?;
            loaded
        }
    };
    let problems = loaded.map_or_else(|problems| problems, |config| check_files(config, was_root));
    let [errors, warnings] = [true, false].map(|are_errors| problems.listed(are_errors, |_| None));
    let report = json!({ "valid": errors.is_empty(), "problems": errors, "warnings": warnings });
    arguments.format.print(Ok(report), |_| describe(&problems))?;
    Ok(if problems.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn describe(problems: &Problems) -> String {
    let mut text = format!("config: {}", if problems.has_errors() { "INVALID" } else { "OK" });
    for (severity, line) in problems.lines() {
        let mark = if severity == Severity::Notice { "! " } else { "" };
        text += &format!("\n  {mark}{}", line.replace(char::is_control, "\u{fffd}"));
    }
    text
}

fn check_files(config: Config, was_root: bool) -> Problems {
    let Config { tenants, state, tenants_dir, records_dir, has_manifest, mut problems, .. } = config;
    let user = hardening::user_name();
    let mut checked_mounts = HashSet::new();
    // A server that starts as root creates a missing state folder, and gives it to its user.
    let will_be_given = |folder: &Path| was_root && !state.exists() && folder.starts_with(&state);
    let folders =
        [("state_dir", Some(&state)), ("tenants_dir", tenants_dir.as_ref()), ("records_dir", records_dir.as_ref())];
    for (key, folder) in folders.into_iter().filter_map(|(key, folder)| Some((key, folder?))) {
        if !will_be_given(folder) && !is_or_can_be_made_writable(folder) {
            problems.add_without_origin(format_args!("{user} cannot write to {}: set `{key}`", folder.display()));
        }
    }
    for tenant in tenants.iter().filter(|tenant| tenant.is_served()) {
        let mut report = |cause: Cause, problem: String| {
            let message = format!("`{}`: {problem}", tenant.name);
            match cause {
                Cause::Tenant if has_manifest => problems.report(Severity::Notice, &tenant.declared.0, message),
                _ => problems.add(&tenant.declared.0, message),
            }
        };
        if let Some(logs) = tenant.log_folder().filter(|logs| !is_or_can_be_made_writable(logs)) {
            report(Cause::Operator, format!("{user} cannot write to {}: change its owner or its mode", logs.display()));
        }
        if let Err(error) = http::check_site(tenant) {
            report(cause_of_site_error(tenant), format!("{error:#}"));
            continue;
        }
        for mount in tenant.files.mounts.iter().filter(|mount| checked_mounts.insert((&mount.host, &mount.writable))) {
            let mut counts = [(Cause::Operator, 0), (Cause::Tenant, 0)];
            for (cause, verb, path) in inaccessible_paths(mount, &tenant.files.hidden) {
                let (_, count) = &mut counts[cause as usize];
                *count += 1;
                if *count <= MAX_NAMED {
                    report(cause, format!("{user} cannot {verb} {}: change its owner or its mode", path.display()));
                }
            }
            for (cause, count) in counts.into_iter().filter(|(_, count)| *count > MAX_NAMED) {
                report(cause, format!("{user} cannot use {} more in {}", count - MAX_NAMED, mount.host.display()));
            }
        }
    }
    problems
}

/// Who can have caused a problem. One that a tenant can cause in its own files is only a warning, since otherwise any
/// tenant could make the check fail for the whole server.
#[derive(Clone, Copy)]
enum Cause {
    Operator,
    Tenant,
}

/// A tenant that can write to its document root or its entry can also remove them, or break the rules that are kept
/// there.
fn cause_of_site_error(tenant: &Tenant) -> Cause {
    let Ok(files) = Namespace::for_reading(&tenant.files) else { return Cause::Operator };
    let mounts = &tenant.files.mounts;
    let writable = mounts.iter().flat_map(|mount| mount.outermost_writable().map(|folder| mount.guest.join(folder)));
    let writable: Vec<_> = writable.collect();
    let is_writable = |path: &Path| {
        let mut resolved = path.ancestors().filter_map(|above| files.resolve(above, true).ok());
        resolved.any(|above| writable.iter().any(|folder| above.starts_with(folder)))
    };
    let site = &tenant.site;
    if site.entry.iter().chain([&site.document_root]).any(|path| is_writable(path)) {
        Cause::Tenant
    } else {
        Cause::Operator
    }
}

fn is_or_can_be_made_writable(path: &Path) -> bool {
    path.ancestors().find(|above| above.exists()).is_some_and(|nearest| access(nearest, Access::WRITE_OK).is_ok())
}

/// A tenant can clear the owner's write bit, as Drupal does, but it cannot give a folder to another user.
fn cause_of_unwritable(folder: &Path) -> Cause {
    let owner_may_write = |mode: u32| mode & 0o200 != 0;
    if folder.metadata().is_ok_and(|folder| !owner_may_write(folder.mode())) { Cause::Tenant } else { Cause::Operator }
}

/// Yields each path of the mount that this user cannot use, with the verb for what fails.
fn inaccessible_paths(mount: &Mount, hidden: &[PathBuf]) -> impl Iterator<Item = (Cause, &'static str, PathBuf)> {
    let writable = mount.outermost_writable().filter(|folder| mount.enclosing_writable(folder).is_none());
    let writable: Vec<_> = writable.map(|folder| mount.host.join(folder)).collect();
    let real_paths: Vec<_> = writable.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let unwritable = writable.into_iter().filter(|folder| !is_or_can_be_made_writable(folder));
    let entries = WalkDir::new(&mount.host).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| hidden.iter().all(|path| path != entry.path())).flatten();
    let unreadable = entries.filter(|entry| {
        let needed = if entry.file_type().is_dir() { Access::READ_OK | Access::EXEC_OK } else { Access::READ_OK };
        !entry.path_is_symlink() && access(entry.path(), needed).is_err()
    });
    let unreadable = unreadable.map(move |entry| {
        let is_in_writable = real_paths.iter().any(|folder| entry.path().starts_with(folder));
        (if is_in_writable { Cause::Tenant } else { Cause::Operator }, "read", entry.into_path())
    });
    unwritable.map(|folder| (cause_of_unwritable(&folder), "write to", folder)).chain(unreadable)
}
