//! The store behind APCu's functions. A tenant's instances share it, and it outlives them.

use super::tasks::Tasks;
use crate::config::Limit;
use crate::limits::quota::{Permit, Quota};
use crate::shared_state::{Handles, KeyLocks};
use crate::telemetry::TenantLog;
use crate::wit::cache::{self, Condition, Entry, LockOutcome, Totals};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};
use wasmtime::component::HasData;

/// Without `apc.shm_size`, the capacity is an eighth of the tenant's memory, up to this.
const DEFAULT_MAX_BYTES: u64 = 128 << 20;
const MAX_KEY_BYTES: usize = 128 << 10;
const BYTES_FOR_AN_ENTRY: usize = 224;

/// A batch of entries ends once it has this many bytes, counting each entry's overhead.
const BATCH_BYTES: usize = 64 << 10;

pub struct Cache {
    entries: BTreeMap<Vec<u8>, Stored>,
    locks: KeyLocks,
    memory: Arc<Quota>,
    /// Counts the entries' bytes, within `memory`.
    size: Arc<Quota>,
    capacity: u64,
    max_capacity: u64,
    /// When the cache is full, entries with no lifetime are evicted if they have been unused for this long.
    max_idle: Option<Duration>,
    counts: Counts,
}

struct Counts {
    since: Instant,
    hits: u64,
    misses: u64,
    inserts: u64,
    expunges: u64,
}

impl Counts {
    fn new() -> Self {
        Self { since: Instant::now(), hits: 0, misses: 0, inserts: 0, expunges: 0 }
    }
}

struct Stored {
    value: Vec<u8>,
    history: History,
    charge: Permit,
}

#[derive(Clone, Copy)]
struct History {
    created: Instant,
    modified: Instant,
    accessed: Instant,
    /// The time to live, in seconds. With 0 the entry never expires.
    lifetime: u32,
    hits: u64,
}

fn unix_seconds(time: Instant) -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(time.elapsed()).as_secs()
}

impl Stored {
    fn is_alive(&self) -> bool {
        let History { created, lifetime, .. } = self.history;
        lifetime == 0 || created.elapsed() < Duration::from_secs(lifetime.into())
    }

    fn is_idle_for(&self, time: Duration) -> bool {
        self.history.lifetime == 0 && self.history.accessed.elapsed() >= time
    }

    fn describe(&self, key: Vec<u8>) -> Entry {
        let History { created, modified, accessed, lifetime, hits } = self.history;
        let [created, modified, accessed] = [created, modified, accessed].map(unix_seconds);
        let size = self.charge.amount().try_into().unwrap_or(u32::MAX);
        Entry { key, size, lifetime, created, modified, accessed, hits }
    }
}

impl Cache {
    pub fn new(memory: &Arc<Quota>, limit: Option<u64>) -> Self {
        Self {
            entries: BTreeMap::new(),
            locks: KeyLocks::default(),
            memory: memory.clone(),
            size: Quota::new(Limit::Memory, None::<u64>).within(memory).into(),
            capacity: limit.map_or(DEFAULT_MAX_BYTES, |all| DEFAULT_MAX_BYTES.min(all / 8)),
            max_capacity: limit.map_or(u64::MAX, |all| all / 2),
            max_idle: None,
            counts: Counts::new(),
        }
    }

    fn find(&self, key: &[u8]) -> Option<&Stored> {
        self.entries.get(key).filter(|stored| stored.is_alive())
    }

    /// Charges for a new entry. If the cache is full, expired and idle entries are evicted. That scan is slow, so unless
    /// it frees an eighth of the capacity, the whole cache is cleared.
    ///
    /// Nothing is evicted when it is the tenant or the server that is short of memory, since others may have caused
    /// that.
    fn make_room(&mut self, bytes: u64) -> Option<Permit> {
        if bytes > self.capacity {
            return None;
        } else if self.size.used() + bytes > self.capacity {
            let max_idle = self.max_idle;
            self.entries
                .retain(|_, stored| stored.is_alive() && !max_idle.is_some_and(|time| stored.is_idle_for(time)));
            if self.size.used() + bytes.max(self.capacity / 8) > self.capacity {
                self.entries.clear();
                self.counts.expunges += 1;
            }
        }
        self.size.take(bytes).ok()
    }
}

pub struct CacheView<'a> {
    pub cache: &'a Mutex<Cache>,
    pub handles: &'a mut Handles,
    pub tasks: &'a Tasks,
    pub log: &'a TenantLog,
}

