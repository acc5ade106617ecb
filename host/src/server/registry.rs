//! The sites that are being served, and those that have been replaced or removed but still have requests.
//!
//! Requests only read the registry. All changes come from the supervisor's thread, one at a time.

use super::reload_plan::{self, Change, ReloadPlan};
use crate::config::{self, Config, HostPattern, Limit};
use crate::context::TenantContext;
use crate::http::host_table::{HostTable, VirtualHost};
use crate::http::site::Site;
use crate::http::transport::tls::CertificateManager;
use crate::limits::quota::Quota;
use crate::tenant::{ProcessContext, remove_image};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use rustix::process::{Resource, getrlimit};
use std::sync::Arc;
use std::time::Duration;

/// How often to check whether retired sites have finished their requests, and can be freed.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub type Sites = HostTable<Site>;

impl VirtualHost for Site {
    fn name(&self) -> &str {
        &self.config().name
    }

    fn hosts(&self) -> &[HostPattern] {
        &self.config().hosts
    }
}

pub struct SiteRegistry {
    active: RwLock<Sites>,
    retired: Mutex<Vec<Arc<Site>>>,
    pub certificates: CertificateManager,
    process: Arc<ProcessContext>,
    /// Counts the connections that have made a request of any site. Each site may use a part of it.
    connection_quota: Arc<Quota>,
}

impl SiteRegistry {
    pub(super) fn new(config: &Config, process: Arc<ProcessContext>) -> Arc<Self> {
        Arc::new(Self {
            active: RwLock::default(),
            retired: Mutex::default(),
            certificates: CertificateManager::new(
                config,
                process.resources.network.clone(),
                process.resources.cluster.clone(),
            ),
            process,
            connection_quota: Arc::new(connection_quota(config)),
        })
    }

