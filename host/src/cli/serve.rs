//! `kraal serve`. The hardening dictates the order of the start: first what needs root, then what needs the whole file
//! system, and only then the first thread.

use super::background;
use crate::admin::control::{self, ControlSocket};
use crate::admin::{Admin, api, routes};
use crate::config::{self, Config, Manifest};
use crate::hardening::{self, TemporaryState, UserOption};
use crate::http::transport::listener::ListeningSocket;
use crate::http::{self, Listeners};
use crate::network::Network;
use crate::runtime::Runtime;
use crate::server::{self, Phase, Predecessor, Server, Supervisor};
use crate::telemetry;
use crate::tenant::tidy_images;
use anyhow::{Context, Result};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// A tenant whose disk stalls holds a few of Tokio's blocking threads, and thousands of tenants can share one disk.
const MAX_BLOCKING_THREADS: usize = 16 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// With neither, environment variables such as DOCUMENT_ROOT describe one site
    #[arg(value_name = "MANIFEST|DIR")]
    target: Option<PathBuf>,
    /// Take over from the server that is running on the manifest's state folder, without losing a request
    #[arg(long)]
    replace: bool,
    /// Exit once the server is ready, and leave it running
    #[arg(long)]
    background: bool,
    /// Marks the process that `--background` has started.
    #[arg(long, hide = true)]
    detached: bool,
    #[command(flatten)]
    user: UserOption,
}

pub fn run(Arguments { target, replace, background, detached, user }: Arguments) -> Result<ExitCode> {
    if detached {
        background::detach()?;
    } else if background {
        return background::start();
    }
    let activated = server::activated_sockets()?;
    let target = target.or_else(config::mounted_manifest);
    // This comes before the manifest is loaded, since the running server reports only the changes that follow it.
    let (predecessor, control, passed) = match replace.then(|| find_predecessor(target.as_deref())).transpose()? {
        Some(Some((predecessor, control, listeners))) => (Some(predecessor), Some(ControlSocket(control)), listeners),
        _ => (None, None, activated),
    };
    let temporary = target.as_deref().is_none_or(Path::is_dir).then(TemporaryState::create).transpose()?;
    let (mut config, mut manifest) = load(target.as_deref(), temporary.as_ref())?;
    telemetry::log_to_stdout(config.server.log_filter());
    server::log_cpu_count(&config);
    let mut listeners = Listeners::bind(&config.server, passed, predecessor.is_some())?;
    let runtime = Runtime::new()?;

    if user.switch(Some(&config.state))? && manifest.is_some() {
        // A file that the new user cannot read must fail the start, and not the first reload.
        (config, manifest) = load(target.as_deref(), None).with_context(hardening::as_user)?;
    }
    let control =
        control.map(Ok).or_else(|| manifest.is_some().then(|| bind_control_socket(&config.state))).transpose()?;
    if manifest.is_some() {
        config::assign_state(&mut config).with_context(hardening::as_user)?;
    } else {
        config.tenants.iter().try_for_each(http::check_site).with_context(hardening::as_user)?;
    }
    let network = Network::new(config.server.resolvers.clone(), listeners.internal_address());
    let paths = hardening::create_output_folders(&config)?;
    hardening::confine(&paths, &config.state, temporary.is_some(), &network)?.log();
    tidy_images(&config.state, config.image_budget);

    let _log_writer = telemetry::start_writer()?;
    let http_threads = tokio::runtime::Builder::new_multi_thread()
        .thread_name("kraal-http")
        .worker_threads(config.server.http_threads())
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()?;
    let outcome = http_threads.block_on(async {
        let server = Server::start(&config, runtime, network).await?;
        let lifecycle = server.lifecycle.clone();
        api::relay_purges_to(&config.state, move || lifecycle.phase() == Phase::Replaced);
        let control_copy = control.as_ref().map(ControlSocket::copy).transpose()?;
        let copies = std::mem::take(&mut listeners.copies);
        let (supervisor, handle) = Supervisor::start(server.clone(), config, manifest, control_copy, copies)?;
        let admin = Admin::new(server.clone(), handle.clone());
        if let Some(control) = control {
            control.listen(admin.clone(), handle)?;
        }
        let log_listening =
            server.acceptor.listen(listeners, move |request, peer| routes::handle(admin.clone(), request, peer))?;
        let announce = move || {
            log_listening();
            if detached {
                background::report_ready();
            }
        };
        supervisor.run(predecessor, announce).await
    });
    // A guest that has outlasted the drain may use Tokio's timers and sockets until the process exits.
    std::mem::forget(http_threads);
    outcome.map(|()| ExitCode::SUCCESS)
}

/// A manifest names its own state folder. A server without one gets a temporary folder.
fn load(target: Option<&Path>, temporary: Option<&TemporaryState>) -> Result<(Config, Option<Manifest>)> {
    Ok(match (target, temporary.map(TemporaryState::path)) {
        (None, state) => (config::from_variables(state.context("there is no state folder")?)?, None),
        (Some(folder), Some(state)) => (config::for_folder(folder.canonicalize()?, state)?, None),
        (Some(path), None) => {
            let mut manifest = Manifest::read(path)?;
            (manifest.load(None)?, Some(manifest))
        }
    })
}

fn find_predecessor(target: Option<&Path>) -> Result<Option<(Predecessor, UnixListener, Vec<ListeningSocket>)>> {
    let manifest = target.filter(|path| !path.is_dir()).context("--replace needs a manifest")?;
    let state = Manifest::read(manifest)?.state();
    Predecessor::find(|| control::connect(&state)).context("cannot replace the running server")
}

fn bind_control_socket(state: &Path) -> Result<ControlSocket> {
    let folder = state.display();
    ControlSocket::bind(state)
        .with_context(|| format!("cannot write to {folder}: give it to this user, or set `state_dir`"))
        .with_context(hardening::as_user)?
        .with_context(|| {
            format!("another server is using the state folder {folder}: use --replace, or set `state_dir`")
        })
}
