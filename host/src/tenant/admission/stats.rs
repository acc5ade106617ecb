//! The state of a tenant's queue at one moment, for metrics and the log.

use crate::telemetry::Scrape;

#[derive(Default)]
pub struct QueueStats {
    /// The requests that have one of the queue's slots. Parked requests are not counted.
    pub depth: u64,
    pub capacity: u64,
    pub budget_us: u64,
    pub ceiling_us: u64,
}

impl QueueStats {
    pub fn free_slots(&self) -> u64 {
        self.capacity - self.depth
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let mut gauge = |name, help, value: u64| scrape.gauge(name, help, &[], value as f64);
        gauge("oxphp_queue_depth", "Requests in the queue.", self.depth);
        gauge("oxphp_queue_capacity", "The queue's slots.", self.capacity);
        gauge("oxphp_admission_slots_available", "Those that are free.", self.free_slots());
        gauge("oxphp_admission_wait_budget_us", "How long a new request may wait.", self.budget_us);
        gauge("oxphp_admission_wait_budget_ceiling_us", "The most that that can be.", self.ceiling_us);
    }
}
