//! Copies a tenant's log lines to its `log_file`, where its owner can read them.

use super::generation::Generation;
use crate::telemetry::{BATCH_DELAY, Follower};
use anyhow::Result;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

pub fn start(generation: &Arc<Generation>) {
    let context = &generation.context;
    if let Some(path) = &context.config.log_file
        && context.config.is_served()
    {
        let follower = Follower::new(context.account.clone(), false);
        // Not on the tenant's run queue, where it would count as activity and wait behind PHP.
        tokio::spawn(generation.tasks.track_future(copy_lines(generation.clone(), follower, path.clone())));
    }
}

/// Runs until the generation is closed, and then writes what is left. A run of failures is logged only once.
async fn copy_lines(generation: Arc<Generation>, mut follower: Follower, path: PathBuf) {
    let mut was_failing = false;
    while !generation.closed.is_cancelled() {
        let gather = async {
            follower.wait_for_lines().await;
            tokio::time::sleep(BATCH_DELAY).await;
        };
        generation.closed.run_until_cancelled(gather).await;
        let written = append(&generation, path.clone(), follower.take()).await;
        if let Err(error) = &written {
            if !was_failing {
                let tenant = generation.context.log.name();
                let path = path.display();
                tracing::warn!(tenant, event = "log_file_failed", "cannot write to {path}, its `log_file`: {error:#}");
            }
            // Discard the lines that the failure itself has caused, or writing them would fail again, without end.
            follower.take();
        }
        was_failing = written.is_err();
    }
}

async fn append(generation: &Generation, path: PathBuf, text: String) -> Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    let files = generation.folders.open_async().await?;
    generation.context.disk.await_count(&files).await;
    let run_queue = generation.run_queue.clone();
    let append = move || {
        let start = Instant::now();
        files.append_to_log(&path, &text).inspect(|()| run_queue.charge(start))
    };
    Ok(tokio::task::spawn_blocking(append).await??)
}
