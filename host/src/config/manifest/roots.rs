//! Works out what the process needs to reach, and holds tenants to `roots`.

use super::isolation::{Claims, Own};
use crate::config::parse::{Problems, Weight};
use crate::config::settings::allowed_paths::Reach;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::tenant::Tenant;
use std::path::{Path, PathBuf};

/// Disables the tenants that name anything outside `roots`, or outside what a `running` server can still reach.
pub fn settle(
    folder: &Path,
    roots: &[PathBuf],
    running: Option<&Reach>,
    own: &Own,
    tenants: &mut [Tenant],
    claims: &[Claims],
    problems: &mut Problems,
) -> Reach {
    let named = Reach {
        writable: roots.iter().map(|root| ResolvedPath::follow(&folder.join(root)).end).collect(),
        ..Reach::default()
    };
    let (folder, mut reach) = (ResolvedPath::follow(folder).end, Reach::default());
    named.writable.iter().for_each(|root| reach.add_exactly(root, true));
    reach.add_exactly(&folder, roots.is_empty());

    for (tenant, claims) in tenants.iter_mut().zip(claims) {
        for (mount, to_write) in &claims.mounts {
            let path = &mount.trail.end;
            let fix = if !roots.is_empty() && !named.covers(path, true) {
                "is outside `roots`: add it there"
            } else if running.is_some_and(|running| !running.covers(path, *to_write)) {
                "is outside what the server could open when it started: restart needed"
            } else {
                reach.add_exactly(mount.trail.home(), *to_write);
                // `roots` is the operator's own word on how far the process may reach.
                if roots.is_empty() {
                    reach.add(path, *to_write);
                }
                continue;
            };
            tenant.is_sound = false;
            // A server that started without a tenant's folder must still be able to reload.
            match path.exists() {
                true => problems.add(&mount.origin, format_args!("{} {fix}", path.display())),
                false => {
                    let message = format!("{} does not exist, and {fix}", path.display());
                    problems.report(Weight::CostsTenant, &mount.origin, message)
                }
            }
        }
    }

    // Editors and orchestrators replace a file rather than write to it, so it is its folder that must stay in reach.
    let secrets = claims.iter().flat_map(|claims| &claims.secrets).map(|claim| &claim.trail);
    for file in own.files.iter().map(|(trail, _)| trail).chain(secrets) {
        let folders = file.links.last().into_iter().chain([&file.end]).filter_map(|path| path.parent());
        folders.for_each(|folder| reach.add_exactly(if folder.parent().is_some() { folder } else { &file.end }, false));
    }
    claims.iter().flat_map(|claims| &claims.error_pages).for_each(|pages| reach.add_exactly(pages.trail.home(), false));
    own.includes.iter().for_each(|include| reach.add_exactly(&include.fixed.end, false));
    reach
}
