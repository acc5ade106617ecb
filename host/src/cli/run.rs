//! `kraal run`.

use crate::capability::Grants;
use crate::capability::process::Role;
use crate::capability::sockets::Network;
use crate::config::{self, Mount, OutboundRule};
use crate::runtime::{Instance, Runtime};
use crate::telemetry;
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

/// The status of a native PHP that has crashed with SIGABRT.
const CRASHED: u8 = 134;

#[derive(clap::Args)]
#[command(
    override_usage = "kraal run [OPTIONS] [PHP OPTIONS] [SCRIPT | -r CODE] [ARGUMENTS]",
    after_help = "With no tenant, PHP has the current folder, a private /tmp, this environment and no network.\n\
                  All other options are PHP's own, such as -d, -r, -l, -i and a bare -m: see `kraal run -h`."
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
}

/// Splits the words after `run` into ours and PHP's. Those from the script on are all PHP's.
pub fn separate(words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    const OURS: [&str; 5] = ["--manifest", "--tenant", "--dir", "--allow-outbound", "-t"];
    const PHPS_WITH_VALUE: [&str; 18] = [
        "-c",
        "--php-ini",
        "-d",
        "--define",
        "-f",
        "--file",
        "-r",
        "--run",
        "-z",
        "-B",
        "-E",
        "-F",
        "-R",
        "-S",
        "--rc",
        "--re",
        "--rf",
        "--ri",
    ];
    let is_option = |word: &OsString| word.as_encoded_bytes().starts_with(b"-") && word != "-" && word != "--";
    let (mut ours, mut phps) = (Vec::new(), Vec::new());
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next_if(is_option) {
        let text = word.to_string_lossy();
        let names_manifest = text == "-m" && words.peek().is_some_and(|next| !is_option(next));
        let (side, has_value) = if OURS.contains(&&*text) || names_manifest {
            (&mut ours, true)
        } else if text == "--help" || text.split_once('=').is_some_and(|(name, _)| OURS.contains(&name)) {
            (&mut ours, false)
        } else {
            (&mut phps, PHPS_WITH_VALUE.contains(&&*text))
        };
        side.push(word);
        side.extend(words.next_if(|_| has_value));
    }
    phps.extend(words);
    (ours, phps)
}

pub fn run(arguments: Arguments, for_php: Vec<OsString>) -> Result<ExitCode> {
    telemetry::log_to_stderr();
    let (server, tenant) = match arguments.manifest.zip(arguments.tenant) {
        Some((manifest, name)) => tenant_of(&manifest, &name)?,
        None => config::for_command_line(
            arguments.dir.iter().map(|text| mount(text)).collect::<Result<_>>()?,
            arguments.allow_outbound,
        )?,
    };
    let runtime = Arc::new(Runtime::single()?);
    let network = Arc::new(Network::new(server.resolvers, server.internal_addr));
    let grants = Arc::new(Grants::open(tenant, network, runtime.stacks.clone())?);
    let php = async { Instance::new(runtime, grants, Role::CommandLine { arguments: for_php }).await?.run().await };

    // A signal comes here too, so that the private /tmp is removed.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let status = tokio::select! {
            signal = super::stop_signal()? => 128 + signal,
            ended = php => ended.inspect_err(|failure| eprintln!("kraal: {failure}")).unwrap_or(CRASHED),
        };
        Ok(status.into())
    })
}

fn tenant_of(manifest: &Path, name: &str) -> Result<(config::Server, config::Tenant)> {
    let config::Config { server, tenants } = config::load(manifest)?;
    let names = tenants.iter().map(|tenant| tenant.name.clone()).collect::<Vec<_>>().join(", ");
    let tenant = tenants.into_iter().find(|tenant| tenant.name == name);
    Ok((server, tenant.with_context(|| format!("{} has no tenant `{name}`, only: {names}", manifest.display()))?))
}

fn mount(text: &str) -> Result<Mount> {
    let (host, guest) = text.split_once("::").map_or((text, None), |(host, guest)| (host, Some(Path::new(guest))));
    let host = Path::new(host).canonicalize().with_context(|| format!("cannot open `{host}`, given to --dir"))?;
    ensure!(
        guest.is_none_or(Mount::is_valid_place),
        "in `--dir {text}`, the path after `::` must be absolute, with no `..`"
    );
    Ok(Mount::new(&host, guest.unwrap_or(&host), true))
}
