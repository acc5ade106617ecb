//! The state that every admin handler gets.

use crate::http::site::Site;
use crate::server::{Server, SupervisorHandle};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

pub struct Admin {
    pub(super) server: Arc<Server>,
    pub(super) supervisor: SupervisorHandle,
    /// Reports are built one at a time, since a report on many tenants takes much memory.
    pub(super) report_lock: Arc<Mutex<()>>,
    started: Instant,
}

impl Admin {
    pub fn new(server: Arc<Server>, supervisor: SupervisorHandle) -> Arc<Self> {
        Arc::new(Self { server, supervisor, report_lock: Arc::default(), started: Instant::now() })
    }

    pub(super) fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The site that a server with no manifest serves.
    pub(super) fn only_site(&self) -> Option<Arc<Site>> {
        if self.server.has_manifest { None } else { self.server.sites.snapshot().pop() }
    }

    /// The site of this name or, if no name is given, the only site.
    pub(super) fn site(&self, name: Option<&str>) -> Option<Arc<Site>> {
        name.map_or_else(|| self.only_site(), |name| self.server.sites.find(name))
    }
}
