//! `/metrics`, in Prometheus's text format.

use super::request::AdminRequest;
use super::state::Admin;
use crate::http::{Response, with_body};
use crate::limits::quota::QuotaUsage;
use crate::telemetry::Scrape;
use hyper::StatusCode;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Reports the server and its active tenants or, with `?tenant=`, that tenant alone, even if it is idle.
pub fn handle(admin: &Admin, request: &AdminRequest) -> Option<Response> {
    let server = &admin.server;
    let mut scrape = Scrape::new(server.has_manifest);
    let only_tenant = request.param("tenant");
    match only_tenant {
        Some(name) => server.sites.find(name)?.tenant.report(&mut scrape),
        None => report_all(admin, &mut scrape),
    }
    server.sites.certificates.acme.report(&mut scrape, only_tenant);
    Some(with_body(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", scrape.into_text().ok()?))
}

fn report_all(admin: &Admin, scrape: &mut Scrape) {
    let server = &admin.server;
    let stalls = server.acceptor.stalls.count.load(Relaxed);
    let is_stalled = server.acceptor.stalls.is_stalled.load(Relaxed);
    scrape.counter("oxphp_accept_stalls_total", "Times that all of max_connections were open.", &[], stalls as f64);
    scrape.gauge("oxphp_accept_stalled", "1 while they are.", &[], is_stalled.into());
    scrape.gauge("oxphp_active_connections", "Clients' connections.", &[], server.acceptor.open_connections() as f64);
    scrape.gauge("oxphp_uptime_seconds", "The server's age.", &[], admin.uptime().as_secs_f64());
    if let Some(exporter) = &server.exporter {
        exporter.report(scrape);
    }
    if let Some(profiler) = &server.profiler {
        let runs = profiler.profile_store.all().len();
        scrape.gauge("oxphp_profiler_in_memory_runs", "Profiles in memory.", &[], runs as f64);
    }

    let sites = server.sites.snapshot();
    let active = Vec::from_iter(sites.iter().filter(|site| !server.has_manifest || site.tenant.should_report()));
    for (state, count) in [("active", active.len()), ("idle", sites.iter().len() - active.len())] {
        scrape.gauge("kraal_tenants", "Only those that are active have metrics.", &[("state", state)], count as f64);
    }
    for (resource, QuotaUsage { used, limit, .. }) in server.process.resources.quotas.usage() {
        let labels = [("resource", resource)];
        scrape.gauge("kraal_server_usage", "What all tenants are using together.", &labels, used as f64);
        if let Some(limit) = limit {
            scrape.gauge("kraal_server_limit", "What they may use.", &labels, limit as f64);
        }
    }
    // With no manifest, unrouted requests count as the only tenant's, and are reported with it.
    let unrouted = &server.dispatcher.unrouted;
    if server.has_manifest && unrouted.was_active_within(Duration::MAX) {
        unrouted.report(scrape);
    }
    for site in active {
        site.tenant.report(scrape);
    }
}
