//! A tenant's own image: its scripts compiled and, in snapshot mode, its application booted.
//!
//! It is a cache. It lies in the state folder, is mapped only while an instance uses it, and is made anew when it is
//! stale. Only snapshot mode waits for that: other instances start from the base image meanwhile.

mod file;
mod loaded;
mod making;
mod renewal;

pub use file::tidy;
pub use renewal::{heed_news, prepare, rest};

use super::pool::Pool;
use crate::capability::files::Namespace;
use crate::capability::http::Request;
use crate::capability::process;
use crate::capability::quota::Quota;
use crate::capability::shared::Pinned;
use crate::config::{self, Mode};
use crate::telemetry::tenant_log;
use anyhow::Result;
use file::Identity;
use futures_util::future::{BoxFuture, FutureExt};
use loaded::Loaded;
use parking_lot::Mutex;
use renewal::Renewal;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep_until};

/// Between the starts of two images, for an application that keeps changing its own code.
const LEAST_SPACING: Duration = Duration::from_secs(1);

/// Makes the requests of `warmup`, in its order. That takes routing, which is not this layer's.
pub type WarmupRequests = fn(&config::Tenant, &Namespace) -> Result<Vec<Request>>;

pub struct Images {
    warmup_requests: WarmupRequests,
    /// A warm-up must get through a flood of visitors who wait for its image.
    warmups: Arc<Quota>,
    /// Locked while the image is being loaded, or made for those who wait.
    in_use: tokio::sync::Mutex<Weak<Loaded>>,
    sound: Mutex<Option<Identity>>,
    /// The shared objects of the one on disk, which outlive its being mapped.
    pinned: Mutex<Option<Pinned>>,
    /// Hashes of the scripts that the last one was offered and did not take. Another would not take them either.
    declined: Mutex<BTreeSet<u32>>,
    made: AtomicU64,
    last_begun: Mutex<Option<Instant>>,
    renewal: Renewal,
}

impl Images {
    pub fn new(warmup_requests: WarmupRequests) -> Self {
        Self {
            warmup_requests,
            warmups: Quota::new("warmup", None::<u64>).into(),
            in_use: Weak::new().into(),
            sound: Mutex::default(),
            pinned: Mutex::default(),
            declined: Mutex::default(),
            made: AtomicU64::new(0),
            last_begun: Mutex::default(),
            renewal: Renewal::default(),
        }
    }

    /// Also gives its number. A tenant that has gone leaves the place to its successor.
    fn publish(&self, pool: &Pool, written: NamedTempFile, pinned: Option<Pinned>) -> Result<(File, u64)> {
        let is_gone = pool.closed.is_cancelled();
        let file = if is_gone { written.into_file() } else { written.persist(&pool.grants.config.files.image)? };
        if !is_gone && pool.closed.is_cancelled() {
            remove(&pool.grants.config);
        }
        *self.pinned.lock() = pinned;
        *self.sound.lock() = Some(Identity::of(&file)?);
        Ok((file, self.made.fetch_add(1, Relaxed) + 1))
    }
}

pub fn remove(tenant: &config::Tenant) {
    let _ = fs::remove_file(&tenant.files.image);
}

/// What an instance was started from.
pub struct Origin {
    pub own: Option<Arc<Loaded>>,
    /// How many images had been made by then.
    number: u64,
    /// An image that was made for this instance gets one request even if its own boot has made it stale.
    is_owed_a_request: bool,
    look: Option<BoxFuture<'static, bool>>,
}

impl Origin {
    /// For the next instance.
    pub async fn choose(pool: &Arc<Pool>) -> Result<Self> {
        let (mut in_use, site) = (pool.images.in_use.lock().await, &pool.grants.config.site);
        let number = pool.images.made.load(Relaxed);
        let own = match latest(pool, &mut in_use).await? {
            (own, true) => own,
            (stale, false) if site.mode == Mode::Snapshot => {
                let own = make(pool, stale).await?;
                *in_use = Arc::downgrade(&own);
                return Ok(Self { number: own.number, own: Some(own), is_owed_a_request: true, look: None });
            }
            (_, false) => {
                (!site.warmup.is_empty()).then(|| renewal::renew_soon(pool));
                None
            }
        };
        Ok(Self { number: own.as_ref().map_or(number, |own| own.number), own, is_owed_a_request: false, look: None })
    }