    /// Locks the active sites for a quick lookup. Anything slower takes a [`Self::snapshot`].
    pub(super) fn read(&self) -> RwLockReadGuard<'_, Sites> {
        self.active.read()
    }

    /// The active sites, in the order of their names.
    pub fn snapshot(&self) -> Vec<Arc<Site>> {
        self.read().iter().cloned().collect()
    }

    pub(super) fn active_and_retired(&self) -> Vec<Arc<Site>> {
        self.snapshot().iter().chain(&*self.retired.lock()).cloned().collect()
    }

    pub(super) fn plan(&self, declared: Vec<config::Tenant>, is_complete: bool) -> ReloadPlan {
        ReloadPlan::new(self.snapshot().iter().map(|site| site.config()), declared, is_complete)
    }

    /// Starts the plan's new sites, switches all requests to the new table at once, and retires the sites that it
    /// lacks.
    pub(super) fn apply(self: &Arc<Self>, ReloadPlan { tenants, removed }: ReloadPlan) {
        let removed = Vec::from_iter(removed.iter().filter_map(|name| self.find(name)));
        let reassigned = tenants.iter().filter(|(change, _)| *change == Change::Reassign);
        for site in removed.iter().cloned().chain(reassigned.filter_map(|(_, tenant)| self.find(&tenant.name))) {
            forget(&site);
        }

        let certificates = self.certificates.prepare(tenants.iter().map(|(_, tenant)| tenant));
        let mut new = Sites::default();
        let mut outgoing = removed.clone();
        for (change, tenant) in tenants {
            match self.find(&tenant.name) {
                Some(site) if change == Change::Keep => new.insert(site),
                previous => {
                    outgoing.extend(previous);
                    new.insert(self.start_site(tenant))
                }
            };
        }
        self.certificates.commit(certificates);
        // The old table is freed after the lock is released, so that requests do not wait for that.
        let _old = std::mem::replace(&mut *self.active.write(), new);

        self.retire(outgoing);
        self.halt_predecessors();
        // Until it was closed, a removed site may have stored another image.
        for site in removed {
            remove_image(site.config());
        }
    }

    /// Does for one tenant what `apply` does, without visiting the others. Its certificate is left alone.
    pub(super) fn put(self: &Arc<Self>, tenant: config::Tenant) {
        let old = self.find(&tenant.name);
        let change = reload_plan::change(old.as_deref().map(Site::config), &tenant);
        if let Some(old) = old.filter(|_| change == Change::Reassign) {
            forget(&old);
        }
        if change != Change::Keep {
            let is_halted = tenant.is_halted;
            self.switch_to(self.start_site(tenant));
            if is_halted {
                self.halt_predecessors();
            }
        }
    }

    /// Does for one removed tenant what `apply` does.
    pub(super) fn remove(self: &Arc<Self>, name: &str) {
        let Some(site) = self.active.write().remove(name) else { return };
        forget(&site);
        self.certificates.remove(name);
        self.retire([site.clone()]);
        remove_image(site.config());
    }

    fn switch_to(self: &Arc<Self>, site: Arc<Site>) {
        let replaced = self.active.write().insert(site);
        self.retire(replaced);
    }

    /// Disabling a tenant also ends what its earlier generations are still running.
    fn halt_predecessors(&self) {
        for site in self.retired.lock().iter() {
            if self.find(site.name()).is_some_and(|successor| successor.config().is_halted) {
                site.tenant.halt();
            }
        }
    }

    /// Gives one tenant new instances and a new image, even if its settings are the same.
    pub(super) fn restart(self: &Arc<Self>, tenant: config::Tenant) {
        self.certificates.update(&tenant);
        self.replace_site(tenant);
    }

    fn replace_site(self: &Arc<Self>, tenant: config::Tenant) {
        // This also stops the old site from storing an image, which would replace the one that is removed here.
        if let Some(old) = self.find(&tenant.name) {
            old.tenant.stop_jobs();
        }
        remove_image(&tenant);
        self.switch_to(self.start_site(tenant));
    }

    /// Restarts a tenant whose folders have been replaced on disk, unless a reload has replaced the tenant meanwhile.
    pub(super) fn reopen_folders(self: &Arc<Self>, context: &Arc<TenantContext>) -> anyhow::Result<()> {
        if self.find(&context.config.name).is_some_and(|site| Arc::ptr_eq(&site.tenant.context, context)) {
            crate::http::check_site(&context.config)?;
            // The certificate is left alone: these settings hold the one from the site's start, which a reload may
            // have renewed since.
            self.replace_site(context.config.clone());
        }
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<Arc<Site>> {
        self.read().by_name(name).cloned()
    }

    fn start_site(&self, tenant: config::Tenant) -> Arc<Site> {
        let site = Site::start(tenant, &self.process, &self.connection_quota);
        site.tenant.context.account.reclaim_name();
        site
    }

    /// Lets sites that are no longer active finish their requests, and frees them afterwards.
    fn retire(self: &Arc<Self>, sites: impl IntoIterator<Item = Arc<Site>>) {
        let mut retired = self.retired.lock();
        let is_sweeper_running = !retired.is_empty();
        for site in sites {
            site.tenant.close();
            retired.push(site);
        }
        if !is_sweeper_running && !retired.is_empty() {
            tokio::spawn(self.clone().sweep_retired());
        }
    }

    /// Runs until no retired site is left.
    async fn sweep_retired(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let mut retired = self.retired.lock();
            let is_drained = |site: &mut Arc<Site>| Arc::strong_count(site) == 1 && site.tenant.has_ended();
            let drained: Vec<_> = retired.extract_if(.., is_drained).collect();
            // Freeing thousands of sites takes too long for an HTTP thread.
            if !drained.is_empty() {
                tokio::task::spawn_blocking(move || drop(drained));
            }
            if retired.is_empty() {
                return;
            }
        }
    }
}

/// Call it before a site's name passes to another, so that the new one gets neither its logs nor its image.
fn forget(site: &Site) {
    site.tenant.context.account.release_name();
    remove_image(site.config());
}

/// The quota that stops one site's clients from taking all connections, or all file descriptors.
fn connection_quota(config: &Config) -> Quota {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |all| all / 4 * 3);
    let connections = u64::from(config.server.max_connections);
    if !config.has_manifest {
        // The only site has nobody to leave connections for.
        Quota::new(Limit::MaxConnections, None::<u64>)
    } else if connections > descriptors {
        Quota::new(Limit::ProcessOpenFiles, Some(descriptors))
    } else {
        Quota::new(Limit::MaxConnections, Some(connections))
    }
}
