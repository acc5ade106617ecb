//! Checks a tenant's `log_dir`.

use super::builder::Builder;
use crate::config::parse::Severity;
use std::path::{Path, PathBuf};

impl Builder<'_> {
    /// Returns the canonical path. Its claim keeps every tenant from reading or changing the folder. Call it after the
    /// tenant's mounts have been claimed.
    pub fn log_dir(&mut self, path: &Path) -> PathBuf {
        let origin = self.table.origin_of("log_dir");
        let claim = self.claim(path, origin);
        let folder = claim.resolved.end.clone();
        if self.claims.mounts.iter().any(|(mount, _)| mount.resolved.end.starts_with(&folder)) {
            let fix = "name a folder that is only for logs";
            self.problems.add(origin, format_args!("{} holds the tenant's own files: {fix}", folder.display()));
        } else if folder.is_dir() {
            self.claims.logs.push(claim);
        } else {
            let message = format!("{} is not a folder: create it, and give it to the server's user", folder.display());
            self.problems.report(Severity::DisablesTenant, origin, message);
        }
        folder
    }
}
