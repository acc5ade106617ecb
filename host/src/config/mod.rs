//! The operator's configuration, read and checked. Each module imports only from those below it:
//!
//! - `manifest` builds a `Config` from `kraal.toml`, and `env` builds one from environment variables.
//! - `state_folders` gives each tenant its folder in the state folder.
//! - `settings` declares every setting, and the types that the rest of the host reads.
//! - `parse` turns text into values, and `system` reports what the machine has.

mod env;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod manifest;
mod parse;
mod settings;
mod state_folders;
mod system;

pub use env::standalone::{for_command_line, for_folder, from_variables, internal_address};
pub use manifest::{Edit, Manifest, Proposal, Refusal, default_of_tenant_key, parse_host, schema};
pub use parse::{Problem, Problems, Severity};
pub use settings::Config;
pub use settings::allowed_paths::AllowedPaths;
pub use settings::api_token::ApiToken;
pub use settings::certificate::{Certificate, Tls, cryptography};
pub use settings::host_pattern::HostPattern;
pub use settings::server::profiler::{Envelope, Format as ProfileFormat, Profiler};
pub use settings::server::proxies::{ForwardingHeaders, Proxies};
pub use settings::server::traces::{Protocol as OtlpProtocol, Traces};
pub use settings::server::{AccessLog, Server, TlsVersion};
pub use settings::site::cors::CorsRule;
pub use settings::site::error_pages::ErrorPages;
pub use settings::site::page_cache::PageCacheMode;
pub use settings::site::paths::{PathPattern, PathPrefix};
pub use settings::site::proxy::{ProxyRoute, Upstream};
pub use settings::site::rewriting::{Redirect, Rewrite};
pub use settings::site::web::{Coding, DenyFallback, Framing, Web, is_php};
pub use settings::site::{BasicAuth, Mode, Password, deny};
pub use settings::tenant::Tenant;
pub use settings::tenant::files::{Files, Mount};
pub use settings::tenant::jobs::JobKind;
pub use settings::tenant::limits::{Limit, Limits};
pub use settings::tenant::outbound::{Destination, Outbound, OutboundRule};
pub use settings::tenant::pool::{Hooks, Pool};
pub use settings::tenant::relay::Relay;
pub use settings::tenant::shared_state::{LockDiagnostics, SharedState};
pub use state_folders::{IMAGES_FOLDER, RestoreLock, SiteRecords, assign_state, halt_if_restoring, unfinished_restore};
pub use system::container::mounted_manifest;
pub use system::{cpus, is_set, unless_missing};
