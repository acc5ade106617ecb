//! The state that every admin handler gets.

use crate::http::site::Site;
use crate::server::Server;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

pub struct Admin {
    pub(super) server: Arc<Server>,
    /// Reports are built one at a time, since a report on many tenants takes much memory.
    pub(super) report_lock: Arc<Mutex<()>>,
    started: Instant,
}

impl Admin {
    pub fn new(server: Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server, report_lock: Arc::default(), started: Instant::now() })
    }

    pub(super) fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The site that a server with no manifest serves.
    pub(super) fn only_site(&self) -> Option<Arc<Site>> {
        if self.server.has_manifest { None } else { self.server.sites.snapshot().iter().next().cloned() }
    }

    /// The site of this name or, if no name is given, the only site.
    pub(super) fn site(&self, name: Option<&str>) -> Option<Arc<Site>> {
        name.map_or_else(|| self.only_site(), |name| self.server.sites.find(name))
    }
}
