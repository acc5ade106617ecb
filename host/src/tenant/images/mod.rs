//! A tenant's own image: its scripts compiled and, in snapshot mode, its application booted.
//!
//! It is a cache. It lies in the state folder, a private copy of it is mapped while an instance uses it, and it is made
//! anew when it is stale. Only snapshot mode waits for that: other instances start from the base image meanwhile.

mod file;
mod loaded;
mod making;
mod private;
mod renewal;
mod warmup;

pub use file::tidy;
pub use renewal::{heed_news, prepare, rest};

use super::pool::Pool;
use crate::capability::http::Request;
use crate::capability::process;
use crate::capability::shared::Pinned;
use crate::config::Limit;
use crate::config::{self, Mode};
use crate::filesystem::Namespace;
use crate::limits::quota::Quota;
use crate::runtime::Failure;
use crate::telemetry::tenant_log;
use anyhow::Result;
use futures_util::future::{BoxFuture, FutureExt};
use loaded::Loaded;
use parking_lot::Mutex;
use private::PrivateCopy;
use renewal::Renewal;
use sha2::{Digest, Sha256};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;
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
    /// That of the latest image, for as long as it is kept.
    copy: Mutex<Weak<PrivateCopy>>,
    /// The shared objects of the latest image, which outlive its being mapped, and its checksum.
    pinned: Mutex<Option<(Pinned, u32)>>,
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
            warmups: Quota::new(Limit::Warmup, None::<u64>).into(),
            in_use: Weak::new().into(),
            copy: Mutex::default(),
            pinned: Mutex::default(),
            declined: Mutex::default(),
            made: AtomicU64::new(0),
            last_begun: Mutex::default(),
            renewal: Renewal::default(),
        }
    }

    /// Makes a new image the latest, and gives its number.
    fn publish(&self, pool: &Pool, new: &Arc<PrivateCopy>, pinned: Option<Pinned>) -> u64 {
        let latest = &mut *self.copy.lock();
        *self.pinned.lock() = pinned.map(|pinned| (pinned, new.checksum));
        replace_copy(pool, latest, new);
        self.made.fetch_add(1, Relaxed) + 1
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        if let Some(copy) = self.copy.get_mut().upgrade() {
            copy.release();
        }
    }
}

