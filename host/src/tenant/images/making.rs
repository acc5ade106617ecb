//! Makes a tenant's image, in an instance that serves no request: freed memory would still hold the request's data.

use super::file::{self, Header};
use super::loaded::Loaded;
use super::private::PrivateCopy;
use super::{key, warmup, warn_of_lost};
use crate::capability::process::Role;
use crate::capability::sources::{Code, MAX_SOURCES, Preloading, changed_at};
use crate::config::Mode;
use crate::context::TenantContext;
use crate::runtime::Instance;
use crate::telemetry::tenant_log;
use crate::tenant::pool::Pool;
use anyhow::{Context, Result, ensure};
use chrono::Utc;
use futures_util::future::FutureExt;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Instant;

/// Each call of the guest has a request's time, which is plenty for so many.
const SCRIPTS_IN_A_CALL: usize = 32;

/// For a tenant that has no limit on its memory.
const MAX_IMAGE_BYTES: u64 = 1 << 30;

/// How many boots may try to load the warm-up's code. The next loads none.
const PRELOADING_ATTEMPTS: u32 = 3;

pub type Scripts = BTreeSet<Vec<u8>>;

/// Also stores it, unless the tenant has gone meanwhile.
pub async fn make(pool: &Arc<Pool>, mut scripts: Scripts) -> Result<Arc<Loaded>> {
    let start = Instant::now();
    let begun = Utc::now().timestamp();
    let site = &pool.context.config.site;
    let mut code = Vec::new();
    if !site.warmup.is_empty() {
        let warned = |fault| tenant_log!(pool.context.log, WARN, event = "warmup_failed", "no warm-up: {fault:#}");
        code = warmup::run(pool, &mut scripts).await.map_err(warned).unwrap_or_default();
    }
    let instance = match site.mode {
        Mode::Snapshot => booted(pool, &scripts, code).await?,
        _ => started(pool, &pool.context, &scripts, Preloading::default()).await?,
    };
    let image = store(pool, instance, begun).await?;
    for path in image.sources.reusable_scripts() {
        scripts.remove(path);
    }
    *pool.images.declined.lock() = scripts.iter().map(|path| crc32fast::hash(path)).collect();
    let (bytes, scripts, took) = (image.bytes(), image.sources.reusable_scripts().count(), start.elapsed());
    tenant_log!(pool.context.log, INFO, event = "image_made", bytes, scripts, ?took, "made an image");
    Ok(image)
}

/// An instance that records its sources, with `scripts` compiled.
pub async fn started(
    pool: &Arc<Pool>,
    context: &Arc<TenantContext>,
    scripts: &Scripts,
    preloading: Preloading,
) -> Result<Instance> {
    let (launcher, files) = (pool.launcher(), pool.folders.open()?);
    let started = launcher.start(
        context,
        &files,
        || Role::Server { index: 0 },
        |instance| {
            instance.record();
            instance.precompile(Vec::new()).boxed()
        },
    );
    let (mut instance, (), _) = started.await?;
    instance.replace_preloading(preloading);
    let is_snapshot = context.config.site.mode == Mode::Snapshot;
    // A cache that requests rewrite would have the application booted again each time.
    let is_wanted = |path: &&Vec<u8>| !is_snapshot || files.is_read_only(OsStr::from_bytes(path).as_ref());
    let (mut wanted, run_queue) = (Vec::from_iter(scripts.iter().filter(is_wanted).cloned()), pool.run_queue.clone());
    // If there is no room for all, it is an old release that is left out.
    let newest_first = move || {
        let start = Instant::now();
        wanted.sort_by_cached_key(|path| Reverse(changed_at(&files, path)));
        run_queue.charge(start);
        wanted
    };
    for batch in tokio::task::spawn_blocking(newest_first).await?.chunks(SCRIPTS_IN_A_CALL) {
        instance.precompile(batch.to_vec()).await?;
    }
    Ok(instance)
}

/// An instance with the application booted, and as much of `code` loaded as does nothing but declare.
///
/// A class can do more here than it did in the warm-up, where what it needs was already loaded. That cannot be undone,
/// so the boot is made again with less.
async fn booted(pool: &Arc<Pool>, scripts: &Scripts, mut code: Vec<Code>) -> Result<Instance> {
    let mut attempts = 0;
    loop {
        let mut instance = started(pool, &pool.context, scripts, Preloading::of(code)).await?;
        let boot = instance.boot().await;
        let tried = instance.replace_preloading(Preloading::default());
        attempts += 1;
        code = match (boot, tried.failures.first()) {
            (Ok(_), None) => return Ok(instance),
            (Err(failure), _) if tried.code.is_empty() => return Err(failure.into()),
            (Ok(_), Some(_)) if attempts == 1 => {
                let has_loaded = |(place, _): &(usize, Code)| tried.failures.binary_search(place).is_err();
                tried.code.into_iter().enumerate().filter(has_loaded).map(|(_, code)| code).collect()
            }
            (Ok(_), Some(&first)) if attempts < PRELOADING_ATTEMPTS => tried.code.into_iter().take(first).collect(),
            _ => Vec::new(),
        };
    }
}

async fn store(pool: &Arc<Pool>, mut instance: Instance, begun: i64) -> Result<Arc<Loaded>> {
    let frozen = instance.freeze().await?;
    warn_of_lost(pool, &frozen.lost);
    let pool = pool.clone();
    let write = move || {
        let (start, config, files) = (Instant::now(), &pool.context.config, pool.folders.open()?);
        let has_booted = config.site.mode == Mode::Snapshot;
        let sources = instance.end_recording().and_then(|recording| recording.finish(&files, begun, has_booted));
        let sources = sources.with_context(|| format!("it has looked at over {MAX_SOURCES} paths"))?;
        let memory = instance.memory();
        let extents = pool.shared.runtime.extents_of(memory);
        let bytes: u64 = extents.iter().map(|extent| extent.len() as u64).sum();
        let most = config.limits.memory.unwrap_or(MAX_IMAGE_BYTES);
        ensure!(bytes <= most, "the image would have {bytes} bytes, and may have {most} (limits.memory)");
        let header = Header {
            key: key(&pool, frozen.pinned.is_some()),
            begun,
            size: memory.len(),
            common_size: frozen.common_size,
            extents,
            lasting: frozen.lasting,
            descriptors: frozen.descriptors,
            lost: frozen.lost,
            resolved: frozen.resolved,
            sources,
        };
        let copy = PrivateCopy::new(&pool.context, bytes, |file| file::write(file, memory, &header))?;
        if let Err(fault) = file::store(&pool, memory, &header) {
            let cause = "cannot store its image in the state folder, so it will be made again";
            tenant_log!(pool.context.log, WARN, event = "image_not_stored", "{cause}: {fault:#}");
        }
        pool.run_queue.charge(start);
        header.sources.watch(&pool.context);
        let number = pool.images.publish(&pool, &copy, frozen.pinned.clone());
        Loaded::new(&pool, copy, header, number, frozen.pinned)
    };
    tokio::task::spawn_blocking(write).await?
}
