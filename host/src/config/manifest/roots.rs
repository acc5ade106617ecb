//! Works out which host paths the process needs, and keeps tenants within `roots`.

use super::claims::{Claims, Party, ServerPaths};
use crate::config::parse::{Problems, Severity};
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::tenant::Tenant;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The `roots` setting, resolved. It is empty if that is not set.
pub struct Roots(AllowedPaths);

impl Roots {
    pub fn new(folder: &Path, roots: &[PathBuf]) -> Self {
        let writable = roots.iter().map(|root| ResolvedPath::follow(&folder.join(root)).end).collect();
        Self(AllowedPaths { writable, ..AllowedPaths::default() })
    }

    fn are_set(&self) -> bool {
        !self.0.writable.is_empty()
    }

    /// Returns the paths to allow, and disables the tenants that [`Self::admit`] refuses.
    pub fn allowed_paths(
        &self,
        folder: &Path,
        running: Option<&AllowedPaths>,
        server: &ServerPaths,
        tenants: &mut [Tenant],
        parties: &[Arc<Party>],
        problems: &mut Problems,
    ) -> AllowedPaths {
        let mut allowed = AllowedPaths::default();
        for root in &self.0.writable {
            allowed.add_exactly(root, true);
        }
        allowed.add_exactly(&ResolvedPath::follow(folder).end, !self.are_set());
        for (tenant, party) in tenants.iter_mut().zip(parties) {
            tenant.is_valid &= self.admit(&party.claims, running, &mut allowed, problems);
        }

        // Editors and orchestrators replace a file rather than write to it, so its whole folder must stay readable.
        let secrets = parties.iter().flat_map(|party| &party.claims.secrets).map(|claim| &claim.resolved);
        for file in server.files.iter().map(|(resolved, _)| resolved).chain(secrets) {
            let folders = file.links.last().into_iter().chain([&file.end]).filter_map(|path| path.parent());
            for folder in folders {
                allowed.add_exactly(if folder.parent().is_some() { folder } else { &file.end }, false);
            }
        }
        for pages in parties.iter().flat_map(|party| &party.claims.error_pages) {
            allowed.add_exactly(pages.resolved.deploy_folder(), false);
        }
        for include in &server.includes {
            allowed.add_exactly(&include.fixed.end, false);
        }
        allowed
    }

    /// Adds a tenant's mounts and logs to `allowed`. Returns false if one is outside `roots`, or outside what the `running`
    /// server may still open.
    pub fn admit(
        &self,
        claims: &Claims,
        running: Option<&AllowedPaths>,
        allowed: &mut AllowedPaths,
        problems: &mut Problems,
    ) -> bool {
        let mut is_valid = true;
        let mounts = claims.mounts.iter().map(|(mount, writable)| (mount, !writable.is_empty(), true));
        for (mount, to_write, is_deployed) in mounts.chain(claims.logs.iter().map(|logs| (logs, true, false))) {
            let path = &mount.resolved.end;
            let fix = if self.are_set() && !self.0.covers(path, true) {
                "is outside `roots`: add it there"
            } else if running.is_some_and(|running| !running.covers(path, to_write)) {
                "is outside what the server could open when it started: use `kraal serve --replace`"
            } else if !is_deployed {
                allowed.add_exactly(path, to_write);
                continue;
            } else {
                allowed.add_exactly(mount.resolved.deploy_folder(), to_write);
                // With `roots` the operator has set the bounds, so no parent folder is added.
                if !self.are_set() {
                    allowed.add(path, to_write);
                }
                continue;
            };
            is_valid = false;
            // A server that started without a tenant's folder must still be able to reload.
            if path.exists() {
                problems.add(&mount.origin, format_args!("{} {fix}", path.display()));
            } else {
                let message = format!("{} does not exist, and {fix}", path.display());
                problems.report(Severity::DisablesTenant, &mount.origin, message);
            }
        }
        is_valid
    }
}
