//! `kraal run`: PHP's command line in the sandbox, on its own or as one of a manifest's tenants.

use super::script::{self, is_option};
use crate::admin::api;
use crate::capability::process::{Program, Role};
use crate::capability::signals::{forward, ignored_by_this_process, shell_status};
use crate::config::{self, Config, Manifest, Mount, OutboundRule};
use crate::context::{ServerResources, TenantContext};
use crate::filesystem::Namespace;
use crate::hardening::{self, TemporaryState, UserOption};
use crate::limits::deadline::TIME_TO_UNWIND;
use crate::network::Network;
use crate::runtime::{CRASHED, Launcher, Runtime};
use crate::telemetry::{self, Account};
use anyhow::{Context, Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Builder;

#[derive(clap::Args)]
#[command(
    override_usage = "kraal run [OPTIONS] [PHP OPTIONS] [SCRIPT | -r CODE] [ARGUMENTS]",
    after_help = "With no tenant, PHP has the current folder, a private /tmp, this environment and no network.\n\
                  All other options are PHP's own, such as -r, -l, -i and a bare -m: see `kraal run -h`."
)]
pub struct Arguments {
    /// The manifest that has the tenant
    #[arg(short, long, requires = "tenant")]
    manifest: Option<PathBuf>,
    /// Run with this tenant's files, environment, ini values, network rules and memory limit
    #[arg(short, long, requires = "manifest", conflicts_with_all = ["dir", "allow_outbound"])]
    tenant: Option<String>,
    /// Let PHP read and write another folder, at its own path or at GUEST
    #[arg(long, value_name = "HOST[::GUEST]")]
    dir: Vec<String>,
    /// Let PHP connect to HOST:PORT or unix:PATH
    #[arg(long, value_name = "RULE")]
    allow_outbound: Vec<OutboundRule>,
    /// Set a directive of php.ini
    #[arg(short = 'd', value_name = "NAME[=VALUE]", value_parser = refuse_directive)]
    nameless_directive: Option<String>,
    #[command(flatten)]
    user: UserOption,
}

fn refuse_directive(_: &str) -> Result<String, &'static str> {
    Err("start with the directive's name")
}

/// Splits the arguments after `run` into Kraal's and PHP's. Everything from the script's name onwards is PHP's.
///
/// PHP would silently ignore a `-d` with no directive name, so that goes to Kraal's parser, which refuses it.
pub fn split_arguments(words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    const KRAAL_OPTIONS: [&str; 6] = ["--manifest", "--tenant", "--dir", "--allow-outbound", "--user", "-t"];
    let mut for_kraal = Vec::new();
    let mut for_php = Vec::new();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next_if(is_option) {
        let text = word.to_string_lossy();
        let names_manifest = text == "-m" && words.peek().is_some_and(|next| !is_option(next));
        let directive = if text == "-d" { words.peek().map(|next| next.to_string_lossy()) } else { None };
        let is_nameless = text.starts_with("-d=")
            || text == "-d" && directive.is_none_or(|text| text.is_empty() || text.starts_with('='));
        let (side, has_value) = if is_nameless || KRAAL_OPTIONS.contains(&&*text) || names_manifest {
            (&mut for_kraal, true)
        } else if text == "--help" || text.split_once('=').is_some_and(|(name, _)| KRAAL_OPTIONS.contains(&name)) {
            (&mut for_kraal, false)
        } else {
            (&mut for_php, script::PHP_OPTIONS_WITH_VALUE.contains(&&*text))
        };
        side.push(word);
        side.extend(words.next_if(|_| has_value));
    }
    for_php.extend(words);
    (for_kraal, for_php)
}

