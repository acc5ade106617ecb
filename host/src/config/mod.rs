//! What the operator asked for, checked. It comes from a manifest or from environment variables.

mod host_pattern;
mod manifest;
mod outbound;
mod values;
mod variables;

pub use host_pattern::HostPattern;
pub use manifest::load;
pub use outbound::{Destination, Outbound, OutboundRule};
pub use values::{Hooks, Mode, Workers, cpus};
pub use variables::{for_command_line, for_folder, from_variables, log_filter};

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

pub struct Config {
    pub server: Server,
    pub tenants: Vec<Tenant>,
}

pub struct Server {
    pub listen_addr: SocketAddr,
    pub internal_addr: Option<SocketAddr>,
    /// Name servers; none for those of the system.
    pub resolvers: Vec<SocketAddr>,
}

pub struct Tenant {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    pub files: Files,
    pub site: Site,
    pub pool: Pool,
    pub env: Vec<(OsString, OsString)>,
    pub ini: Vec<(String, String)>,
    pub superglobals: bool,
    pub outbound: Outbound,
    pub limits: Limits,
}

pub struct Files {
    /// Of two at one place, the later wins.
    pub mounts: Vec<Mount>,
    /// Where the tenant's `/tmp` is kept; without one, in a folder that goes when the process ends.
    pub tmp: Option<PathBuf>,
    /// Host paths that the tenant does not see, even if a mount holds them.
    pub hidden: Vec<PathBuf>,
    pub working_directory: PathBuf,
}

pub struct Mount {
    pub host: PathBuf,
    pub guest: PathBuf,
    /// Folders of the mount, relative to it. The empty path is all of it.
    pub writable: Vec<PathBuf>,
}

impl Mount {
    pub fn new(host: impl Into<PathBuf>, guest: impl Into<PathBuf>, writable: bool) -> Self {
        Self { host: host.into(), guest: guest.into(), writable: writable.then(PathBuf::new).into_iter().collect() }
    }

    pub fn is_valid_place(guest: &Path) -> bool {
        guest.is_absolute() && guest.components().all(|part| part != Component::ParentDir)
    }
}

/// Its paths are those that PHP sees.
pub struct Site {
    pub document_root: PathBuf,
    pub entry: Option<PathBuf>,
    pub mode: Mode,
    /// Whether a script in a writable folder below the document root can be requested.
    pub php_in_writable: bool,
}

impl Site {
    pub fn has_entry_script(&self) -> bool {
        self.entry.as_deref().is_some_and(is_php)
    }
}

pub fn is_php(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("php"))
}

#[derive(Clone, Copy)]
pub struct Pool {
    pub workers: Workers,
    pub idle_time: Duration,
    /// How many requests one worker serves at once.
    pub max_fibers: usize,
    /// The size of PHP's heap that recycles a worker; 0 for none.
    pub max_heap: u64,
    pub hooks: Hooks,
}

impl Pool {
    fn new(workers: Workers) -> Self {
        Self { workers, idle_time: Duration::from_secs(30), max_fibers: 1024, max_heap: 0, hooks: Hooks::default() }
    }
}

/// Amounts are [`UNLIMITED`] and times `None` where there is no limit.
#[derive(Clone, Copy)]
pub struct Limits {
    pub memory: u64,
    pub request_time: Option<Duration>,
    pub stream_time: Option<Duration>,
    pub concurrent_requests: u64,
    pub fibers: u64,
    pub connections: u64,
    pub open_files: u64,
    pub body: u64,
    pub log_rate: u64,
}

pub const UNLIMITED: u64 = u64::MAX;

impl Limits {
    const NONE: Self = Self {
        memory: UNLIMITED,
        request_time: None,
        stream_time: None,
        concurrent_requests: UNLIMITED,
        fibers: UNLIMITED,
        connections: UNLIMITED,
        open_files: UNLIMITED,
        body: UNLIMITED,
        log_rate: UNLIMITED,
    };
}
