//! What a tenant is using, beside its limits.

use super::Tenant;
use crate::config::Limit;
use crate::config::Mode;
use crate::telemetry::Scrape;
use serde::Serialize;
use std::time::Duration;

/// After this long with no instance and no request, a tenant is left out of scrapes and of the status page.
const IDLE_AFTER: Duration = Duration::from_secs(600);

#[derive(Serialize)]
pub struct Usage {
    /// The setting that raises the limit.
    pub setting: Limit,
    pub used: f64,
    pub limit: Option<f64>,
}

impl Tenant {
    /// In a scrape, and in the status.
    pub fn is_worth_showing(&self) -> bool {
        self.context.quotas.instances.used() > 0
            || self.context.account.was_active_within(IDLE_AFTER)
            || self.is_out_of_order()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let (context, workers) = (&self.context, self.context.config.pool.workers.max as u64);
        let quotas = context.quotas.configured().into_iter().chain([&self.requests]).map(|quota| quota.reading());
        let counted = [(Limit::Workers, self.pool.places() as u64, Some(workers))].into_iter().chain(quotas);
        let counted = counted
            .chain(context.disk.readings().into_iter().flatten())
            .map(|(setting, used, limit)| Usage { setting, used: used as f64, limit: limit.map(|limit| limit as f64) });
        let cpu = Usage { setting: Limit::Cpu, used: context.account.load(), limit: context.config.limits.cpu };
        [cpu].into_iter().chain(counted).collect()
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let (context, pool) = (&self.context, &self.context.config.pool);
        context.config.name.clone_into(&mut scrape.tenant);
        for Usage { setting, used, limit } in self.usage() {
            scrape.gauge(
                "kraal_usage",
                "What it is using, in the unit of the limit.",
                &[("limit", setting.key())],
                used,
            );
            limit.inspect(|limit| scrape.gauge("kraal_limit", "What it may use.", &[("limit", setting.key())], *limit));
        }
        let mut gauge = |name, help, value: u64| scrape.gauge(name, help, &[], value as f64);
        gauge("kraal_instances", "Its instances of all kinds.", context.quotas.instances.used());
        gauge("kraal_broken", "1 if it answers 503 for a fault of its own.", self.is_out_of_order().into());
        gauge("oxphp_pending_requests", "Requests to PHP, queued or running.", self.requests.used());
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
            gauge("oxphp_async_tasks_in_flight", "Async tasks, queued or running.", context.calls.in_flight());
            gauge("oxphp_async_tasks_in_flight_limit", "How many there may be.", pool.async_in_flight());
        }
        self.pool.queue_reading().report(scrape);
        context.roster.report(scrape);
        if context.config.shared.shared_metrics_enabled {
            context.space.report(scrape);
        }
        context.account.report(scrape);
    }

    pub fn is_out_of_order(&self) -> bool {
        !self.context.config.is_sound || self.is_broken()
    }
}
