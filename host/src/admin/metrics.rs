//! A scrape: the server's own metrics, and those of the tenants that are active.

use crate::server::Server;
use crate::telemetry::Scrape;
use std::sync::atomic::Ordering::Relaxed;

impl Server {
    /// With a name, of that tenant alone, however idle it is. None if there is no such tenant.
    pub fn metrics(&self, only: Option<&str>) -> Option<String> {
        let (mut scrape, sites) = (Scrape::new(self.has_manifest), self.sites());
        if let Some(name) = only {
            sites.named(name)?.tenant.report(&mut scrape);
            self.acme.report(&mut scrape, only);
            return scrape.into_text().ok();
        }
        let is_shown = |tenant: &crate::tenant::Tenant| !self.has_manifest || tenant.is_worth_showing();
        let shown = Vec::from_iter(sites.all().map(|site| &site.tenant).filter(|tenant| is_shown(tenant)));
        let (stalls, is_stalled) = (self.stalls.count.load(Relaxed), self.stalls.is_now.load(Relaxed));
        scrape.counter("oxphp_accept_stalls_total", "Times that all of max_connections were open.", &[], stalls as f64);
        scrape.gauge("oxphp_accept_stalled", "1 while they are.", &[], is_stalled.into());
        scrape.gauge("oxphp_active_connections", "Clients' connections.", &[], self.connections.len() as f64);
        scrape.gauge("oxphp_uptime_seconds", "The server's age.", &[], self.started.elapsed().as_secs_f64());
        self.exporter.iter().for_each(|exporter| exporter.report(&mut scrape));
        if let Some(profiler) = &self.profiler {
            scrape.gauge(
                "oxphp_profiler_in_memory_runs",
                "Profiles in memory.",
                &[],
                profiler.profile_store.all().len() as f64,
            );
        }
        for (state, count) in [("active", shown.len()), ("idle", sites.all().len() - shown.len())] {
            scrape.gauge(
                "kraal_tenants",
                "Only those that are active have metrics.",
                &[("state", state)],
                count as f64,
            );
        }
        for (resource, (_, used, limit)) in self.shared.resources.readings() {
            let labels = [("resource", resource)];
            scrape.gauge("kraal_server_usage", "What all tenants are using together.", &labels, used as f64);
            limit.inspect(|limit| scrape.gauge("kraal_server_limit", "What they may use.", &labels, *limit as f64));
        }
        // With no manifest, that is the one tenant's account.
        if self.has_manifest && self.strays.was_active_within(std::time::Duration::MAX) {
            self.strays.report(&mut scrape);
        }
        shown.iter().for_each(|tenant| tenant.report(&mut scrape));
        self.acme.report(&mut scrape, None);
        scrape.into_text().ok()
    }
}
