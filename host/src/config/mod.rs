//! What the operator asked for, checked. It comes from a manifest or from environment variables.

mod certificate;
mod cgroup;
mod container;
pub mod deny;
mod error_pages;
mod form;
mod former_variables;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod host_pattern;
mod jobs;
mod limit;
mod manifest;
mod networks;
mod node;
mod outbound;
mod problems;
mod profiler;
mod reach;
mod relay;
mod reporting;
mod rewriting;
mod server;
mod shared_state;
mod single;
mod site_registry;
mod tenant;
mod text_file;
mod traces;
mod values;
mod variables;
mod web;

pub use certificate::{Certificate, Tls, cryptography};
pub use container::mounted_manifest;
pub use error_pages::ErrorPages;
pub use host_pattern::HostPattern;
pub use jobs::{Job, Timing};
pub use limit::Limit;
pub use manifest::{Manifest, schema};
pub use networks::{ForwardingHeaders, Proxies};
pub use outbound::{Destination, Outbound, OutboundRule};
pub use problems::{Problems, Weight};
pub use profiler::{Envelope, Format as ProfileFormat, Profiler};
pub use reach::Reach;
pub use relay::Relay;
pub use rewriting::{Redirect, Rewrite};
pub use server::{AccessLog, Server, TlsVersion};
pub use shared_state::{LockDiagnostics, SharedState};
pub use single::{for_command_line, for_folder, from_variables, internal_address};
pub use site_registry::assign_state;
pub use tenant::{BasicAuth, Files, Limits, Mount, Password, Pool, Site, Tenant, is_php};
pub use traces::{Protocol as OtlpProtocol, Traces};
pub use values::{Hooks, Mode, cpus};
pub use variables::is_set;
pub use web::{Coding, DenyFallback, Framing, Web};

use std::path::PathBuf;

/// In the state folder.
pub const IMAGES_FOLDER: &str = "images";

pub struct Config {
    pub server: Server,
    pub traces: Traces,
    /// None if it is off.
    pub profiler: Option<Profiler>,
    /// For the tenants that have none of their own.
    pub certificate: Option<Certificate>,
    pub has_manifest: bool,
    /// The folder for what the server keeps.
    pub state: PathBuf,
    /// The memory of all tenants together.
    pub memory: Option<u64>,
    /// The size of all stored images together.
    pub image_budget: u64,
    /// As the operator has written them.
    pub roots: Vec<PathBuf>,
    pub reach: Reach,
    pub tenants: Vec<Tenant>,
    /// Those that do not stop the start.
    pub problems: Problems,
    /// False if an included file could not be made out in full, so that tenants may be missing.
    pub is_complete: bool,
}

impl Config {
    /// The folders that the server writes to for the operator, each with its setting.
    pub fn outputs(&self) -> Vec<(&'static str, &PathBuf)> {
        outputs(&self.server, self.profiler.as_ref())
    }
}

fn outputs<'a>(server: &'a Server, profiler: Option<&'a Profiler>) -> Vec<(&'static str, &'a PathBuf)> {
    let profiles = profiler.and_then(|profiler| profiler.profiler_output_dir.as_ref());
    let all = [("core_dump_dir", server.core_dump_dir.as_ref()), ("profiler_output_dir", profiles)];
    all.into_iter().filter_map(|(setting, folder)| Some((setting, folder?))).collect()
}
