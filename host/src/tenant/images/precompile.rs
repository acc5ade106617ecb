//! Starts the instance for a build or a warm-up, and compiles the tenant's known scripts in it.

use crate::capability::process::Role;
use crate::config::Mode;
use crate::context::TenantContext;
use crate::runtime::Instance;
use crate::sources::{Preloading, changed_at};
use crate::tenant::generation::Generation;
use anyhow::Result;
use futures_util::FutureExt;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Instant;

/// Each call into the guest has the time limit of one request, which is plenty for this many.
const SCRIPTS_PER_CALL: usize = 32;

/// Paths in the tenant's file system.
pub type Scripts = BTreeSet<Vec<u8>>;

/// Starts an instance that records which files it reads, with `scripts` compiled and its application not yet booted.
pub async fn start_recording_instance(
    generation: &Generation,
    context: &Arc<TenantContext>,
    scripts: &Scripts,
    preloading: Preloading,
) -> Result<Instance> {
    let launcher = generation.launcher();
    let files = generation.folders.open()?;
    let role = || Role::Server { index: 0 };
    let started = launcher.start(context, &files, role, |instance| {
        instance.record();
        instance.precompile(Vec::new()).boxed()
    });
    let (mut instance, (), _) = started.await?;
    instance.replace_preloading(preloading);

    // A snapshot leaves out writable scripts: each time a request rewrote one, the application would be booted again.
    let is_snapshot = context.config.site.mode == Mode::Snapshot;
    let is_wanted = |path: &&Vec<u8>| !is_snapshot || files.is_read_only(OsStr::from_bytes(path).as_ref());
    let mut wanted = Vec::from_iter(scripts.iter().filter(is_wanted).cloned());

    // If opcache has no room for all, it is the scripts of an old release that are left out.
    let run_queue = generation.run_queue.clone();
    let newest_first = move || {
        let start = Instant::now();
        wanted.sort_by_cached_key(|path| Reverse(changed_at(&files, path)));
        run_queue.charge(start);
        wanted
    };
    for batch in tokio::task::spawn_blocking(newest_first).await?.chunks(SCRIPTS_PER_CALL) {
        instance.precompile(batch.to_vec()).await?;
    }
    Ok(instance)
}
