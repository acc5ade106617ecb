//! What is needed to build one tenant. `declaration`, `web_server` and `ini` each read their part of its keys.

use super::claims::{Claim, Claims};
use super::secret::Variable;
use crate::config::parse::{Node, Origin, Problems, Severity};
use crate::config::settings::certificate::Certificate;
use crate::config::settings::resolved_path::ResolvedPath;
use crate::config::settings::server::Server;
use crate::config::settings::site::error_pages::ErrorPages;
use anyhow::Result;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Builds one tenant from its table, and records in `claims` the host paths that it names.
pub struct Builder<'a> {
    pub table: &'a Node,
    /// The manifest's folder.
    pub folder: &'a Path,
    pub server: &'a Server,
    pub state: &'a Path,
    pub loaded: &'a mut LoadCache,
    pub claims: &'a mut Claims,
    pub problems: &'a mut Problems,
}

/// Results that thousands of tenants may share, so that each is computed and stored once. Errors are kept as text.
#[derive(Default)]
pub struct LoadCache {
    pub certificates: HashMap<(PathBuf, PathBuf), Result<Certificate, String>>,
    pub error_pages: HashMap<PathBuf, Result<ErrorPages, String>>,
    /// The suggestion for each unknown name in `ini`.
    pub nearest_directives: HashMap<String, &'static str>,
}

impl Builder<'_> {
    pub fn claim(&self, path: &Path, origin: &Origin) -> Claim {
        Claim { resolved: ResolvedPath::follow(&self.folder.join(path)), origin: origin.clone() }
    }

    /// The variable's value. A file that holds it is recorded as a secret, to be hidden from tenants.
    pub fn value(&mut self, variable: &Variable, origin: &Origin) -> Option<OsString> {
        if let Variable::File(path) = variable {
            self.claims.secrets.push(self.claim(path, origin));
        }
        variable.value(self.folder).map_err(|error| self.problems.report(Severity::DisablesTenant, origin, error)).ok()
    }
}
