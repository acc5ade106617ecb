//! Replaces sites and certificates while the server runs.

use super::Server;
use super::sites::Sites;
use crate::config::{self, Certificate, Tls};
use crate::context::TenantContext;
use crate::http::site::Site;
use crate::tenant::remove_image;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// How often to look whether the sites that have been replaced can be freed.
const SWEEP_PERIOD: Duration = Duration::from_millis(250);

/// How many tenants a reload has touched.
pub struct Changes {
    pub added: usize,
    pub changed: usize,
    pub removed: usize,
}

impl Server {
    pub fn set_certificate(&self, certificate: Certificate) {
        *self.certificate.write() = Some(certificate);
    }

    /// Whether a tenant of this name is being served with other settings.
    pub fn would_replace(&self, tenant: &config::Tenant) -> bool {
        self.sites().named(&tenant.name).is_some_and(|site| site.config().is_served() && site.config() != tenant)
    }

    /// Serves these tenants from now on. If the list may lack some, those that it lacks keep their hosts, and answer 503.
    pub fn set_tenants(self: &Arc<Self>, tenants: Vec<config::Tenant>, is_complete: bool) -> Changes {
        let old = self.sites();
        let state_names: HashMap<_, _> = tenants.iter().map(|tenant| (&tenant.name, tenant.state_name())).collect();
        for site in old.all() {
            let successor = state_names.get(&site.config().name);
            if successor.map_or(is_complete, |state_name| *state_name != site.config().state_name()) {
                site.tenant.context.account.give_up_name();
                remove_image(site.config());
            }
        }
        self.acme.retry_failures();
        let missing = old
            .all()
            .map(|site| site.config())
            .filter(|tenant| !is_complete && !state_names.contains_key(&tenant.name));
        let missing: Vec<_> = missing.map(|tenant| config::Tenant { is_sound: false, ..tenant.clone() }).collect();
        self.replace(Sites::of(missing.into_iter().chain(tenants).map(|tenant| self.site_of(tenant, &old, true))))
    }

    /// Gives one tenant new instances and a new image, whether or not it has changed.
    pub fn restart(self: &Arc<Self>, tenant: config::Tenant) {
        let old = self.sites();
        // From here on the old one stores no image.
        old.named(&tenant.name).inspect(|site| site.tenant.end_jobs());
        remove_image(&tenant);
        self.replace(old.with(self.site_of(tenant, &old, false)));
    }

    /// Starts a tenant anew on the folders that have replaced its own, unless it has a successor already.
    pub fn follow_folders(self: &Arc<Self>, context: &Arc<TenantContext>) -> anyhow::Result<()> {
        if self.sites().named(&context.config.name).is_some_and(|site| Arc::ptr_eq(&site.tenant.context, context)) {
            crate::http::check_site(&context.config)?;
            self.restart(context.config.clone());
        }
        Ok(())
    }

    /// A certificate that cannot be replaced stays in use.
    fn site_of(&self, tenant: config::Tenant, old: &Sites, may_keep: bool) -> Arc<Site> {
        let before = old.named(&tenant.name).filter(|site| site.config().state_name() == tenant.state_name());
        let in_use = || before.and_then(|site| site.certificate.read().clone());
        let certificate = match &tenant.tls {
            Tls::Servers => None,
            Tls::Own(certificate) => certificate.clone().or_else(in_use),
            Tls::Acme => self.acme.best_certificate(&tenant, before.map(|site| &**site)),
        };
        let kept = before.filter(|site| may_keep && *site.config() == tenant).cloned();
        let site = kept.unwrap_or_else(|| Site::start(tenant, &self.shared, &self.clients));
        site.tenant.context.account.take_back_name();
        *site.certificate.write() = certificate;
        site
    }

    fn replace(self: &Arc<Self>, new: Sites) -> Changes {
        let new = Arc::new(new);
        let old = std::mem::replace(&mut *self.sites.write(), new.clone());
        self.acme.look_again();
        let mut leaving = self.leaving.lock();
        let is_being_swept = !leaving.is_empty();
        leaving.extend(old.except(&new).cloned());
        if !is_being_swept && !leaving.is_empty() {
            tokio::spawn(self.clone().free_drained_sites());
        }
        for site in leaving.iter() {
            let is_halted = new.named(&site.config().name).is_some_and(|successor| successor.config().is_halted);
            if is_halted { site.tenant.halt() } else { site.tenant.close() }
        }
        old.except(&new)
            .map(|site| site.config())
            .filter(|gone| new.named(&gone.name).is_none())
            .for_each(remove_image);
        let changed = new.except(&old).filter(|site| old.named(&site.config().name).is_some()).count();
        Changes { added: new.except(&old).count() - changed, changed, removed: old.except(&new).count() - changed }
    }

    /// Runs for as long as any site is leaving.
    async fn free_drained_sites(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_PERIOD).await;
            let mut leaving = self.leaving.lock();
            let is_drained = |site: &mut Arc<Site>| Arc::strong_count(site) == 1 && site.tenant.has_ended();
            let drained: Vec<_> = leaving.extract_if(.., is_drained).collect();
            // Freeing thousands of sites takes too long for an HTTP thread.
            if !drained.is_empty() {
                tokio::task::spawn_blocking(move || drop(drained));
            }
            if leaving.is_empty() {
                return;
            }
        }
    }
}
