//! The store behind APCu's functions. A tenant's instances share it, and it outlives them.

use crate::config::Limit;
use crate::limits::quota::{Permit, Quota};
use crate::shared_state::Handles;
use crate::telemetry::TenantLog;
use crate::wit::cache::{self, Condition, Entry};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};
use wasmtime::component::HasData;

const MAX_BYTES: u64 = 128 << 20;
const MAX_KEY_BYTES: usize = 4096;
const BYTES_FOR_AN_ENTRY: usize = 192;
const ENTRIES_AT_ONCE: usize = 256;

pub struct Cache {
    entries: BTreeMap<Vec<u8>, Stored>,
    quota: Arc<Quota>,
    capacity: u64,
}

struct Stored {
    value: Vec<u8>,
    since: Instant,
    /// The time to live, in seconds. With 0 the entry never expires.
    lifetime: u32,
    hits: u64,
    charge: Permit,
}

impl Stored {
    fn is_alive(&self) -> bool {
        self.lifetime == 0 || self.since.elapsed() < Duration::from_secs(self.lifetime.into())
    }
}

impl Cache {
    pub fn new(memory: &Arc<Quota>, limit: Option<u64>) -> Self {
        let capacity = limit.map_or(MAX_BYTES, |all| MAX_BYTES.min(all / 8));
        Self {
            entries: BTreeMap::new(),
            quota: Quota::new(Limit::Memory, Some(capacity)).within(memory).into(),
            capacity,
        }
    }

    /// Charges for a new entry. If the cache is full, expired entries are evicted. That scan is slow, so unless it
    /// frees an eighth of the capacity, the whole cache is cleared.
    ///
    /// Nothing is evicted when it is the tenant or the server that is short of memory, since others may have caused
    /// that.
    fn make_room(&mut self, bytes: u64) -> Option<Permit> {
        if bytes <= self.capacity && self.quota.used() + bytes > self.capacity {
            self.entries.retain(|_, stored| stored.is_alive());
            if self.quota.used() + bytes.max(self.capacity / 8) > self.capacity {
                self.entries.clear();
            }
        }
        self.quota.take(bytes).ok()
    }
}

pub struct CacheView<'a> {
    pub cache: &'a Mutex<Cache>,
    pub handles: &'a mut Handles,
    pub log: &'a TenantLog,
}

pub struct HasCache;

impl HasData for HasCache {
    type Data<'a> = CacheView<'a>;
}

impl cache::Host for CacheView<'_> {
    fn get(&mut self, key: Vec<u8>) -> Option<Vec<u8>> {
        let cache = &mut *self.cache.lock();
        let stored = cache.entries.get_mut(&key).filter(|stored| stored.is_alive())?;
        stored.hits += 1;
        Some(stored.value.clone())
    }

    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>, lifetime: Option<u32>, only_if: Condition) -> bool {
        self.handles.tie_to_process();
        let cache = &mut *self.cache.lock();
        let old = cache.entries.get(&key).filter(|stored| stored.is_alive());
        let holds = match only_if {
            Condition::Always => true,
            Condition::Absent => old.is_none(),
            Condition::Present => old.is_some(),
            Condition::EqualTo(expected) => old.is_some_and(|old| old.value == expected),
        };
        if !holds || key.len() > MAX_KEY_BYTES {
            return false;
        }
        let kept = old.filter(|_| lifetime.is_none()).map(|old| (old.since, old.lifetime));
        let (since, lifetime) = kept.unwrap_or_else(|| (Instant::now(), lifetime.unwrap_or(0)));
        let Some(value) = value else {
            cache.entries.remove(&key);
            return true;
        };
        let Some(charge) = cache.make_room((key.len() + value.len() + BYTES_FOR_AN_ENTRY) as u64) else {
            self.log.limit_reached(Limit::Memory, "refused to keep a value for APCu");
            return false;
        };
        cache.entries.insert(key, Stored { value, since, lifetime, hits: 0, charge });
        true
    }

    fn entries(&mut self, first_key: Vec<u8>) -> Vec<Entry> {
        let cache = self.cache.lock();
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let describe = |(key, stored): (&Vec<u8>, &Stored)| Entry {
            key: key.clone(),
            size: stored.charge.amount().try_into().unwrap_or(u32::MAX),
            lifetime: stored.lifetime,
            created: now.saturating_sub(stored.since.elapsed()).as_secs(),
            hits: stored.hits,
        };
        cache
            .entries
            .range(first_key..)
            .filter(|(_, stored)| stored.is_alive())
            .take(ENTRIES_AT_ONCE)
            .map(describe)
            .collect()
    }

    fn clear(&mut self) {
        self.cache.lock().entries.clear();
    }

    fn capacity(&mut self) -> u64 {
        self.cache.lock().capacity
    }
}
