//! Settings from environment variables: the server's, and those of the one tenant that there is with no manifest.

use super::values::{Count, ListenAddress, Resolvers, Switch, cpus};
use super::{
    Config, Files, HostPattern, Limits, Mode, Mount, Outbound, OutboundRule, Pool, Server, Site, Tenant, Workers,
};
use anyhow::{Context, Error, Result, ensure};
use std::env;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

/// Reads a variable. An empty one counts as unset.
fn read<T: FromStr<Err: Into<Error>>>(name: &str) -> Result<Option<T>> {
    let Some(value) = env::var_os(name) else { return Ok(None) };
    let text = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
    let parsed = (!text.is_empty()).then(|| text.parse().map_err(Into::into)).transpose();
    parsed.with_context(|| format!("{name} cannot be `{text}`"))
}

pub fn log_filter() -> Result<EnvFilter> {
    let level = read::<LevelFilter>("LOG_LEVEL")?.unwrap_or(LevelFilter::INFO);
    Ok(read("RUST_LOG")?.unwrap_or_else(|| EnvFilter::default().add_directive(level.into())))
}

impl Server {
    pub(super) const LOCAL_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);

    fn listening_on(listen_addr: SocketAddr) -> Self {
        Self { listen_addr, internal_addr: None, resolvers: Vec::new() }
    }

    pub(super) fn overridden_by_variables(self) -> Result<Self> {
        Ok(Self {
            listen_addr: read("LISTEN_ADDR")?.map_or(self.listen_addr, |ListenAddress(address)| address),
            internal_addr: read("INTERNAL_ADDR")?.map(|ListenAddress(address)| address).or(self.internal_addr),
            resolvers: read("RESOLVERS")?.map_or(self.resolvers, |Resolvers(servers)| servers),
        })
    }
}

/// `kraal serve`.
pub fn from_variables() -> Result<Config> {
    let root = read("DOCUMENT_ROOT")?.unwrap_or_else(|| PathBuf::from("/var/www/html/public"));
    let root = existing(&root).context("set DOCUMENT_ROOT to the site's folder, or name a folder or a manifest")?;
    let parent = root.parent().filter(|parent| parent.parent().is_some()).unwrap_or(&root).to_owned();
    serving(root, parent, (Ipv4Addr::UNSPECIFIED, 80).into())
}

/// `kraal serve DIR`.
pub fn for_folder(folder: &Path) -> Result<Config> {
    let root = existing(folder)?;
    serving(root.clone(), root, Server::LOCAL_ADDRESS)
}

fn serving(document_root: PathBuf, folder: PathBuf, address: SocketAddr) -> Result<Config> {
    let entry = read::<PathBuf>("ENTRY_FILE")?.map(|entry| existing(&document_root.join(entry)));
    let entry = entry.transpose().context("ENTRY_FILE must name a file, absolute or in the document root")?;
    let is_worker = read("WORKER_MODE_ENABLED")?.is_some_and(|Switch(on)| on);
    let site = Site {
        document_root,
        entry,
        mode: if is_worker { Mode::Worker } else { Mode::Classic },
        php_in_writable: true,
    };
    ensure!(!is_worker || site.has_entry_script(), "WORKER_MODE_ENABLED needs an ENTRY_FILE that ends in .php");

    let mut tenant = unlimited_tenant(folder.clone(), Outbound::Open)?;
    let outside = site.entry.as_deref().and_then(Path::parent).filter(|parent| !parent.starts_with(&folder));
    tenant.files.mounts.extend(outside.map(|parent| Mount::new(parent, parent, true)));
    tenant.pool = pool()?;
    tenant.site = site;
    Ok(Config { server: Server::listening_on(address).overridden_by_variables()?, tenants: vec![tenant] })
}

fn pool() -> Result<Pool> {
    let mut workers: Workers = read("PHP_WORKERS")?.map_or_else(|| "0".parse(), Ok)?;
    if workers.min == 0 {
        workers.min = (cpus() / 4).clamp(1, workers.max);
    }
    let default = Pool::new(workers);
    Ok(Pool {
        idle_time: read::<Count>("PHP_WORKERS_IDLE_SECONDS")?
            .map_or(default.idle_time, |n| Duration::from_secs(n.0.into())),
        max_fibers: read::<Count>("WORKER_MAX_FIBERS")?.map_or(default.max_fibers, |count| count.0 as usize),
        max_heap: read::<Count<0>>("WORKER_MAX_MEMORY_MIB")?.map_or(0, |mib| u64::from(mib.0) << 20),
        hooks: read("RUNTIME_HOOKS")?.unwrap_or_default(),
        ..default
    })
}

/// `kraal run` with no tenant.
pub fn for_command_line(folders: Vec<Mount>, rules: Vec<OutboundRule>) -> Result<(Server, Tenant)> {
    let current = env::current_dir().context("the current folder cannot be read")?;
    let mut tenant = unlimited_tenant(current, Outbound::Only(rules))?;
    tenant.files.mounts.extend(folders);
    Ok((Server::listening_on(Server::LOCAL_ADDRESS).overridden_by_variables()?, tenant))
}

/// A tenant that has `folder` writable at its own path, and this process's environment.
fn unlimited_tenant(folder: PathBuf, outbound: Outbound) -> Result<Tenant> {
    let ini_paths = ["PHPRC", "PHP_INI_SCAN_DIR"].into_iter().filter_map(env::var_os);
    let ini_paths = ini_paths.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
    let ini_paths = ini_paths.filter(|path| path.is_absolute() && path.exists() && !path.starts_with(&folder));
    let mut mounts: Vec<_> = ini_paths.map(|path| Mount::new(&path, &path, false)).collect();
    mounts.push(Mount::new(&folder, &folder, true));
    Ok(Tenant {
        name: "default".to_owned(),
        hosts: vec![HostPattern::Any],
        files: Files { mounts, tmp: None, hidden: Vec::new(), working_directory: folder.clone() },
        site: Site { document_root: folder, entry: None, mode: Mode::Classic, php_in_writable: true },
        pool: Pool::new(Workers { min: 1, max: 1 }),
        // The tenant's temporary folder is /tmp, wherever the host's is.
        env: env::vars_os().filter(|(name, _)| name != "TMPDIR").collect(),
        ini: Vec::new(),
        superglobals: read("SUPERGLOBALS_ENABLED")?.is_none_or(|Switch(on)| on),
        outbound,
        limits: Limits::NONE,
    })
}

fn existing(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot open {}", path.display()))
}
