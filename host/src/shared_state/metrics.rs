//! The `oxphp_shared_*` series.

use super::Id;
use super::object::{Body, Kind};
use super::store::{Object, ObjectStore, Table};
use crate::telemetry::Scrape;

/// For each type, only this many of the oldest objects get series of their own.
const MAX_OBJECTS_SHOWN: u64 = 20;

#[derive(Clone, Copy, Default)]
pub struct KindStats {
    pub objects: u64,
    pub bytes: u64,
    /// Includes the operations on objects that have been freed.
    pub operations: u64,
}

impl Table {
    /// The totals of each kind of object, in the order of `Kind::ALL`.
    pub fn stats(&self) -> [KindStats; Kind::ALL.len()] {
        let mut all = self.operations.map(|operations| KindStats { operations, ..KindStats::default() });
        for (_, object) in self.listed() {
            let KindStats { objects, bytes, .. } = &mut all[object.kind as usize];
            *objects += 1;
            *bytes += object.bytes();
        }
        all
    }
}

impl ObjectStore {
    pub fn report(&self, scrape: &mut Scrape) {
        let Some(stats) = self.with(|table| table.has_been_used().then(|| table.stats())) else { return };
        scrape.gauge("oxphp_shared_total_bytes", "The size of its shared objects.", &[], self.memory.used() as f64);
        for (kind, (used, limit)) in ["entries", "bytes"].into_iter().zip(self.usage()) {
            let part = used as f64 / limit as f64;
            scrape.gauge("oxphp_shared_capacity_saturation", "The part of the limit in use.", &[("kind", kind)], part);
        }
        for (KindStats { objects, bytes, operations }, kind) in stats.into_iter().zip(Kind::ALL) {
            let labels = &[("type", kind.name())];
            scrape.gauge("oxphp_shared_objects_total", "Its shared objects.", labels, objects as f64);
            scrape.gauge("oxphp_shared_bytes", "Their size.", labels, bytes as f64);
            scrape.counter("oxphp_shared_operations_total", "Operations on them.", labels, operations as f64);
        }
        self.with(|table| {
            let mut shown = [0; Kind::ALL.len()];
            for (id, object) in table.listed() {
                shown[object.kind as usize] += 1;
                if shown[object.kind as usize] <= MAX_OBJECTS_SHOWN {
                    report_object(id, object, table.wait_queue.counts(id), scrape);
                }
            }
        });
    }
}

fn report_object(id: Id, object: &Object, (senders, others): (u64, u64), scrape: &mut Scrape) {
    let kind = object.kind.name().to_lowercase();
    let id = id.to_string();
    let own = (&*format!("{kind}_id"), &*id);
    let mut add = |name: &str, help, reason, value: f64| {
        let add = if name.ends_with("_total") { Scrape::counter } else { Scrape::gauge };
        add(scrape, &format!("oxphp_shared_{kind}_{name}"), help, &[own, ("reason", reason)], value);
    };
    match &object.body {
        Body::Number(_) | Body::Cell(_) => {}
        Body::Channel(channel) => {
            add("count", "Items that wait in it.", "", channel.count() as f64);
            add("senders_blocked", "Tasks that wait for room.", "", senders as f64);
            add("receivers_blocked", "Tasks that wait for an item.", "", others as f64);
            add("items_sent_total", "Items that it has taken.", "", channel.sent as f64);
            add("items_dropped_total", "Items that it has refused for being closed.", "", channel.dropped as f64);
        }
        Body::Dictionary(map) => {
            add("entries", "Its keys.", "", map.entries().len() as f64);
            add("max_entries", "How many it may have; 0 for any number.", "", map.bound().unwrap_or(0) as f64);
            add("saturation", "The part of those that it has.", "", map.saturation());
        }
        Body::Pool(pool) => {
            add("count", "Its resources.", "", (pool.in_use + pool.all_idle()) as f64);
            add("in_use", "Those in use.", "", pool.in_use as f64);
            add("idle", "Those that are idle.", "", pool.all_idle() as f64);
            add("waiting", "Tasks that wait for one.", "", others as f64);
            add("acquire_total", "Times that one was acquired.", "", pool.acquired as f64);
            for (reason, count) in ["idle_timeout", "evict", "shutdown"].into_iter().zip(pool.evicted) {
                add("evicted_total", "Idle ones that were let go.", reason, count as f64);
            }
            if let Some(waits) = &pool.waits {
                scrape.histogram(waits, &[own]);
            }
        }
    }
}
