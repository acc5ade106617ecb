//! The settings of one tenant. A reload replaces the tenant if any of them differs.

pub mod files;
pub mod jobs;
pub mod limits;
pub mod outbound;
pub mod pool;
pub mod relay;
pub mod shared_state;

use super::certificate::Tls;
use super::host_pattern::HostPattern;
use super::site::Site;
use super::site::web::Web;
use crate::config::parse::{Origin, Settings};
use files::Files;
use jobs::Job;
use limits::{Limit, Limits};
use outbound::Outbound;
use pool::Pool;
use relay::Relay;
use shared_state::SharedState;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone, PartialEq)]
pub struct Tenant {
    pub name: String,
    pub hosts: Vec<HostPattern>,
    /// Whether its declaration is free of errors.
    pub is_valid: bool,
    /// Whether the operator has set `enabled = false`, which also ends its running requests at once.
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
    /// The file that gets a copy of its log, as a guest path.
    pub log_file: Option<PathBuf>,
    /// The host folder that holds its `log_folder`.
    pub log_dir: Option<PathBuf>,
    pub limits: Limits,
    pub declared: Declared,
}

impl Tenant {
    pub fn is_served(&self) -> bool {
        self.is_valid && !self.is_halted
    }

    /// The name of its state folder, which differs between two sites that have had the same tenant name.
    pub fn state_name(&self) -> &str {
        self.files.tmp.parent().and_then(|folder| folder.file_name()?.to_str()).unwrap_or(&self.name)
    }

    /// The host folder of its access log and error log. A site that reuses the tenant's name gets another.
    pub fn log_folder(&self) -> Option<PathBuf> {
        Some(self.log_dir.as_ref()?.join(self.state_name()))
    }

    /// The limit on spooled bodies. Half of the disk quota is left for PHP, which makes its own copy of an upload.
    pub fn spool_limit(&self) -> u64 {
        self.web.spool_max_bytes.min(self.limits.disk.map_or(u64::MAX, |disk| disk / 2))
    }

    /// The setting that decides `spool_limit`.
    pub fn spool_setting(&self) -> Limit {
        if self.spool_limit() < self.web.spool_max_bytes { Limit::Disk } else { Limit::SpoolMaxBytes }
    }

    /// A tenant with no hosts, files, network access or limits.
    pub fn bare(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            hosts: Vec::new(),
            is_valid: true,
            is_halted: false,
            files: Files::default(),
            site: Site::default(),
            web: Web::defaults(),
            tls: Tls::ServerDefault,
            pool: Pool::defaults(),
            shared: SharedState::defaults(),
            env: Vec::new(),
            ini: Vec::new(),
            outbound: Outbound::Only(Vec::new()),
            smtp: None,
            jobs: Vec::new(),
            log_file: None,
            log_dir: None,
            limits: Limits::NONE,
            declared: Declared(Origin::Default),
        }
    }
}

/// Where a tenant is declared. All values compare equal, so that moving a tenant's lines does not restart it.
#[derive(Clone)]
pub struct Declared(pub Origin);

impl PartialEq for Declared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}
