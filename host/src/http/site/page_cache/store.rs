//! A site's pages in memory: finding, evicting and purging them.

use super::fills::Fills;
use super::key::Key;
use super::page::{Freshness, Page};
use crate::capability::page_cache::{Pages, Purge};
use crate::context::TenantContext;
use crate::limits::quota::{Permit, Quota};
use crate::limits::{Cache, Depth};
use hyper::HeaderMap;
use parking_lot::{RwLock, RwLockWriteGuard};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The cache may take 1/N of its tenant's memory.
const MEMORY_PARTS: u64 = 4;

/// The size of the cache of a tenant that has no memory limit.
const MAX_BYTES_WITHOUT_LIMIT: u64 = 256 << 20;

/// What the cache keeps while memory is tight but nothing is refused, up to a quarter of its own limit.
const RESERVE_BYTES: u64 = 8 << 20;

/// These two bound how long a sweep or a look-up holds the lock.
const MAX_PAGES: usize = 50_000;
const MAX_PAGES_FOR_A_URL: usize = 64;

/// A purge lets others have the lock after this many URLs. PHP can purge in a loop, and those who wait are the HTTP
/// threads of all tenants.
const PURGE_BATCH: usize = 64;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Purges of single targets are counted in this many groups, so that a site's POSTs seldom spoil another page's fill.
const PURGE_GROUPS: usize = 256;

pub struct Store {
    index: RwLock<Index>,
    quota: Arc<Quota>,
    tenants_memory: Arc<Quota>,
    pub fills: Arc<Fills>,
}

type ByUrl = BTreeMap<Box<[u8]>, Vec<Arc<Page>>>;

struct Index {
    /// The pages of each URL, oldest first.
    by_url: ByUrl,
    pages: usize,
    /// The URL that eviction has last passed, as the hand of a clock.
    hand: Box<[u8]>,
    prefix_purges: u64,
    target_purges: [u32; PURGE_GROUPS],
}

/// The counts of the purges that could concern a URL. A page is stored only if they have not changed since its script
/// started, since it may otherwise show what was there before an edit.
#[derive(Clone, Copy, PartialEq)]
pub struct Ticket(u64, u32);

/// `url` may be a key's, or a target alone.
fn group_of(url: &[u8]) -> usize {
    crc32fast::hash(url.split(|byte| *byte == 0).next().unwrap_or_default()) as usize % PURGE_GROUPS
}

impl Index {
    fn ticket(&self, key: &Key) -> Ticket {
        Ticket(self.prefix_purges, self.target_purges[group_of(key.url())])
    }

    /// The caller drops the result once it has released the lock.
    fn remove(&mut self, url: &[u8]) -> Vec<Arc<Page>> {
        let pages = self.by_url.remove(url).unwrap_or_default();
        self.pages -= pages.len();
        pages
    }

    /// Removes the next URL after the hand that has not been served since the hand last passed it.
    fn evict(&mut self) -> Option<Vec<Arc<Page>>> {
        let ahead = self.by_url.range::<[u8], _>((Bound::Excluded(&*self.hand), Bound::Unbounded));
        let is_unused =
            |pages: &[Arc<Page>]| pages.iter().filter(|it| it.is_referenced.swap(false, Relaxed)).count() == 0;
        let (url, _) = ahead.chain(&self.by_url).chain(&self.by_url).find(|(_, pages)| is_unused(pages))?;
        let url = url.clone();
        let pages = self.remove(&url);
        self.hand = url;
        Some(pages)
    }
}

impl Store {
    /// Creates a store that purges reach, and that gives way when memory is short.
    pub fn open(context: &TenantContext) -> Arc<Self> {
        let memory = &context.quotas.memory;
        let most = if memory.limit().is_some() { u64::MAX } else { MAX_BYTES_WITHOUT_LIMIT };
        let store = Arc::new(Self {
            index: RwLock::new(Index {
                by_url: ByUrl::new(),
                pages: 0,
                hand: Box::default(),
                prefix_purges: 0,
                target_purges: [0; PURGE_GROUPS],
            }),
            quota: Quota::fraction(memory, MEMORY_PARTS, most),
            tenants_memory: memory.clone(),
            fills: Arc::default(),
        });
        let weak = Arc::downgrade(&store);
        context.capabilities.page_caches.add(weak.clone());
        memory.add_cache(weak.clone());
        tokio::spawn(sweep(weak));
        store
    }

    /// Asks `choose` about the pages of the key's URL, newest first.
    pub fn find_map<T>(&self, key: &Key, choose: impl FnMut(&Arc<Page>) -> Option<T>) -> Option<T> {
        self.index.read().by_url.get(key.url())?.iter().rev().find_map(choose)
    }

    pub fn ticket(&self, key: &Key) -> Ticket {
        self.index.read().ticket(key)
    }

