//! Keeps a copy of a tenant's log lines where its owner can read them.

use super::pool::Pool;
use crate::telemetry::Follower;
use anyhow::Result;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Lines are gathered for this long.
const PAUSE: Duration = Duration::from_millis(200);

pub fn start(pool: &Arc<Pool>) {
    let Some(path) = pool.context.config.log_file.clone().filter(|_| pool.context.config.is_served()) else { return };
    let (mut follower, pool) = (Follower::new(pool.context.account.clone(), false), pool.clone());
    // Not on the tenant's lane, where it would count as activity and wait behind PHP.
    tokio::spawn(pool.members.clone().track_future(async move {
        let mut has_failed = false;
        while !pool.closed.is_cancelled() {
            let gather = async {
                follower.await_news().await;
                tokio::time::sleep(PAUSE).await;
            };
            pool.closed.run_until_cancelled(gather).await;
            let fault = write(&pool, path.clone(), follower.take()).await.err();
            if !std::mem::replace(&mut has_failed, fault.is_some())
                && let Some(fault) = fault
            {
                let (tenant, path) = (pool.context.log.name(), path.display());
                tracing::warn!(tenant, event = "log_file_failed", "cannot write to {path}, its `log_file`: {fault:#}");
            }
            // The failure has caused lines of its own, which would cause the next.
            if has_failed {
                follower.take();
            }
        }
    }));
}

async fn write(pool: &Pool, path: PathBuf, text: String) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let (files, run_queue) = (pool.folders.open_async().await?, pool.run_queue.clone());
    pool.context.disk.await_count(&files).await;
    let append = move || {
        let start = Instant::now();
        files.append_to_log(&path, &text).inspect(|()| run_queue.charge(start))
    };
    Ok(tokio::task::spawn_blocking(append).await??)
}