pub struct HasCache;

impl HasData for HasCache {
    type Data<'a> = CacheView<'a>;
}

impl cache::Host for CacheView<'_> {
    fn configure(&mut self, capacity: Option<u64>, idle_seconds: u32) {
        let cache = &mut *self.cache.lock();
        cache.capacity = capacity.map_or(cache.capacity, |wanted| wanted.min(cache.max_capacity));
        cache.max_idle = (idle_seconds > 0).then(|| Duration::from_secs(idle_seconds.into()));
    }

    fn get(&mut self, key: Vec<u8>, is_counted: bool) -> Option<Vec<u8>> {
        let Cache { entries, counts, .. } = &mut *self.cache.lock();
        let Some(stored) = entries.get_mut(&key).filter(|stored| stored.is_alive()) else {
            counts.misses += u64::from(is_counted);
            return None;
        };
        if is_counted {
            counts.hits += 1;
            stored.history.hits += 1;
            stored.history.accessed = Instant::now();
        }
        Some(stored.value.clone())
    }

    fn describe(&mut self, key: Vec<u8>) -> Option<Entry> {
        Some(self.cache.lock().find(&key)?.describe(key))
    }

    fn stage(&mut self, part: Vec<u8>) -> bool {
        self.handles.stage(&part).is_ok()
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>, lifetime: Option<u32>, only_if: Condition) -> bool {
        self.handles.tie_to_process();
        let value = value.map(|last_part| self.handles.after_staged(last_part));
        let cache = &mut *self.cache.lock();
        let old = cache.find(&key);
        let holds = match only_if {
            Condition::Always => true,
            Condition::Absent => old.is_none(),
            Condition::Present => old.is_some(),
            Condition::EqualTo(expected) => old.is_some_and(|old| old.value == expected),
        };
        if !holds || key.len() > MAX_KEY_BYTES {
            return false;
        }
        let now = Instant::now();
        let updated = old.filter(|_| lifetime.is_none()).map(|old| History { modified: now, ..old.history });
        let Some(value) = value else {
            cache.entries.remove(&key);
            return true;
        };
        let Some(charge) = cache.make_room((key.len() + value.len() + BYTES_FOR_AN_ENTRY) as u64) else {
            self.log.limit_reached(Limit::Memory, "refused to keep a value for APCu");
            return false;
        };
        cache.counts.inserts += u64::from(updated.is_none());
        let new = History { created: now, modified: now, accessed: now, lifetime: lifetime.unwrap_or(0), hits: 0 };
        cache.entries.insert(key, Stored { value, history: updated.unwrap_or(new), charge });
        true
    }

    fn try_lock(&mut self, key: Vec<u8>) -> LockOutcome {
        let cache = self.cache.lock();
        let charge = cache.memory.take_for(3 * key.len() as u64 + BYTES_FOR_AN_ENTRY as u64, self.log, "an APCu lock");
        let task = self.tasks.current_id().ok().filter(|task| !self.handles.has_key_lock(*task, &key));
        let Some((task, charge)) = task.zip(charge) else { return LockOutcome::Refused };
        let Some(lock) = cache.locks.try_lock(key, charge) else { return LockOutcome::Busy };
        self.handles.keep_key_lock(task, lock);
        LockOutcome::Locked
    }

    fn unlock(&mut self, key: Vec<u8>) {
        if let Ok(task) = self.tasks.current_id() {
            self.handles.drop_key_lock(task, &key);
        }
    }

    fn entries(&mut self, first_key: Vec<u8>) -> Vec<Entry> {
        let cache = self.cache.lock();
        let alive = cache.entries.range(first_key..).filter(|(_, stored)| stored.is_alive());
        let batch = alive.scan(0, |bytes, (key, stored)| {
            let fits = *bytes < BATCH_BYTES;
            *bytes += key.len() + BYTES_FOR_AN_ENTRY;
            fits.then(|| stored.describe(key.clone()))
        });
        batch.collect()
    }

    fn clear(&mut self) {
        let cache = &mut *self.cache.lock();
        cache.entries.clear();
        cache.counts = Counts::new();
    }

    fn measure(&mut self) -> Totals {
        let cache = self.cache.lock();
        let Counts { since, hits, misses, inserts, expunges } = cache.counts;
        let (capacity, size, entries) = (cache.capacity, cache.size.used(), cache.entries.len() as u64);
        Totals { capacity, size, entries, hits, misses, inserts, expunges, started: unix_seconds(since) }
    }
}
