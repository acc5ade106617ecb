//! All that is said about one tenant. A reload replaces a tenant if any of this differs.

use super::form::{Finite, Optional, Settings, settings};
use super::limit::Limit;
use super::node::Origin;
use super::values::{Cores, Count, Hooks, Mode, Seconds, Size, Switch, Time, Workers};
use super::{ErrorPages, HostPattern, Job, Outbound, Redirect, Relay, Rewrite, SharedState, Tls, Web, deny};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, PartialEq)]
pub struct Tenant {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    /// Whether its declaration is free of faults.
    pub is_sound: bool,
    /// Whether the operator has disabled it, so that what it is running ends at once.
    pub is_halted: bool,
    pub files: Files,
    pub site: Site,
    pub web: Web,
    pub tls: Tls,
    pub pool: Pool,
    pub shared: SharedState,
    pub env: Vec<(OsString, OsString)>,
    pub ini: Vec<(String, String)>,
    pub outbound: Outbound,
    pub smtp: Option<Relay>,
    pub jobs: Vec<Job>,
    /// As PHP sees it.
    pub log_file: Option<PathBuf>,
    pub limits: Limits,
    pub declared: Declared,
}

impl Tenant {
    pub fn is_served(&self) -> bool {
        self.is_sound && !self.is_halted
    }

    /// The name of its folder among the tenants' state. It differs between two sites that have had one name.
    pub fn state_name(&self) -> &str {
        self.files.tmp.parent().and_then(|folder| folder.file_name()?.to_str()).unwrap_or(&self.name)
    }

    /// Half of the disk is left for PHP, which makes its own copy of an upload.
    pub fn spool_limit(&self) -> u64 {
        self.web.spool_max_bytes.min(self.limits.disk.map_or(u64::MAX, |disk| disk / 2))
    }

    /// What raises that.
    pub fn spool_setting(&self) -> Limit {
        if self.spool_limit() < self.web.spool_max_bytes { Limit::Disk } else { Limit::SpoolMaxBytes }
    }

    /// One that has no hosts, files, network or limits.
    pub fn bare(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            hosts: Vec::new(),
            is_sound: true,
            is_halted: false,
            files: Files::default(),
            site: Site::default(),
            web: Web::defaults(),
            tls: Tls::Servers,
            pool: Pool::defaults(),
            shared: SharedState::defaults(),
            env: Vec::new(),
            ini: Vec::new(),
            outbound: Outbound::Only(Vec::new()),
            smtp: None,
            jobs: Vec::new(),
            log_file: None,
            limits: Limits::NONE,
            declared: Declared(Origin::Default),
        }
    }
}

/// Where a tenant is declared. To move its lines is not to change it.
#[derive(Clone)]
pub struct Declared(pub Origin);

impl PartialEq for Declared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// Its host paths have no link in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// Of two at one place, the later wins.
    pub mounts: Vec<Mount>,
    /// Where the tenant's `/tmp` is kept. It is made when it is first needed.
    pub tmp: PathBuf,
    /// Where its image is kept, beside those of the others.
    pub image: PathBuf,
    /// Host paths that the tenant does not see, though a mount holds them.
    pub hidden: Vec<PathBuf>,
    pub working_directory: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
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

    /// A folder inside a writable one is left out: the tenant could swap it for a link to a read-only one.
    pub fn outermost_writable(&self) -> impl Iterator<Item = &Path> {
        let is_outermost =
            |folder: &&PathBuf| !self.writable.iter().any(|other| other != *folder && folder.starts_with(other));
        self.writable.iter().filter(is_outermost).map(PathBuf::as_path)
    }
}

/// Its paths are those that PHP sees.
#[derive(Clone, Default, PartialEq)]
pub struct Site {
    pub document_root: PathBuf,
    pub entry: Option<PathBuf>,
    pub mode: Mode,
    pub warmup: Vec<hyper::Uri>,
    /// Whether a script in a writable folder below the document root can be requested.
    pub php_in_writable: bool,
    /// Whether a manifest declares it. If none does, the site's own files of rules are the operator's too.
    pub has_manifest: bool,
    /// Whether a folder that is asked for with no slash is redirected to one, so that its relative links work.
    pub adds_slashes: bool,
    /// These come before the tenant's own file of rules.
    pub deny: Vec<deny::Rule>,
    pub redirects: Vec<Redirect>,
    pub rewrites: Vec<Rewrite>,
    pub basic_auth: Option<BasicAuth>,
    pub error_pages: ErrorPages,
}

