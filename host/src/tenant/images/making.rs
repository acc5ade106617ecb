//! Makes a tenant's image, in an instance that serves no visitor: freed memory would still hold their data.

use super::file::{self, Header};
use super::key;
use super::loaded::Loaded;
use crate::capability::http::{Body, Exchange, Reply};
use crate::capability::process::Role;
use crate::capability::sources::{MAX_SOURCES, Recording, changed_at};
use crate::config::Mode;
use crate::runtime::{Instance, Intake};
use crate::telemetry::tenant_log;
use crate::tenant::admit;
use crate::tenant::pool::Pool;
use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::Utc;
use futures_util::TryStreamExt;
use futures_util::future::{FutureExt, join};
use hyper::StatusCode;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Each call of the guest has a request's time, which is plenty for so many.
const SCRIPTS_IN_A_CALL: usize = 32;

/// For a tenant that has no limit on its memory.
const MAX_IMAGE_BYTES: u64 = 1 << 30;

type Scripts = BTreeSet<Vec<u8>>;

/// Also stores it, unless the tenant has gone meanwhile.
pub async fn make(pool: &Arc<Pool>, mut scripts: Scripts) -> Result<Arc<Loaded>> {
    let (start, begun, config) = (Instant::now(), Utc::now().timestamp(), &pool.grants.config);
    let is_snapshot = config.site.mode == Mode::Snapshot;
    let warned = |fault| tenant_log!(pool.grants.log, WARN, event = "warmup_failed", "no warm-up: {fault:#}");
    let mut instance = prepared(pool, &scripts).await?;
    if !config.site.warmup.is_empty() {
        let is_warm = warm_up(pool, &mut instance).await.map_err(warned).is_ok();
        // Other images get only the scripts that the warm-up has needed, and none of its state or connections.
        if !is_warm || !is_snapshot {
            scripts.extend(instance.end_recording().iter().flat_map(Recording::reusable_scripts).cloned());
            drop(instance);
            instance = prepared(pool, &scripts).await?;
        }
    }
    let image = store(pool, instance, begun).await?;
    image.sources.reusable_scripts().for_each(|path| _ = scripts.remove(path));
    *pool.images.declined.lock() = scripts.iter().map(|path| crc32fast::hash(path)).collect();
    let (bytes, scripts, took) = (image.bytes, image.sources.reusable_scripts().count(), start.elapsed());
    tenant_log!(pool.grants.log, INFO, event = "image_made", bytes, scripts, ?took, "made an image");
    Ok(image)
}

/// An instance with `scripts` compiled and, in snapshot mode, the application booted.
async fn prepared(pool: &Arc<Pool>, scripts: &Scripts) -> Result<Instance> {
    let (launcher, files) = (pool.launcher(), pool.folders.open()?);
    let started = launcher.start(
        &pool.grants,
        &files,
        || Role::Server { index: 0 },
        |instance| {
            instance.record();
            instance.precompile(Vec::new()).boxed()
        },
    );
    let (mut instance, (), _) = started.await?;
    let is_snapshot = pool.grants.config.site.mode == Mode::Snapshot;
    // A cache that requests rewrite would have the application booted again each time.
    let is_wanted = |path: &&Vec<u8>| !is_snapshot || files.is_read_only(OsStr::from_bytes(path).as_ref());
    let (mut wanted, lane) = (Vec::from_iter(scripts.iter().filter(is_wanted).cloned()), pool.lane.clone());
    // If there is no room for all, it is an old release that is left out.
    let newest_first = move || {
        let start = Instant::now();
        wanted.sort_by_cached_key(|path| Reverse(changed_at(&files, path)));
        lane.charge(start);
        wanted
    };
    for batch in tokio::task::spawn_blocking(newest_first).await?.chunks(SCRIPTS_IN_A_CALL) {
        instance.precompile(batch.to_vec()).await?;
    }
    if is_snapshot {
        instance.boot().await?;
    }
    Ok(instance)
}

struct Listed(std::vec::IntoIter<Exchange>);

impl Intake for Listed {
    type Work = Exchange;

    fn poll_next(&mut self, _: &mut std::task::Context, _: bool) -> Poll<Option<Exchange>> {
        Poll::Ready(self.0.next())
    }

    fn withdraw(&mut self) {}

    fn leave(&mut self) {}
}

async fn warm_up(pool: &Arc<Pool>, instance: &mut Instance) -> Result<()> {
    let config = &pool.grants.config;
    if config.site.mode != Mode::Snapshot {
        instance.boot().await?;
    }
    let requests = (pool.images.warmup_requests)(config, &*pool.folders.open()?)?;
    for (url, request) in config.site.warmup.iter().zip(requests) {
        let admission = admit(&pool.grants, &pool.images.warmups).map_err(|_| anyhow!("no room for {url}"))?;
        let (exchange, reply) = Exchange::new(request, &pool.grants, admission.0);
        let serve = async { instance.serve(&mut Listed(vec![exchange].into_iter()), 1).await };
        let read = timeout(config.limits.request_time.unwrap_or(Duration::MAX), read_whole(reply));
        match join(serve, read).await {
            (Ok(None), Ok(Some(status))) if !status.is_server_error() => {}
            (Ok(None), Ok(Some(status))) => bail!("{url} has answered {status}"),
            (Ok(None), _) => bail!("{url} has not answered in full"),
            (Ok(_), _) => bail!("{url} has ended the worker"),
            (Err(failure), _) => bail!("at {url}, {failure}"),
        }
    }
    Ok(())
}

/// A reader that left early would have PHP stop halfway.
async fn read_whole(reply: oneshot::Receiver<Reply>) -> Option<StatusCode> {
    let (head, body) = match reply.await.ok()? {
        Ok(page) => page.into_parts(),
        Err(status) => return Some(status),
    };
    if let Body::Stream(parts) = body {
        parts.try_for_each(async |_| Ok(())).await.ok()?;
    }
    Some(head.status)
}

async fn store(pool: &Arc<Pool>, mut instance: Instance, begun: i64) -> Result<Arc<Loaded>> {
    let frozen = instance.freeze().await?;
    for what in &frozen.lost {
        let advice = "open it in the request, or be ready to open it again";
        tenant_log!(pool.grants.log, WARN, event = "closed_in_image", "{what} reads as closed in the image: {advice}");
    }
    let pool = pool.clone();
    let write = move || {
        let (start, config, files) = (Instant::now(), &pool.grants.config, pool.folders.open()?);
        let sources = instance
            .end_recording()
            .and_then(|recording| recording.finish(&files, begun, config.site.mode == Mode::Snapshot));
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
            extents,
            lasting: frozen.lasting,
            descriptors: frozen.descriptors,
            sources,
        };
        let folder = config.files.image.parent().context("there is no state folder")?;
        let written = file::write(folder, memory, &header).context("cannot write to the state folder")?;
        pool.lane.charge(start);
        let (file, number) = pool.images.publish(&pool, written, frozen.pinned.clone())?;
        file::trim(folder, pool.shared.image_budget)?;
        Loaded::new(&pool, file, header, number, frozen.pinned)
    };
    tokio::task::spawn_blocking(write).await?
}
