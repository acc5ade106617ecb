//! Per-instance statistics, for the metrics.

use crate::telemetry::{Account, Counter, Latency, Scrape};
use crate::wit::TaskId;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub struct InstanceStats {
    pub index: u32,
    is_worker: bool,
    account: Arc<Account>,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The requests in flight, each with its start time.
    in_flight: BTreeMap<TaskId, Instant>,
    requests: u64,
    heap_bytes: u64,
}

/// A tenant's instances by index. One that is retiring stays listed until it ends, or another takes its index.
#[derive(Default)]
pub struct InstanceRegistry(Mutex<BTreeMap<u32, Weak<InstanceStats>>>);

impl InstanceRegistry {
    pub fn register(&self, index: u32, is_worker: bool, account: Arc<Account>) -> Arc<InstanceStats> {
        let stats =
            Arc::new(InstanceStats { index, is_worker, account, started: Instant::now(), state: Mutex::default() });
        self.0.lock().insert(index, Arc::downgrade(&stats));
        stats
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let all = Vec::from_iter(self.0.lock().values().filter_map(Weak::upgrade));
        let busy = all.iter().filter(|stats| !stats.state.lock().in_flight.is_empty()).count();
        scrape.gauge("oxphp_workers_current", "Instances that serve requests.", &[], all.len() as f64);
        scrape.gauge("oxphp_busy_workers", "Those that have a request.", &[], busy as f64);
        scrape.gauge("oxphp_workers_idle", "Those that have none.", &[], (all.len() - busy) as f64);
        for stats in all {
            stats.report(scrape);
        }
    }
}

impl InstanceStats {
    pub fn begin(&self, task: TaskId, now: Instant) {
        let state = &mut *self.state.lock();
        state.in_flight.insert(task, now);
        state.requests += 1;
    }

    /// Records the end of a request. `keeps_running` is whether the worker goes on to serve more.
    pub fn end(&self, task: TaskId, keeps_running: bool) {
        if let Some(start) = self.state.lock().in_flight.remove(&task).filter(|_| self.is_worker) {
            self.account.observe(Latency::Handler, start.elapsed());
            self.account.count(Counter::WorkerRequests);
            self.account.add(Counter::SoftResets, "", keeps_running.into());
        }
    }

    pub fn set_heap_bytes(&self, bytes: u64) {
        self.state.lock().heap_bytes = bytes;
    }

    fn report(&self, scrape: &mut Scrape) {
        let state = self.state.lock();
        let index = self.index.to_string();
        let age = state.in_flight.values().next().map_or(0.0, |start| start.elapsed().as_secs_f64());
        scrape.gauge(
            "oxphp_worker_request_age_seconds",
            "The age of its oldest request.",
            &[("worker_id", &index)],
            age,
        );
        let mut gauge = |name, help, value| scrape.gauge(name, help, &[("worker", &index)], value);
        if self.is_worker {
            gauge("oxphp_worker_memory_bytes", "PHP's heap, as its last request ended.", state.heap_bytes as f64);
            gauge("oxphp_worker_uptime_seconds", "Its age.", self.started.elapsed().as_secs_f64());
            gauge("oxphp_worker_requests_count", "The requests that it has begun.", state.requests as f64);
            gauge("oxphp_worker_request_fibers_active", "Its requests in flight.", state.in_flight.len() as f64);
        }
    }
}