    /// Whether the instance is better replaced. A worker is not, since that would lose its state.
    pub fn poll_is_outdated(&mut self, pool: &Arc<Pool>, context: &mut Context) -> Poll<bool> {
        if std::mem::take(&mut self.is_owed_a_request) {
            return Poll::Ready(false);
        }
        let has_successor = self.number != pool.images.made.load(Relaxed);
        let own = match (pool.grants.config.site.mode, &self.own) {
            (Mode::Snapshot, Some(own)) if !has_successor => own,
            (mode, _) => return Poll::Ready(has_successor && mode != Mode::Worker),
        };
        if let Some(is_fresh) = own.known_freshness(pool).filter(|_| self.look.is_none()) {
            return Poll::Ready(!is_fresh);
        }
        let (own, pool) = (own.clone(), pool.clone());
        let is_fresh = ready!(
            self.look.get_or_insert_with(|| async move { own.is_fresh(&pool).await }.boxed()).poll_unpin(context)
        );
        self.look = None;
        Poll::Ready(!is_fresh)
    }
}

/// An image that has used shared objects is of no use without them, as in another process.
fn key(pool: &Pool, has_shared: bool) -> [u8; 32] {
    let space = has_shared.then_some(pool.grants.space.identity);
    let made_of = (env!("CARGO_PKG_VERSION"), &pool.shared.runtime.build, process::fingerprint(&pool.grants.config));
    Sha256::digest(format!("{made_of:?}{space:?}{:?}", pool.grants.instruments())).into()
}

/// The image that is in use, or else the one on disk; and whether there is one and it is fresh.
async fn latest(pool: &Arc<Pool>, in_use: &mut Weak<Loaded>) -> Result<(Option<Arc<Loaded>>, bool)> {
    let number = pool.images.made.load(Relaxed);
    let mut own = in_use.upgrade().filter(|own| own.number == number);
    if own.is_none()
        && let Ok(file) = File::open(&pool.grants.config.files.image)
    {
        let pool = pool.clone();
        own = tokio::task::spawn_blocking(move || load(&pool, file, number)).await??;
    }
    let Some(own) = own else { return Ok((None, false)) };
    *in_use = Arc::downgrade(&own);
    let is_fresh = own.is_fresh(pool).await;
    Ok((Some(own), is_fresh))
}

fn load(pool: &Pool, file: File, number: u64) -> Result<Option<Arc<Loaded>>> {
    let (sound, pinned) = (*pool.images.sound.lock(), pool.images.pinned.lock().clone());
    let key = key(pool, pinned.is_some());
    let damaged =
        |fault| tenant_log!(pool.grants.log, WARN, event = "image_damaged", "its image is unusable: {fault:#}");
    let Some(header) = file::read(&file, sound).map_err(damaged).ok().filter(|header| header.key == key) else {
        // It may hold secrets that are no longer the tenant's. A tenant that has gone would remove its successor's.
        (!pool.closed.is_cancelled()).then(|| remove(&pool.grants.config));
        return Ok(None);
    };
    *pool.images.sound.lock() = Identity::of(&file).ok();
    Loaded::new(pool, file, header, number, pinned).map(Some)
}

/// With the scripts of the `old` one, and those that instances have had to compile.
async fn make(pool: &Arc<Pool>, old: Option<Arc<Loaded>>) -> Result<Arc<Loaded>> {
    let last_begun = *pool.images.last_begun.lock();
    if let Some(last) = last_begun {
        sleep_until(last + LEAST_SPACING).await;
    }
    *pool.images.last_begun.lock() = Some(Instant::now());
    let mut scripts = pool.grants.compiled.lock().take();
    scripts.extend(old.into_iter().flat_map(|old| Vec::from_iter(old.sources.reusable_scripts().cloned())));
    making::make(pool, scripts).await
}
