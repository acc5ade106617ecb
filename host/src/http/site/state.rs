//! What a site keeps between requests: its tenant, its caches, and what it has read from its folders.

use super::access::basic_auth::Gate;
use super::access::htaccess;
use super::compression::Compressor;
use super::disk::{DiskThreads, Stop};
use super::layout::{Folders, Layout};
use super::php::warmup;
use super::static_file::StaticFiles;
use super::throttle::rate_limit::RateLimit;
use super::throttle::refusal_delay::Pace;
use crate::config::{self, Certificate};
use crate::http::transport::fairness::Fairness;
use crate::limits::quota::Quota;
use crate::telemetry::tenant_log;
use crate::tenant::{ProcessContext, Tenant};
use hyper::StatusCode;
use parking_lot::RwLock;
use std::sync::Arc;

pub struct Site {
    pub tenant: Tenant,
    /// Its part of the server's connections.
    pub clients: Arc<Quota>,
    pub turns: Arc<Fairness>,
    pub certificate: RwLock<Option<Certificate>>,
    /// The last that could be read.
    layout: RwLock<Option<Arc<Layout>>>,
    pub(super) disk_threads: DiskThreads,
    pub(super) static_files: StaticFiles,
    pub(super) htaccess: Arc<htaccess::Cache>,
    pub(super) rate_limit: Option<RateLimit>,
    pub(super) gate: Gate,
    pub(super) compressor: Compressor,
    pub(super) pace: Pace,
}

impl Site {
    pub fn start(config: config::Tenant, shared: &Arc<ProcessContext>, all_clients: &Arc<Quota>) -> Arc<Self> {
        // Until the first request, a layout serves only to say how many deny rules there are.
        let (layout, fault) = match config.is_served().then(|| Layout::inspect(&config)).transpose() {
            Ok(layout) => (layout.filter(|layout| layout.denials.rule_count() > 0), None),
            Err(fault) => (None, Some(fault)),
        };
        let disk_threads = DiskThreads::new();
        let tenant = Tenant::start(config, shared, warmup::requests);
        let site = Self {
            clients: tenant.part_of(all_clients),
            turns: Fairness::new(),
            certificate: RwLock::default(),
            layout: RwLock::new(layout.map(Arc::new)),
            static_files: StaticFiles::new(&tenant.context, disk_threads.clone()),
            disk_threads,
            htaccess: htaccess::Cache::new(&tenant.context),
            rate_limit: RateLimit::new(&tenant.context),
            gate: Gate::default(),
            compressor: Compressor::new(),
            pace: Pace::default(),
            tenant,
        };
        fault.into_iter().for_each(|fault| _ = site.disabled_by(fault));
        Arc::new(site)
    }

    pub fn config(&self) -> &config::Tenant {
        &self.tenant.context.config
    }

    fn disabled_by(&self, fault: anyhow::Error) -> StatusCode {
        tenant_log!(self.tenant.context.log, ERROR, event = "tenant_disabled", "this tenant answers 503: {fault:#}");
        StatusCode::SERVICE_UNAVAILABLE
    }

    /// `changes` is the count of the tenant's changes, from before the call.
    pub(super) fn folders(&self, changes: u64, may_wait: bool) -> Result<Folders, Stop> {
        let earlier = self.layout.read().clone();
        let earlier = match (earlier.as_ref().and_then(|layout| layout.files_if_current(changes, may_wait)), earlier) {
            (Some(files), Some(layout)) => return Ok(Folders { layout, files }),
            _ if !may_wait => return Err(Stop::WouldWait),
            (_, earlier) => earlier,
        };
        let files = self.tenant.files().map_err(|fault| self.disabled_by(fault))?;
        let layout = Layout::read(self.config(), &files, changes, earlier.as_deref());
        let layout = Arc::new(layout.map_err(|fault| self.disabled_by(fault))?);
        *self.layout.write() = Some(layout.clone());
        Ok(Folders { layout, files })
    }

    /// How many rules the tenant's `.oxphpdeny` had when it was last read.
    pub fn deny_rules(&self) -> usize {
        self.layout.read().as_ref().map_or(0, |layout| layout.denials.rule_count())
    }
}
