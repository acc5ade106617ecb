//! A tenant's counters, histograms and journal. They are registered by the tenant's name, and so survive reloads.

use super::journal::Journal;
use super::log::site_logs::SiteLogs;
use super::metrics::counts::{Counter, Latency};
use super::metrics::scrape::Scrape;
use super::usage::Usage;
use parking_lot::{Mutex, RwLock};
use prometheus::Histogram;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

/// A tenant's load is its use of the CPU over about this many seconds. The first is the one that Kraal shows, and the
/// others are those of `sys_getloadavg()`.
const LOAD_PERIODS: [f64; 4] = [10.0, 60.0, 300.0, 900.0];

static BY_NAME: Mutex<BTreeMap<String, Weak<Account>>> = Mutex::new(BTreeMap::new());

/// The accounts that have usage to collect. An idle tenant is not among them, and a removed one is kept alive here.
static UNBILLED: Mutex<Vec<Arc<Account>>> = Mutex::new(Vec::new());

pub struct Account {
    name: String,
    this: Weak<Self>,
    /// The site that is billed. Without one, no usage is kept.
    site: OnceLock<Box<str>>,
    opened: Instant,
    is_removed: AtomicBool,
    totals: Mutex<Totals>,
    latencies: [OnceLock<Option<Histogram>>; Latency::ALL.len()],
    pub journal: Journal,
    /// `None` unless the tenant has a `log_dir`.
    pub site_logs: RwLock<Option<Arc<SiteLogs>>>,
    /// When the site's disk was last measured for its bill, in minutes since 1970.
    pub disk_measured: AtomicU32,
}

