//! What a site keeps between requests: its tenant, its caches, and what it has read from its folders.

use super::access::passwords::Passwords;
use super::compression::Compressor;
use super::disk::{DiskThreads, Stop};
use super::htaccess;
use super::layout::{Folders, Layout};
use super::page_cache::PageCache;
use super::php::warmup;
use super::proxy::ProxyState;
use super::static_file::StaticFiles;
use super::throttle::rate_limit::RateLimit;
use super::throttle::refusal_delay::RefusalDelay;
use crate::config;
use crate::http::transport::fairness::Fairness;
use crate::limits::quota::Quota;
use crate::telemetry::tenant_log;
use crate::tenant::{ProcessContext, Tenant};
use hyper::StatusCode;
use parking_lot::RwLock;
use std::sync::Arc;

pub struct Site {
    pub tenant: Tenant,
    /// The site's share of the server's connections.
    pub clients: Arc<Quota>,
    /// Keeps the site's connections from crowding out those of other sites on the HTTP threads.
    pub fairness: Arc<Fairness>,
    /// The latest layout that was read successfully.
    layout: RwLock<Option<Arc<Layout>>>,
    pub(super) disk_threads: DiskThreads,
    pub(super) static_files: StaticFiles,
    pub(super) page_cache: PageCache,
    pub(super) htaccess: Arc<htaccess::Cache>,
    pub(super) rate_limit: Option<RateLimit>,
    pub(super) passwords: Passwords,
    pub(super) compressor: Compressor,
    pub(super) refusal_delay: RefusalDelay,
    pub(super) proxy: Option<Box<ProxyState>>,
}

impl Site {
    pub fn start(config: config::Tenant, process: &Arc<ProcessContext>, all_clients: &Arc<Quota>) -> Arc<Self> {
        // This layout never serves a request. It is kept only to report the number of deny rules.
        let (layout, error) = match config.is_served().then(|| Layout::inspect(&config)).transpose() {
            Ok(layout) => (layout.filter(|layout| layout.deny_rules.rule_count() > 0), None),
            Err(error) => (None, Some(error)),
        };
        let disk_threads = DiskThreads::new();
        let tenant = Tenant::start(config, process, warmup::requests);
        let site = Self {
            clients: tenant.connection_quota(all_clients),
            fairness: Fairness::new(),
            layout: RwLock::new(layout.map(Arc::new)),
            static_files: StaticFiles::new(&tenant.context, disk_threads.clone()),
            disk_threads,
            page_cache: PageCache::default(),
            htaccess: htaccess::Cache::new(&tenant.context),
            rate_limit: RateLimit::new(&tenant.context),
            passwords: Passwords::new(),
            compressor: Compressor::new(),
            refusal_delay: RefusalDelay::default(),
            proxy: ProxyState::new(&tenant.context.config),
            tenant,
        };
        if let Some(error) = error {
            site.report_disabled(error);
        }
        Arc::new(site)
    }

    pub fn config(&self) -> &config::Tenant {
        &self.tenant.context.config
    }

    /// Logs why the site cannot be served, and returns the status to answer with.
    fn report_disabled(&self, error: anyhow::Error) -> StatusCode {
        tenant_log!(self.tenant.context.log, ERROR, event = "tenant_disabled", "this tenant answers 503: {error:#}");
        StatusCode::SERVICE_UNAVAILABLE
    }

    /// The site's folders, with a layout that is read again if it is stale. `changes` is the tenant's count of changes
    /// to its files, read before this call.
    pub(super) fn folders(&self, changes: u64, may_block: bool) -> Result<Folders, Stop> {
        let earlier = self.layout.read().clone();
        let earlier = match (earlier.as_ref().and_then(|layout| layout.files_if_current(changes, may_block)), earlier) {
            (Some(files), Some(layout)) => return Ok(Folders { layout, files }),
            _ if !may_block => return Err(Stop::WouldBlock),
            (_, earlier) => earlier,
        };
        let files = self.tenant.files().map_err(|error| self.report_disabled(error))?;
        let layout = Layout::read(self.config(), &files, changes, earlier.as_deref());
        let layout = Arc::new(layout.map_err(|error| self.report_disabled(error))?);
        *self.layout.write() = Some(layout.clone());
        Ok(Folders { layout, files })
    }

    /// How many rules the tenant's `.oxphpdeny` had when it was last read.
    pub fn deny_rules(&self) -> usize {
        self.layout.read().as_ref().map_or(0, |layout| layout.deny_rules.rule_count())
    }
}