pub fn run(arguments: Arguments, mut for_php: Vec<OsString>) -> Result<ExitCode> {
    telemetry::log_to_stderr();
    let Arguments { manifest, tenant, dir, allow_outbound, user, .. } = arguments;
    let ignored_signals = ignored_by_this_process();
    let runtime = Runtime::new()?;
    let temporary = manifest.is_none().then(TemporaryState::create).transpose()?;
    let mut config = match (manifest.zip(tenant), &temporary) {
        (Some((manifest, name)), _) => {
            let mut config = load_tenant(&manifest, &name, &user)?;
            api::relay_purges_to(&config.state, || true);
            script::bring_in(&mut config, &mut for_php).with_context(hardening::as_user)?;
            config
        }
        (None, temporary) => {
            let state = temporary.as_ref().context("there is no state folder")?.path();
            if user.is_given() {
                user.switch(Some(state))?;
            }
            let mounts = dir.iter().map(|text| parse_mount(text)).collect::<Result<_>>()?;
            config::for_command_line(mounts, allow_outbound, state)?
        }
    };
    let network = Network::new(config.server.resolvers, config.server.internal_addr);
    if temporary.is_none() {
        hardening::confine(&config.allowed_paths.without_parents(), &config.state, false, &network)?;
    }

    runtime.start_ticking()?;
    let resources = ServerResources::new(network, config.memory, runtime.instances, runtime.stacks);
    let context = TenantContext::new(config.tenants.remove(0), &resources);
    let files = Arc::new(Namespace::open(&context.config.files, context.disk.clone())?);
    let program = Program::as_this_process(&for_php)?;
    let signals = program.signals.clone();
    signals.ignore(ignored_signals);
    let role = Role::CommandLine(program.into());
    // The runtime is leaked, since freeing PHP's compiled code would only delay the exit.
    std::mem::forget(runtime.clone());
    let php = Launcher::standalone(runtime, None).command(context.clone(), files, role);
    let php = async {
        let outcome = php.await;
        // Async calls that the script did not await have been cancelled, and get time to unwind.
        let start = Instant::now();
        while context.capabilities.calls.in_flight() > 0 && start.elapsed() < TIME_TO_UNWIND {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        outcome
    };
    let mut threads = Builder::new_current_thread();
    if context.config.pool.async_workers > 0 {
        threads = Builder::new_multi_thread();
        threads.worker_threads(config::cpus());
    }

    // Signals are caught rather than left to kill the process, so that the private /tmp is removed.
    threads.enable_all().build()?.block_on(async {
        let processes = &context.capabilities.processes;
        let outcome = tokio::select! {
            never = forward(processes, &signals)? => match never {},
            never = measure_load(&context.account) => match never {},
            outcome = processes.supervise(&signals, php) => outcome.unwrap_or_else(|signal| Ok(shell_status(signal))),
        };
        Ok(outcome.inspect_err(|failure| eprintln!("kraal: {failure}")).unwrap_or(CRASHED).into())
    })
}

/// Charges this process's CPU time to the tenant, for `sys_getloadavg()`. In a server, the PHP threads do that.
async fn measure_load(account: &Account) -> Infallible {
    let mut charged = Duration::ZERO;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let used = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or(charged);
        account.add_cpu(used - std::mem::replace(&mut charged, used), Instant::now());
    }
}

/// Loads one tenant of a manifest, and switches to the server's user, so that the server can modify what PHP writes.
fn load_tenant(path: &Path, name: &str, user: &UserOption) -> Result<Config> {
    let manifest = Manifest::read(path)?;
    user.switch(Some(&manifest.config(None)?.state))?;
    let mut config = manifest.config(None).with_context(hardening::as_user)?;
    config::assign_state(&mut config).with_context(hardening::as_user)?;
    config.tenants.retain(|tenant| tenant.name == name);
    let tenant = config.tenants.first().with_context(|| format!("{} has no tenant `{name}`", path.display()))?;
    // A tenant with `enabled = false` is allowed, since the operator may need a command to repair it.
    ensure!(tenant.is_valid, "the tenant `{name}` is disabled: {}", config.problems);
    Ok(config)
}

/// Parses the value of `--dir`.
fn parse_mount(text: &str) -> Result<Mount> {
    let (host, guest) = text.split_once("::").map_or((text, None), |(host, guest)| (host, Some(Path::new(guest))));
    let host = Path::new(host).canonicalize().with_context(|| format!("cannot open `{host}`, given to --dir"))?;
    ensure!(
        guest.is_none_or(Mount::is_valid_place),
        "in `--dir {text}`, the path after `::` must be absolute, with no `..`"
    );
    Ok(Mount::new(&host, guest.unwrap_or(&host), true))
}