/// A counter, its label's value and the worker's index.
type Key = (Counter, Option<&'static str>, Option<u32>);

/// An empty label is stored as `None`. An empty string's address is not mapped, which makes `memcmp` very slow.
fn key(counter: Counter, label: &'static str, worker: Option<u32>) -> Key {
    (counter, Some(label).filter(|label| !label.is_empty()), worker)
}

#[derive(Default)]
struct Totals {
    /// A counter takes memory only once the tenant has used it.
    counts: BTreeMap<Key, u64>,
    /// Exponential moving averages of CPU use in cores, and when they were last updated.
    load: Option<(Instant, [f64; 4])>,
    last_request: Option<Instant>,
    /// The usage since the last collection. While there is any, the account is in `UNBILLED`.
    unbilled: Option<Box<Usage>>,
}

impl Totals {
    /// The averages at `now`, with `more` CPU time that has just been used.
    fn loads(&self, now: Instant, more: Duration) -> [f64; 4] {
        let (at, cores) = self.load.unwrap_or((now, [0.0; 4]));
        let passed = (now - at).as_secs_f64();
        std::array::from_fn(|i| cores[i] * (-passed / LOAD_PERIODS[i]).exp() + more.as_secs_f64() / LOAD_PERIODS[i])
    }
}

impl Account {
    /// Returns the account of this name, and creates it if there is none.
    pub fn of(name: &str) -> Arc<Self> {
        let mut all = BY_NAME.lock();
        if let Some(account) = all.get(name).and_then(Weak::upgrade) {
            return account;
        }
        let account = Arc::new_cyclic(|this| Self {
            name: name.to_owned(),
            this: this.clone(),
            site: OnceLock::new(),
            opened: Instant::now(),
            is_removed: false.into(),
            totals: Mutex::default(),
            latencies: Default::default(),
            journal: Journal::default(),
            site_logs: RwLock::default(),
            disk_measured: AtomicU32::new(0),
        });
        all.insert(name.to_owned(), Arc::downgrade(&account));
        account
    }

    pub fn find(name: &str) -> Option<Arc<Self>> {
        BY_NAME.lock().get(name)?.upgrade()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Call it when the site is removed, so that the next site of this name gets a new account.
    pub fn release_name(&self) {
        if !self.is_removed.swap(true, Relaxed) {
            BY_NAME.lock().remove(&self.name);
        }
    }

    /// Registers the name again, for a site that is added back while its removed generation is still draining.
    pub fn reclaim_name(self: &Arc<Self>) {
        if self.is_removed.swap(false, Relaxed) {
            BY_NAME.lock().insert(self.name.clone(), Arc::downgrade(self));
        }
    }

    /// The value of the log field `site_removed`, which keeps a line out of the journal of the next site of this name.
    pub fn removal_mark(&self) -> Option<bool> {
        self.is_removed.load(Relaxed).then_some(true)
    }

    /// Like [`Account::removal_mark`], for a line about the site that had `name` at `time`.
    pub fn removal_mark_of(name: &str, time: Instant) -> Option<bool> {
        Self::find(name).is_none_or(|account| account.opened > time).then_some(true)
    }

    /// Bills `site` for all that is counted from now on. Another site under the same name has another account.
    pub fn bill_to(&self, site: &str) {
        self.site.get_or_init(|| site.into());
    }

    /// Gives `collect` each site that has used something since the last call, and what it has used.
    pub fn collect_usage(mut collect: impl FnMut(&str, &Usage)) {
        let accounts = std::mem::take(&mut *UNBILLED.lock());
        for account in accounts {
            let usage = account.totals.lock().unbilled.take();
            if let (Some(site), Some(usage)) = (account.site.get(), usage) {
                collect(site, &usage);
            }
        }
    }

    fn add_to(&self, totals: &mut Totals, counter: Counter, label: &'static str, amount: u64) {
        *totals.counts.entry(key(counter, label, None)).or_default() += amount;
        if let (Some(usage), Some(_)) = (Usage::of(counter, label, amount), self.site.get()) {
            let list = || {
                UNBILLED.lock().extend(self.this.upgrade());
                Box::default()
            };
            totals.unbilled.get_or_insert_with(list).add(&usage);
        }
    }

    pub fn count(&self, counter: Counter) {
        self.add(counter, "", 1);
    }

    /// Adds to a counter. `label` is empty for a counter that has none.
    pub fn add(&self, counter: Counter, label: &'static str, amount: u64) {
        self.add_to(&mut self.totals.lock(), counter, label, amount);
    }

    pub fn count_for_worker(&self, counter: Counter, label: &'static str, index: u32) {
        *self.totals.lock().counts.entry(key(counter, label, Some(index))).or_default() += 1;
    }

    pub fn add_time(&self, counter: Counter, time: Duration) {
        self.add(counter, "", time.as_nanos().try_into().unwrap_or(0));
    }

    pub fn add_cpu(&self, time: Duration, now: Instant) {
        self.add_time(Counter::Cpu, time);
        let totals = &mut *self.totals.lock();
        totals.load = Some((now, totals.loads(now, time)));
    }

    pub fn count_request(&self, method: &'static str, now: Instant) {
        let totals = &mut *self.totals.lock();
        totals.last_request = Some(now);
        for (counter, label) in [(Counter::Requests, ""), (Counter::ByMethod, method)] {
            self.add_to(totals, counter, label, 1);
        }
    }

    pub fn observe(&self, latency: Latency, time: Duration) {
        if let Some(histogram) = self.latencies[latency as usize].get_or_init(|| latency.histogram()) {
            histogram.observe(time.as_secs_f64() * 1e6);
        }
    }

    /// Returns the tenant's recent CPU use, in cores.
    pub fn load(&self) -> f64 {
        self.totals.lock().loads(Instant::now(), Duration::ZERO)[0]
    }

    /// Returns the same over 1, 5 and 15 minutes.
    pub fn load_averages(&self) -> [f64; 3] {
        let [_, averages @ ..] = self.totals.lock().loads(Instant::now(), Duration::ZERO);
        averages
    }

    /// Whether the tenant has had a request or used the CPU within the last `time`.
    pub fn was_active_within(&self, time: Duration) -> bool {
        let totals = self.totals.lock();
        totals.last_request.max(totals.load.map(|(at, _)| at)).is_some_and(|at| at.elapsed() < time)
    }

    /// Returns a counter's values, by the value of its label.
    pub fn counts_of(&self, wanted: Counter) -> BTreeMap<&'static str, u64> {
        let counts = &self.totals.lock().counts;
        counts
            .iter()
            .filter(|(key, _)| key.0 == wanted)
            .map(|(key, count)| (key.1.unwrap_or_default(), *count))
            .collect()
    }

    pub fn report(&self, scrape: &mut Scrape) {
        let mut counts = self.totals.lock().counts.clone();
        for (counter, flow) in [(Counter::RequestBytes, "requests"), (Counter::ResponseBytes, "responses")] {
            counts.insert((counter, None, None), counts.get(&key(Counter::Network, flow, None)).copied().unwrap_or(0));
        }
        for counter in Counter::ALL {
            for label in counter.definition().from_zero {
                counts.entry(key(*counter, label, None)).or_default();
            }
        }
        for ((counter, label, worker), count) in counts {
            let definition = counter.definition();
            let worker = worker.map(|index| index.to_string()).unwrap_or_default();
            let labels = [("worker_id", worker.as_str()), (definition.label, label.unwrap_or_default())];
            scrape.counter(definition.name, definition.help, &labels, count as f64 / definition.unit());
        }
        for histogram in self.latencies.iter().filter_map(OnceLock::get).flatten() {
            scrape.histogram(histogram, &[]);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut all = BY_NAME.lock();
        if all.get(&self.name).is_some_and(|latest| latest.strong_count() == 0) {
            all.remove(&self.name);
        }
    }
}
