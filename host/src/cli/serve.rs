//! `kraal serve`: what happens in which order, from the start of the process to its end.

use crate::admin::control::{Control, Order};
use crate::config::{self, Config, Manifest, Reach};
use crate::context::ServerResources;
use crate::filesystem::ReplacedFolders;
use crate::hardening::{self, Account};
use crate::http::{self, Listeners};
use crate::network::Network;
use crate::runtime::Runtime;
use crate::server::reload::Reloader;
use crate::telemetry::profiles::ProfileStore;
use crate::telemetry::traces::SpanQueue;
use crate::telemetry::{self, CoreDumps};
use crate::tenant::{ProcessContext, tidy_images};
use anyhow::{Context, Result};
use futures_util::future::OptionFuture;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};

const WATCH_PERIOD: Duration = Duration::from_secs(1);

/// How long a stop waits for a reload that has begun.
const RELOAD_GRACE: Duration = Duration::from_secs(2);

/// A tenant whose disk stalls holds a few of them, and thousands of tenants can be on one disk.
const MAX_BLOCKING_THREADS: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// With neither, environment variables such as DOCUMENT_ROOT describe one site
    #[arg(value_name = "MANIFEST|DIR")]
    target: Option<PathBuf>,
    #[command(flatten)]
    account: Account,
}

/// `temporary` is the state folder, unless there is a manifest.
fn load(target: Option<&Path>, temporary: Option<&Path>) -> Result<(Config, Option<Manifest>)> {
    Ok(match (target, temporary) {
        (None, state) => (config::from_variables(state.context("there is no state folder")?)?, None),
        (Some(folder), Some(state)) => (config::for_folder(folder.canonicalize()?, state)?, None),
        (Some(path), None) => {
            let manifest = Manifest::read(path)?;
            (manifest.config(None)?, Some(manifest))
        }
    })
}

pub fn serve(Arguments { target, account }: Arguments) -> Result<ExitCode> {
    let target = target.or_else(config::mounted_manifest);
    let temporary = target.as_deref().is_none_or(Path::is_dir).then(hardening::temporary_state).transpose()?;
    let load = || load(target.as_deref(), temporary.as_ref().map(|(_, path)| path.as_path()));
    let (mut config, mut manifest) = load()?;
    telemetry::log_to_stdout(config.server.log_filter());
    super::sizing::log(&config);
    let listeners = Listeners::bind(&config.server)?;
    let runtime = Runtime::new()?;
    if account.assume(Some(&config.state))? && manifest.is_some() {
        // What the user cannot read must show now, and not at the first reload.
        (config, manifest) = load().with_context(hardening::as_user)?;
    }
    let control = manifest.is_some().then(|| Control::bind(&config.state)).transpose()?;
    if manifest.is_some() {
        config::assign_state(&mut config).with_context(hardening::as_user)?;
    } else {
        config.tenants.iter().try_for_each(http::check_site).with_context(hardening::as_user)?;
    }
    let network = Network::new(config.server.resolvers.clone(), listeners.internal_address());
    hardening::raise(&reach_with_outputs(&config)?, &config.state, temporary.is_some(), &network)?.log();

    tidy_images(&config.state, config.image_budget);

    // Threads start only from here on, so that each is inside the wall.
    let _log = telemetry::start_writer()?;
    let mut resources = ServerResources::new(network, config.memory, runtime.instances, runtime.stacks);
    resources.span_queue = config.traces.otel_enabled.then(|| SpanQueue::new(config.traces.clone()));
    resources.profile_store = config.profiler.clone().map(ProfileStore::new);
    resources.core_dumps = config.server.core_dump_dir.clone().map(|folder| CoreDumps::new(folder).into());
    let mut front = Builder::new_multi_thread();
    front.max_blocking_threads(MAX_BLOCKING_THREADS);
    let front = front.thread_name("kraal-http").worker_threads(config.server.http_threads()).enable_all().build()?;
    let served = front.block_on(async {
        let shared = ProcessContext::start(runtime, resources, config.image_budget)?;
        // It pays where instances come and go.
        if manifest.is_some() {
            shared.make_base_image().await?;
        }
        let server = crate::server::Server::new(&config, shared)?;
        supervise(&server, Reloader::start(server.clone(), config, manifest), listeners, control).await
    });
    // A guest that has outlasted the drain may still use its timers and sockets, until the process ends.
    std::mem::forget(front);
    served.map(|()| ExitCode::SUCCESS)
}

/// Makes the folders for profiles and core dumps.
fn reach_with_outputs(config: &Config) -> Result<Reach> {
    let mut reach = config.reach.clone();
    for (setting, folder) in config.outputs() {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.canonicalize());
        let fault = || format!("cannot create {} {}: set `{setting}`", folder.display(), hardening::as_user());
        reach.writable.insert(made.with_context(fault)?);
    }
    Ok(reach)
}

/// Reloads have a thread of their own, since they read tenants' folders. So one that waits for a disk holds up neither
/// a request nor the stop.
async fn supervise(
    server: &Arc<crate::server::Server>,
    mut reloader: Reloader,
    listeners: Listeners,
    control: Option<Control>,
) -> Result<()> {
    let (stop, mut hang_up) = (super::stop_signal()?, signal(SignalKind::hangup())?);
    let mut orders = control.map(|control| control.listen(server.clone())).transpose()?;
    server.listen(listeners)?;
    let (end_reloads, mut must_end) = tokio::sync::oneshot::channel::<()>();
    let reloaded = server.clone();
    let reloads = async move {
        loop {
            tokio::select! {
                _ = &mut must_end => return orders,
                () = tokio::time::sleep(WATCH_PERIOD), if reloader.is_watching() => reloader.look_for_change(),
                _ = hang_up.recv() => drop(reloader.obey(&Order::Reload)),
                Some(replaced) = ReplacedFolders::next() => {
                    let _ = replaced.answer.send(reloaded.follow_folders(&replaced.context));
                }
                Some(Some((order, answer))) = OptionFuture::from(orders.as_mut().map(|orders| orders.recv())) => {
                    let _ = answer.send(reloader.obey(&order));
                }
            }
        }
    };
    let mut reloads = tokio::task::spawn_blocking(|| Handle::current().block_on(reloads));
    tokio::select! {
        _ = stop => drop(end_reloads),
        Err(panic) = &mut reloads => return Err(panic.into()),
    }
    // Orders that come from here on wait for the end of the process.
    let _orders = tokio::time::timeout(RELOAD_GRACE, reloads).await;
    server.stop().await;
    Ok(())
}
