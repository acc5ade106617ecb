//! The checked settings, as the rest of the host reads them. They are the same whether a manifest or environment
//! variables gave them.

pub mod allowed_paths;
pub mod api_token;
pub mod certificate;
pub mod host_pattern;
pub mod resolved_path;
pub mod server;
pub mod site;
pub mod tenant;

use super::parse::Problems;
use allowed_paths::AllowedPaths;
use api_token::ApiToken;
use certificate::Certificate;
use server::Server;
use server::profiler::Profiler;
use server::traces::Traces;
use std::path::{Path, PathBuf};
use tenant::Tenant;

pub struct Config {
    pub server: Server,
    pub traces: Traces,
    /// `None` if the profiler is off.
    pub profiler: Option<Profiler>,
    /// The certificate for tenants that have none of their own.
    pub certificate: Option<Certificate>,
    pub has_manifest: bool,
    /// `None` if the API is closed.
    pub api_token: Option<ApiToken>,
    /// The folder in which the API stores declarations.
    pub tenants_dir: Option<PathBuf>,
    /// `None` if the records are in the state folder.
    pub records_dir: Option<PathBuf>,
    /// The state folder, which holds the tenants' images and temporary files.
    pub state: PathBuf,
    /// The limit on the memory of all tenants together.
    pub memory: Option<u64>,
    /// The limit on the size of all stored images together.
    pub image_budget: u64,
    /// The `roots` setting, as it was written.
    pub roots: Vec<PathBuf>,
    pub allowed_paths: AllowedPaths,
    pub tenants: Vec<Tenant>,
    /// The problems that were found and are not fatal.
    pub problems: Problems,
    /// False if an included file could not be parsed in full, so that tenants may be missing.
    pub is_complete: bool,
}

impl Config {
    /// The folder that holds `usage/` and `sites.json`.
    pub fn records(&self) -> &Path {
        self.records_dir.as_ref().unwrap_or(&self.state)
    }

    /// The folders that the server writes to for the operator, each with its setting.
    pub fn outputs(&self) -> Vec<(&'static str, &PathBuf)> {
        let declarations = self.tenants_dir.iter().map(|folder| ("tenants_dir", folder));
        let records = self.records_dir.iter().map(|folder| ("records_dir", folder));
        outputs(&self.server, self.profiler.as_ref()).into_iter().chain(declarations).chain(records).collect()
    }
}

pub(super) fn outputs<'a>(server: &'a Server, profiler: Option<&'a Profiler>) -> Vec<(&'static str, &'a PathBuf)> {
    let profiles = profiler.and_then(|profiler| profiler.profiler_output_dir.as_ref());
    let all = [("core_dump_dir", server.core_dump_dir.as_ref()), ("profiler_output_dir", profiles)];
    all.into_iter().filter_map(|(setting, folder)| Some((setting, folder?))).collect()
}