#[derive(Clone, PartialEq)]
pub struct BasicAuth {
    pub realm: String,
    pub users: BTreeMap<String, Password>,
    /// Relative to the root, in lower case. Each stands for all below it too.
    pub paths: Vec<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub enum Password {
    Plain(String),
    Bcrypt(String),
}

impl Site {
    pub fn has_entry_script(&self) -> bool {
        self.entry.as_deref().is_some_and(is_php)
    }
}

pub fn is_php(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("php"))
}

settings! {
    /// With no manifest, each is a variable.
    pub struct Pool {
        /// How many instances: `N`, or `MIN:MAX`. With a minimum of 0, an idle tenant has none.
        workers: Workers = "0:8",
        /// How long an instance above the minimum may idle.
        php_workers_idle_seconds: Seconds = "30",
        /// How many requests one worker serves at once.
        worker_max_fibers: Count = "1024",
        /// The size of PHP's heap that recycles a worker; 0 for none.
        worker_max_memory_mib: Count<0> = "0",
        /// The waits that let another request of the same worker run: `sleep`, `streams`, `net`, or `all`.
        runtime_hooks: Hooks = "",
        /// Off: `$_GET` is empty, and `$_SERVER` has only the time.
        superglobals_enabled: Switch = "true",
        /// The most instances for `oxphp_async()`, which throws if there are none.
        async_workers: Count<0, 1024> = "0",
        /// How many async tasks may wait for a worker; 0 is 64 for each.
        async_queue_capacity: Count<0> = "0",
        /// How many async tasks one worker runs at once; 0 is 256.
        async_max_fibers: Count<0> = "256",
    }
}

impl Pool {
    pub fn async_queue(&self) -> usize {
        NonZero::new(self.async_queue_capacity).map_or(self.async_workers * 64, NonZero::get) as usize
    }

    pub fn async_fibers(&self) -> u32 {
        NonZero::new(self.async_max_fibers).map_or(256, NonZero::get)
    }

    /// Queued and running. So each task that is awaited by another has a fiber to run on.
    pub fn async_in_flight(&self) -> u64 {
        u64::from(self.async_fibers()) * u64::from(self.async_workers)
    }
}

/// One instance of PHP needs this much to start and serve a small page.
pub const MIN_MEMORY: u64 = 32 << 20;

settings! {
    /// `None` is no limit.
    pub struct Limits {
        /// All its instances, their stacks, and what the host holds for it.
        memory: Finite<Size<MIN_MEMORY>> = "512MiB",
        /// Cores. Over it the tenant is slowed, not killed.
        cpu: Finite<Cores> = "1",
        /// The wall time of a request. PHP may lower it, never raise it.
        request_time: Finite<Time> = "30s",
        /// The same, for a response that has been flushed.
        stream_time: Finite<Time> = "1h",
        /// The time that a request spends computing. By default only its wall time is limited.
        request_cpu: Optional<Time> = "",
        /// Requests to PHP, queued or running.
        concurrent_requests: Finite<Count> = "256",
        /// `Fiber` objects that have started.
        fibers: Finite<Count<0>> = "1024",
        /// Outbound sockets.
        connections: Finite<Count<0>> = "64",
        /// Open files and directories.
        open_files: Finite<Count> = "256",
        /// The size of its writable folders and its `/tmp`.
        disk: Finite<Size<0>> = "1GiB",
        /// The files, folders and links in them.
        files: Finite<Count<0>> = "100000",
        /// The body of a request.
        body: Finite<Size> = "64MiB",
        /// Log lines a second.
        log_rate: Finite<Count> = "100",
        /// Messages in an hour.
        mail_rate: Finite<Count<0>> = "100",
        /// The PHP programs that its PHP has started.
        processes: Finite<Count<0>> = "16",
    }
}

impl Limits {
    pub const NONE: Self = Self {
        memory: None,
        cpu: None,
        request_time: None,
        stream_time: None,
        request_cpu: None,
        concurrent_requests: None,
        fibers: None,
        connections: None,
        open_files: None,
        disk: None,
        files: None,
        body: None,
        log_rate: None,
        mail_rate: None,
        processes: None,
    };
}
