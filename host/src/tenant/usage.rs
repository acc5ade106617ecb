//! What a tenant is using, beside its limits.

use super::Tenant;
use crate::config::Mode;
use crate::telemetry::Sheet;
use serde::Serialize;
use std::time::Duration;

/// After this long with no instance and no request, a tenant is left out of scrapes and of the status page.
const IDLE_AFTER: Duration = Duration::from_secs(600);

#[derive(Serialize)]
pub struct Usage {
    /// The setting that raises the limit.
    pub setting: &'static str,
    pub used: f64,
    pub limit: Option<f64>,
}

impl Tenant {
    /// In a scrape, and in the status.
    pub fn is_worth_showing(&self) -> bool {
        self.grants.instances.used() > 0 || self.grants.account.was_active_within(IDLE_AFTER) || self.is_out_of_order()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let (grants, workers) = (&self.grants, self.grants.config.pool.workers.max as u64);
        let quotas = grants.own_quotas().into_iter().chain([&self.requests]).map(|quota| quota.reading());
        let counted = [("workers", self.pool.places() as u64, Some(workers))].into_iter().chain(quotas);
        let counted = counted.chain(grants.disk.readings().into_iter().flatten()).map(|(setting, used, limit)| Usage {
            setting,
            used: used as f64,
            limit: limit.map(|limit| limit as f64),
        });
        let cpu = Usage { setting: "limits.cpu", used: grants.account.load(), limit: grants.config.limits.cpu };
        [cpu].into_iter().chain(counted).collect()
    }

    pub fn report(&self, sheet: &mut Sheet) {
        let (grants, pool) = (&self.grants, &self.grants.config.pool);
        grants.config.name.clone_into(&mut sheet.tenant);
        for Usage { setting, used, limit } in self.usage() {
            sheet.gauge("kraal_usage", "What it is using, in the unit of the limit.", &[("limit", setting)], used);
            limit.inspect(|limit| sheet.gauge("kraal_limit", "What it may use.", &[("limit", setting)], *limit));
        }
        let mut gauge = |name, help, value: u64| sheet.gauge(name, help, &[], value as f64);
        gauge("kraal_instances", "Its instances of all kinds.", grants.instances.used());
        gauge("kraal_broken", "1 if it answers 503 for a fault of its own.", self.is_out_of_order().into());
        gauge("oxphp_pending_requests", "Requests to PHP, queued or running.", self.requests.used());
        gauge("oxphp_workers_min", "The least of `workers`.", pool.workers.min as u64);
        gauge("oxphp_workers_max", "The most of `workers`.", pool.workers.max as u64);
        if grants.config.site.mode == Mode::Worker {
            gauge("oxphp_worker_mode_enabled", "1 in worker mode.", 1);
            gauge(
                "oxphp_pool_stalled",
                "1 if requests have waited a minute beside an idle worker.",
                self.is_stalled().into(),
            );
        }
        if pool.async_workers > 0 {
            gauge("oxphp_async_tasks_in_flight", "Async tasks, queued or running.", grants.calls.in_flight());
            gauge("oxphp_async_tasks_in_flight_limit", "How many there may be.", pool.async_in_flight());
        }
        self.pool.queue_reading().report(sheet);
        grants.roster.report(sheet);
        if grants.config.shared.shared_metrics_enabled {
            grants.space.report(sheet);
        }
        grants.account.report(sheet);
    }

    pub fn is_out_of_order(&self) -> bool {
        !self.grants.config.is_sound || self.is_broken()
    }
}