    /// Evicts pages until `bytes` fit. While the tenant or the server is short of memory, they must fit in the reserve.
    pub fn make_room(&self, bytes: u64) -> Option<Permit> {
        if self.quota.limit().is_some_and(|limit| bytes > limit / 2) {
            return None;
        }
        while !self.has_room(bytes) {
            self.shrink(Depth::All).then_some(())?;
        }
        self.quota.take(bytes).ok()
    }

    /// Like [`Store::make_room`], for what is not worth a page's eviction.
    pub fn take_spare_room(&self, bytes: u64) -> Option<Permit> {
        self.has_room(bytes).then(|| self.quota.take(bytes).ok())?
    }

    fn has_room(&self, bytes: u64) -> bool {
        let is_tight = self.tenants_memory.is_mostly_used() || self.tenants_memory.is_server_tight();
        self.quota.unused() >= bytes && !(is_tight && self.exceeds_reserve(bytes))
    }

    fn exceeds_reserve(&self, more: u64) -> bool {
        self.quota.used() + more > RESERVE_BYTES.min(self.quota.limit().unwrap_or(u64::MAX) / 4)
    }

    /// Stores a page in place of those that its request would have got. Returns false if a purge has overtaken it.
    pub fn insert(&self, key: &Key, headers: &HeaderMap, page: Arc<Page>, ticket: Ticket) -> bool {
        let index = &mut *self.index.write();
        if index.ticket(key) != ticket {
            return false;
        }
        let mut pages = index.remove(key.url());
        pages.retain(|old| old.route != page.route || !old.is_selected_by(key, headers));
        if pages.len() == MAX_PAGES_FOR_A_URL {
            pages.remove(pages.iter().position(|old| !old.is_referenced.swap(false, Relaxed)).unwrap_or(0));
        }
        pages.push(page);
        while index.pages + pages.len() > MAX_PAGES && index.evict().is_some() {}
        index.pages += pages.len();
        index.by_url.insert(key.url().into(), pages);
        true
    }

    pub fn forget(&self, key: &Key, page: &Arc<Page>) {
        let index = &mut *self.index.write();
        let mut pages = index.remove(key.url());
        pages.retain(|other| !Arc::ptr_eq(other, page));
        if !pages.is_empty() {
            index.pages += pages.len();
            index.by_url.insert(key.url().into(), pages);
        }
    }
}

impl Cache for Store {
    fn shrink(&self, depth: Depth) -> bool {
        if depth == Depth::Surplus && !self.exceeds_reserve(0) {
            return false;
        }
        let evicted = self.index.write().evict();
        evicted.is_some()
    }
}

impl Pages for Store {
    fn purge(&self, Purge { host, target, is_prefix }: &Purge) -> usize {
        let host = host.as_ref().map(|host| [b"\0", host.as_bytes()].concat());
        let start = if *is_prefix { target.clone() } else { [target, host.as_deref().unwrap_or(b"\0")].concat() };
        let mut index = self.index.write();
        if *is_prefix {
            index.prefix_purges += 1;
        } else {
            let count = &mut index.target_purges[group_of(target)];
            *count = count.wrapping_add(1);
        }
        if start.is_empty() && host.is_none() {
            let (count, _all) = (std::mem::take(&mut index.pages), std::mem::take(&mut index.by_url));
            drop(index);
            return count;
        }
        let (mut removed, mut next) = (Vec::new(), Some(Box::<[u8]>::from(&start[..])));
        while let Some(first) = next {
            let ahead = index.by_url.range::<[u8], _>((Bound::Included(&*first), Bound::Unbounded));
            let mut urls = ahead.map(|(url, _)| url).take_while(|url| url.starts_with(&start));
            let batch = urls.by_ref().take(PURGE_BATCH);
            let batch = Vec::from_iter(batch.filter(|url| host.as_ref().is_none_or(|it| url.ends_with(it))).cloned());
            next = urls.next().cloned();
            removed.extend(batch.iter().flat_map(|url| index.remove(url)));
            RwLockWriteGuard::bump(&mut index);
        }
        drop(index);
        removed.len()
    }

    fn size(&self) -> (usize, u64) {
        (self.index.read().pages, self.quota.used())
    }
}

/// Frees the pages that have expired, so that a site that has gone quiet holds no memory for them.
async fn sweep(store: Weak<Store>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(store) = store.upgrade() else { return };
        let (now, mut expired) = (Instant::now(), Vec::new());
        let mut index = store.index.write();
        index.by_url.retain(|_, pages| {
            expired.extend(pages.extract_if(.., |page| page.freshness(now) == Freshness::Expired));
            !pages.is_empty()
        });
        index.pages -= expired.len();
        drop(index);
    }
}