fn replace_copy(pool: &Pool, latest: &mut Weak<PrivateCopy>, new: &Arc<PrivateCopy>) {
    if let Some(old) = std::mem::replace(latest, Arc::downgrade(new)).upgrade() {
        old.release();
    }
    new.keep(pool.shared.image_budget);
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
        let (mut in_use, site) = (pool.images.in_use.lock().await, &pool.context.config.site);
        let number = pool.images.made.load(Relaxed);
        let own = match latest(pool, &mut in_use).await? {
            (own, true) => own,
            (stale, false) if site.mode == Mode::Snapshot => {
                let own = make(pool, stale).await?;
                *in_use = Arc::downgrade(&own);
                // This look holds while the first requests show which files the application keeps rewriting.
                own.is_fresh(pool).await;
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
    pub fn poll_is_outdated(&mut self, pool: &Arc<Pool>, cx: &mut Context) -> Poll<bool> {
        if std::mem::take(&mut self.is_owed_a_request) {
            return Poll::Ready(false);
        }
        let has_successor = self.number != pool.images.made.load(Relaxed);
        let own = match (pool.context.config.site.mode, &self.own) {
            (Mode::Snapshot, Some(own)) if !has_successor => own,
            (mode, _) => return Poll::Ready(has_successor && mode != Mode::Worker),
        };
        if let Some(is_fresh) = own.known_freshness(pool).filter(|_| self.look.is_none()) {
            return Poll::Ready(!is_fresh);
        }
        let (own, pool) = (own.clone(), pool.clone());
        let is_fresh =
            ready!(self.look.get_or_insert_with(|| async move { own.is_fresh(&pool).await }.boxed()).poll_unpin(cx));
        self.look = None;
        Poll::Ready(!is_fresh)
    }
}

/// An image that has used shared objects is of no use without them, as in another process.
fn key(pool: &Pool, has_shared: bool) -> [u8; 32] {
    let space = has_shared.then_some(pool.context.space.identity);
    let made_of = (env!("CARGO_PKG_VERSION"), &pool.shared.runtime.build, process::fingerprint(&pool.context.config));
    Sha256::digest(format!("{made_of:?}{space:?}{:?}", pool.context.instruments())).into()
}

/// The image that is in use, or else the one that is kept or stored; and whether there is one and it is fresh.
async fn latest(pool: &Arc<Pool>, in_use: &mut Weak<Loaded>) -> Result<(Option<Arc<Loaded>>, bool)> {
    let number = pool.images.made.load(Relaxed);
    let mut own = in_use.upgrade().filter(|own| own.number == number);
    if own.is_none() {
        let kept = pool.images.copy.lock().upgrade();
        let stored = File::open(&pool.context.config.files.image).ok();
        if kept.is_some() || stored.is_some() {
            let pool = pool.clone();
            own = tokio::task::spawn_blocking(move || load(&pool, kept, stored.as_ref(), number)).await??;
        }
    }
    let Some(own) = own else { return Ok((None, false)) };
    *in_use = Arc::downgrade(&own);
    let is_fresh = own.is_fresh(pool).await;
    Ok((Some(own), is_fresh))
}

fn load(
    pool: &Pool,
    kept: Option<Arc<PrivateCopy>>,
    stored: Option<&File>,
    number: u64,
) -> Result<Option<Arc<Loaded>>> {
    let is_first_load = kept.is_none();
    let read = || {
        if let Some(stored) = stored {
            file::note_use(stored);
        }
        let copy = match (kept, stored) {
            (Some(kept), _) => kept,
            (None, Some(stored)) => {
                PrivateCopy::new(&pool.context, stored.metadata()?.len(), |target| file::copy(stored, target))?
            }
            (None, None) => return Ok(None),
        };
        // A backup may have brought back an earlier image, whose shared objects are gone.
        let pinned = pool.images.pinned.lock().clone().filter(|(_, checksum)| *checksum == copy.checksum);
        let header = file::read_header(&copy.file, key(pool, pinned.is_some()))?;
        anyhow::Ok(header.map(|header| (copy, header, pinned.map(|(pinned, _)| pinned))))
    };
    let found = match read() {
        Ok(found) => found,
        Err(fault) if fault.is::<Failure>() => return Err(fault),
        Err(fault) => {
            tenant_log!(pool.context.log, WARN, event = "image_damaged", "its image is unusable: {fault:#}");
            None
        }
    };
    let Some((copy, header, pinned)) = found else {
        // It may hold secrets that are no longer the tenant's. A tenant that has gone would remove its successor's.
        (!pool.closed.is_cancelled()).then(|| remove(&pool.context.config));
        return Ok(None);
    };
    if is_first_load {
        warn_of_lost(pool, &header.lost);
    }
    let latest = &mut *pool.images.copy.lock();
    if number == pool.images.made.load(Relaxed) {
        replace_copy(pool, latest, &copy);
    }
    Loaded::new(pool, copy, header, number, pinned).map(Some)
}

fn warn_of_lost(pool: &Pool, lost: &[String]) {
    for what in lost {
        let advice = "open it in the request, or be ready to open it again";
        tenant_log!(pool.context.log, WARN, event = "closed_in_image", "{what} reads as closed in the image: {advice}");
    }
}

/// With the scripts of the `old` one, and those that instances have had to compile.
async fn make(pool: &Arc<Pool>, old: Option<Arc<Loaded>>) -> Result<Arc<Loaded>> {
    let last_begun = *pool.images.last_begun.lock();
    if let Some(last) = last_begun {
        sleep_until(last + LEAST_SPACING).await;
    }
    *pool.images.last_begun.lock() = Some(Instant::now());
    let mut scripts = pool.context.compiled.lock().take();
    scripts.extend(old.into_iter().flat_map(|old| Vec::from_iter(old.sources.reusable_scripts().cloned())));
    making::make(pool, scripts).await
}
