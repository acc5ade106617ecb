//! Reports what a tenant is using, and its limits, for metrics and the status page.

use super::Tenant;
use crate::config::{Limit, Mode};
use crate::limits::quota::QuotaUsage;
use crate::telemetry::Scrape;
use serde::Serialize;
use std::time::Duration;

/// After this long with no instance and no request, a tenant is left out of scrapes and of the status page.
const IDLE_AFTER: Duration = Duration::from_secs(600);

/// How much of one limit a tenant is using, in that limit's unit.
#[derive(Serialize)]
pub struct Usage {
    /// The setting that raises the limit.
    pub setting: Limit,
    pub used: f64,
    pub limit: Option<f64>,
}

impl Tenant {
    /// Whether to list the tenant in metrics and on the status page, which leave out those that have long been idle.
    pub fn should_report(&self) -> bool {
        self.context.quotas.instances.used() > 0
            || self.context.account.was_active_within(IDLE_AFTER)
            || self.is_unavailable()
    }

    /// Whether the tenant answers 503 for a reason of its own: an error in its settings, or PHP that cannot run.
    pub fn is_unavailable(&self) -> bool {
        !self.context.config.is_valid || self.is_broken()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let context = &self.context;
        let max_workers = Some(context.config.pool.workers.max as u64);
        let mut counts =
            vec![QuotaUsage { setting: Limit::Workers, used: self.pool.workers() as u64, limit: max_workers }];
        counts.extend(context.quotas.configured().map(|quota| quota.usage()));
        counts.push(self.generation.requests.usage());
        counts.extend(context.disk.usage().into_iter().flatten());
        let mut usage =
            vec![Usage { setting: Limit::Cpu, used: context.account.load(), limit: context.config.limits.cpu }];
        for QuotaUsage { setting, used, limit } in counts {
            usage.push(Usage { setting, used: used as f64, limit: limit.map(|limit| limit as f64) });
        }
        usage
    }

    /// Adds all of the tenant's metrics to a scrape.
    pub fn report(&self, scrape: &mut Scrape) {
        let context = &self.context;
        let pool = &context.config.pool;
        context.config.name.clone_into(&mut scrape.tenant);
        for Usage { setting, used, limit } in self.usage() {
            let labels = [("limit", setting.key())];
            scrape.gauge("kraal_usage", "What it is using, in the unit of the limit.", &labels, used);
            if let Some(limit) = limit {
                scrape.gauge("kraal_limit", "What it may use.", &labels, limit);
            }
        }
        let mut gauge = |name, help, value: u64| scrape.gauge(name, help, &[], value as f64);
        gauge("kraal_instances", "Its instances of all kinds.", context.quotas.instances.used());
        gauge("kraal_broken", "1 if it answers 503 for a fault of its own.", self.is_unavailable().into());
        gauge("oxphp_pending_requests", "Requests to PHP, queued or running.", self.generation.requests.used());
        gauge("oxphp_workers_min", "The least of `workers`.", pool.workers.min as u64);
        gauge("oxphp_workers_max", "The most of `workers`.", pool.workers.max as u64);
        if context.config.site.mode == Mode::Worker {
            gauge("oxphp_worker_mode_enabled", "1 in worker mode.", 1);
            gauge(
                "oxphp_pool_stalled",
                "1 if requests have waited a minute beside an idle worker.",
                self.is_stalled().into(),
            );
        }
        if pool.async_workers > 0 {
            gauge(
                "oxphp_async_tasks_in_flight",
                "Async tasks, queued or running.",
                context.capabilities.calls.in_flight(),
            );
            gauge("oxphp_async_tasks_in_flight_limit", "How many there may be.", pool.async_in_flight());
        }
        self.pool.queue_stats().report(scrape);
        context.capabilities.page_caches.report(scrape);
        context.telemetry.instances.report(scrape);
        if context.config.shared.shared_metrics_enabled {
            context.capabilities.shared_objects.report(scrape);
        }
        context.account.report(scrape);
    }
}
