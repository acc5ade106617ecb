//! Works out which host paths the process needs, and keeps tenants within `roots`.

use super::isolation::{Claims, ServerPaths};
use crate::config::parse::{Problems, Severity};
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::tenant::Tenant;
use std::path::{Path, PathBuf};

/// Returns the paths to allow. Disables the tenants that name anything outside `roots` or, on a reload, outside what
/// the `running` server may still open.
pub fn allowed_paths_for(
    folder: &Path,
    roots: &[PathBuf],
    running: Option<&AllowedPaths>,
    server: &ServerPaths,
    tenants: &mut [Tenant],
    claims: &[Claims],
    problems: &mut Problems,
) -> AllowedPaths {
    let named = AllowedPaths {
        writable: roots.iter().map(|root| ResolvedPath::follow(&folder.join(root)).end).collect(),
        ..AllowedPaths::default()
    };
    let folder = ResolvedPath::follow(folder).end;
    let mut allowed = AllowedPaths::default();
    for root in &named.writable {
        allowed.add_exactly(root, true);
    }
    allowed.add_exactly(&folder, roots.is_empty());

    for (tenant, claims) in tenants.iter_mut().zip(claims) {
        for (mount, to_write) in &claims.mounts {
            let path = &mount.resolved.end;
            let fix = if !roots.is_empty() && !named.covers(path, true) {
                "is outside `roots`: add it there"
            } else if running.is_some_and(|running| !running.covers(path, *to_write)) {
                "is outside what the server could open when it started: restart needed"
            } else {
                allowed.add_exactly(mount.resolved.deploy_folder(), *to_write);
                // With `roots` the operator has set the bounds, so no parent folder is added.
                if roots.is_empty() {
                    allowed.add(path, *to_write);
                }
                continue;
            };
            tenant.is_valid = false;
            // A server that started without a tenant's folder must still be able to reload.
            if path.exists() {
                problems.add(&mount.origin, format_args!("{} {fix}", path.display()));
            } else {
                let message = format!("{} does not exist, and {fix}", path.display());
                problems.report(Severity::DisablesTenant, &mount.origin, message);
            }
        }
    }

    // Editors and orchestrators replace a file rather than write to it, so its whole folder must stay readable.
    let secrets = claims.iter().flat_map(|claims| &claims.secrets).map(|claim| &claim.resolved);
    for file in server.files.iter().map(|(resolved, _)| resolved).chain(secrets) {
        let folders = file.links.last().into_iter().chain([&file.end]).filter_map(|path| path.parent());
        for folder in folders {
            allowed.add_exactly(if folder.parent().is_some() { folder } else { &file.end }, false);
        }
    }
    for pages in claims.iter().flat_map(|claims| &claims.error_pages) {
        allowed.add_exactly(pages.resolved.deploy_folder(), false);
    }
    for include in server.includes {
        allowed.add_exactly(&include.fixed.end, false);
    }
    allowed
}
