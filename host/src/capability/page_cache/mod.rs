//! Lets PHP mark its response for the page cache, and purge that cache. The cache itself is a site's, in `http`.

mod purge;

pub use purge::Purge;

use super::tasks::Tasks;
use crate::config::{self, PageCacheMode};
use crate::exchange::Lifetime;
use crate::telemetry::Scrape;
use crate::wit::pagecache;
use parking_lot::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use wasmtime::component::HasData;

const WORDPRESS_HOOKS: &str = include_str!("wordpress.php");

/// Passes purges on from a process that runs a tenant's PHP while another serves the tenant's pages.
pub trait Relay: Send + Sync {
    /// Whether another process serves the pages at this moment.
    fn is_needed(&self) -> bool;

    /// Blocks until that process has purged.
    fn send(&self, tenant: &str, purge: &Purge);
}

static RELAY: OnceLock<Box<dyn Relay>> = OnceLock::new();

pub fn set_relay(relay: impl Relay + 'static) {
    RELAY.get_or_init(|| Box::new(relay));
}

/// What must also be given a purge that this tenant's site has caused, if anything.
pub fn relay_for(config: &config::Tenant) -> Option<&'static dyn Relay> {
    RELAY.get().map(Box::as_ref).filter(|relay| config.web.page_cache != PageCacheMode::Off && relay.is_needed())
}

/// Takes a tenant's name, and must not block.
type Announcer = Box<dyn Fn(&str) + Send + Sync>;

static ANNOUNCER: OnceLock<Announcer> = OnceLock::new();

pub fn set_announcer(announcer: impl Fn(&str) + Send + Sync + 'static) {
    ANNOUNCER.get_or_init(|| Box::new(announcer));
}

/// Has the server's replicas, if any, drop the tenant's pages. A visitor's POST must not do this, or anyone could keep
/// their caches empty.
pub fn announce_purge(config: &config::Tenant) {
    if let Some(announce) = ANNOUNCER.get().filter(|_| config.web.page_cache != PageCacheMode::Off) {
        announce(&config.name);
    }
}

/// The stored pages of one generation of a site.
pub trait Pages: Send + Sync {
    /// Returns how many pages it has removed.
    fn purge(&self, purge: &Purge) -> usize;

    /// How many pages it has, and how many bytes it is charged.
    fn size(&self) -> (usize, u64);
}

/// The page caches of a tenant's generations. An edit by one that is draining must reach the pages of its successor.
#[derive(Default)]
pub struct PageCaches {
    caches: Mutex<Vec<Weak<dyn Pages>>>,
    has_had_one: AtomicBool,
    purges: AtomicU64,
}

impl PageCaches {
    pub fn add(&self, pages: Weak<dyn Pages>) {
        let caches = &mut *self.caches.lock();
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(pages);
        self.has_had_one.store(true, Relaxed);
    }

    pub fn has_had_one(&self) -> bool {
        self.has_had_one.load(Relaxed)
    }

    /// How many purges have begun. One that is not counted yet will reach every cache that has been added.
    pub fn purges(&self) -> u64 {
        self.purges.load(SeqCst)
    }

    fn live(&self) -> Vec<Arc<dyn Pages>> {
        self.caches.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// Returns how many pages it has removed.
    pub fn purge(&self, purge: &Purge) -> usize {
        self.purges.fetch_add(1, SeqCst);
        self.live().iter().map(|cache| cache.purge(purge)).sum()
    }

    pub fn report(&self, scrape: &mut Scrape) {
        if self.has_had_one() {
            let sizes = self.live().into_iter().map(|cache| cache.size());
            let (pages, bytes) = sizes.fold((0, 0), |sum, size| (sum.0 + size.0, sum.1 + size.1));
            scrape.gauge("kraal_page_cache_pages", "Pages in its page cache.", &[], pages as f64);
            scrape.gauge("kraal_page_cache_bytes", "The memory that they take.", &[], bytes as f64);
        }
    }
}

pub struct PageCacheView<'a> {
    pub caches: &'a PageCaches,
    pub tasks: &'a mut Tasks,
    pub config: &'a config::Tenant,
}

pub struct HasPageCache;

impl HasData for HasPageCache {
    type Data<'a> = PageCacheView<'a>;
}

impl pagecache::Host for PageCacheView<'_> {
    fn purge(&mut self, pattern: Vec<u8>) -> bool {
        let Ok(purge) = Purge::parse(&pattern) else { return false };
        self.caches.purge(&purge);
        announce_purge(self.config);
        if let Some(relay) = relay_for(self.config) {
            relay.send(&self.config.name, &purge);
        }
        true
    }

    fn keep(&mut self, seconds: u32, stale_seconds: u32) -> bool {
        let lifetime = Lifetime { fresh: seconds, stale: stale_seconds };
        self.tasks.exchange().is_ok_and(|exchange| exchange.response.keep_for(lifetime))
    }

    fn wordpress_hooks(&mut self) -> Vec<u8> {
        let is_wanted = self.config.web.page_cache == PageCacheMode::WordPress;
        WORDPRESS_HOOKS.strip_prefix("<?php").filter(|_| is_wanted).unwrap_or_default().into()
    }
}
