//! Makes images that nobody waits for: ahead of a tenant's first visitor, when it has come to need more scripts, and
//! when it has rewritten a cache or a database that its boot has read.

use super::loaded::Loaded;
use super::{latest, make};
use crate::config::Mode;
use crate::telemetry::tenant_log;
use crate::tenant::pool::Pool;
use anyhow::{Result, anyhow};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;
use tokio::time::sleep;

/// Fewer scripts are not worth an image, nor are fewer new ones than this part of those that it has.
const LEAST_NEW_SCRIPTS: usize = 16;
const LEAST_NEW_PART: usize = 10;

/// opcache leaves a younger file alone. And by then the page that needed one script has compiled the rest.
const SETTLING: Duration = Duration::from_secs(3);

/// After each attempt the next waits, twice as long each time.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Renewal {
    is_under_way: AtomicBool,
    attempts: AtomicU32,
}

/// A tenant that names a `warmup` has its image before its first visitor.
pub fn prepare(pool: &Arc<Pool>) {
    let config = &pool.context.config;
    if config.is_served() && !config.site.warmup.is_empty() && pool.shared.image_budget > 0 {
        let for_task = pool.clone();
        pool.spawn_until_closed(async move {
            let _turn = for_task.shared.preparing.acquire().await;
            if !for_task.images.renewal.is_under_way.swap(true, Relaxed) {
                attempt(&for_task).await;
                for_task.images.renewal.is_under_way.store(false, Relaxed);
            }
        });
    }
}

/// Call it between requests.
pub fn heed_news(pool: &Arc<Pool>) {
    let compiled = pool.context.compiled.lock();
    if compiled.has_news && compiled.paths.len() >= LEAST_NEW_SCRIPTS {
        drop(compiled);
        renew_soon(pool);
    }
}

/// Call it when the tenant has no instance left.
pub fn rest(pool: &Pool) {
    if !pool.images.renewal.is_under_way.load(Relaxed) {
        pool.context.compiled.lock().take();
    }
}

pub(super) fn renew_soon(pool: &Arc<Pool>) {
    if pool.shared.image_budget > 0 {
        renew_even_if_not_stored(pool);
    }
}

pub(super) fn renew_even_if_not_stored(pool: &Arc<Pool>) {
    if pool.images.renewal.is_under_way.swap(true, Relaxed) {
        return;
    }
    let for_task = pool.clone();
    pool.spawn_until_closed(async move {
        sleep(SETTLING).await;
        // It is held through the pause, so that instances can take it even if it has no room on disk.
        let (_image, renewal) = (attempt(&for_task).await, &for_task.images.renewal);
        sleep(FIRST_PAUSE.saturating_mul(2u32.saturating_pow(renewal.attempts.load(Relaxed))).min(LONGEST_PAUSE)).await;
        renewal.is_under_way.store(false, Relaxed);
    });
}

async fn attempt(pool: &Arc<Pool>) -> Option<Arc<Loaded>> {
    let failed = |fault| tenant_log!(pool.context.log, WARN, event = "image_failed", "cannot make an image: {fault:#}");
    make_if_worth_it(pool).await.map_err(failed).ok()?
}

async fn make_if_worth_it(pool: &Arc<Pool>) -> Result<Option<Arc<Loaded>>> {
    let mut in_use = pool.images.in_use.lock().await;
    let (old, is_fresh) = latest(pool, &mut in_use).await?;
    if old.as_ref().is_some_and(|old| is_fresh && !old.is_behind() && !lacks_much(pool, old)) {
        return Ok(None);
    }
    pool.images.renewal.attempts.fetch_add(1, Relaxed);
    // Its arena may take a quarter of the tenant's memory, and must not cost an instance that is serving.
    let room = pool.context.quotas.memory.has_room(pool.context.config.limits.memory.unwrap_or(0) / 3);
    room.map_err(|setting| anyhow!("there is no room to make it ({setting})"))?;
    // Visitors wait only where they have nothing else to start from.
    let waited_for = (!is_fresh && pool.context.config.site.mode == Mode::Snapshot).then_some(in_use);
    let new = make(pool, old).await?;
    let mut in_use = if let Some(in_use) = waited_for { in_use } else { pool.images.in_use.lock().await };
    if in_use.upgrade().is_none_or(|other| other.number < new.number) {
        *in_use = Arc::downgrade(&new);
    }
    pool.wake_idle();
    Ok(Some(new))
}

fn lacks_much(pool: &Pool, image: &Loaded) -> bool {
    let (has, compiled) = (image.cached_scripts(), &mut *pool.context.compiled.lock());
    compiled.has_news = false;
    let declined = pool.images.declined.lock();
    compiled.paths.iter().filter(|path| !has.contains(path) && !declined.contains(&crc32fast::hash(path))).count()
        >= LEAST_NEW_SCRIPTS.max(has.len() / LEAST_NEW_PART)
}
