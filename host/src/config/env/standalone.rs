//! The configuration of a server or a command without a manifest: one tenant, set up by environment variables.

use super::variables::table;
use crate::config::IMAGES_FOLDER;
use crate::config::parse::values::Switch;
use crate::config::parse::{Node, Optional, Origin, Problems, Settings, Severity, settings};
use crate::config::settings::Config;
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::server::Server;
use crate::config::settings::server::profiler::Profiler;
use crate::config::settings::server::traces::Traces;
use crate::config::settings::site::error_pages::ErrorPages;
use crate::config::settings::site::web::{Web, check_link_target};
use crate::config::settings::site::{Mode, Site};
use crate::config::settings::tenant::files::{Files, Mount};
use crate::config::settings::tenant::outbound::{Outbound, OutboundRule};
use crate::config::settings::tenant::pool::Pool;
use crate::config::settings::tenant::shared_state::SharedState;
use crate::config::settings::tenant::{Declared, Tenant};
use crate::config::system::{container, cpus, is_set};
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};

settings! {
    pub struct SiteVariables {
        /// The folder to serve.
        document_root: PathBuf = "/var/www/html/public",
        /// As a tenant's `entry`.
        entry_file: Optional<PathBuf> = "",
        /// Whether the entry is a worker script.
        worker_mode_enabled: Switch = "false",
    }
}

/// The defaults that differ from a manifest's.
type Defaults = [(&'static str, &'static str)];

const OXPHP_DEFAULTS: &Defaults = &[("listen_addr", "0.0.0.0:80")];

/// Unless `PHP_WORKERS` is set, the pool can grow to at least this size, since requests mostly wait for a database.
const MIN_DEFAULT_MAX_WORKERS: usize = 8;

const H2_STREAMS_PER_WORKER: usize = 4;
const MIN_H2_STREAMS: u32 = 32;

/// Reads a group of settings from the environment. The table is returned too, for the origins of later problems.
fn read<S: Settings>(defaults: &Defaults, problems: &mut Problems) -> (S, Node) {
    let table = table::<S>(problems).with_defaults(container::defaults()).with_defaults(defaults);
    (S::read(&table, problems), table)
}

/// The configuration for `kraal serve`. `state` is an empty folder that belongs to this process.
pub fn from_variables(state: &Path) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let default_root = container::document_root().map(|root| ("document_root", root));
    let (mut site_variables, written) = read::<SiteVariables>(default_root.as_slice(), &mut problems);
    let origin = Origin::Variable("DOCUMENT_ROOT".into());
    let fix = "name the site's folder, or give `serve` a folder or a manifest";
    site_variables.document_root = canonical(&site_variables.document_root, &origin, fix, &mut problems);
    let root = &site_variables.document_root;
    let folder = root.parent().filter(|parent| parent.parent().is_some()).unwrap_or(root).to_owned();
    server_config(site(site_variables, &written, &mut problems), folder, OXPHP_DEFAULTS, state, problems)
}

/// The internal listener's address, even if other variables are invalid.
pub fn internal_address() -> Option<std::net::SocketAddr> {
    read::<Server>(&[], &mut Problems::default()).0.internal_addr
}

/// The configuration for `kraal serve DIR`. `folder` must be canonical.
pub fn for_folder(folder: PathBuf, state: &Path) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let (site_variables, written) = read::<SiteVariables>(&[], &mut problems);
    let site = site(SiteVariables { document_root: folder.clone(), ..site_variables }, &written, &mut problems);
    // Someone who serves a folder is probably editing it, so browsers must not cache its files.
    server_config(site, folder, &[("static_max_age", "0")], state, problems)
}

fn site(site_variables: SiteVariables, written: &Node, problems: &mut Problems) -> Site {
    let SiteVariables { document_root, entry_file, worker_mode_enabled } = site_variables;
    let origin = written.origin_of("entry_file");
    let fix = "name a file, absolute or in the document root";
    let site = Site {
        entry: entry_file.map(|entry| canonical(&document_root.join(entry), origin, fix, problems)),
        document_root,
        mode: if worker_mode_enabled { Mode::Worker } else { Mode::Classic },
        php_in_writable: true,
        ..Site::default()
    };
    if worker_mode_enabled && !site.has_entry_script() {
        problems.add(written.origin_of("worker_mode_enabled"), "it needs an ENTRY_FILE that ends in .php");
    }
    site
}

fn server_config(
    site: Site,
    folder: PathBuf,
    defaults: &Defaults,
    state: &Path,
    mut problems: Problems,
) -> Result<Config, Problems> {
    let mut tenant = unlimited_tenant(folder.clone(), Outbound::Open, state, &mut problems);
    let (mut server, written) = read::<Server>(defaults, &mut problems);
    let certificate = server.validate(&written, Path::new(""), &mut problems);
    if server.https_addr.is_some() && server.tls_cert.is_none() {
        problems.add(written.origin_of("https_addr"), "it needs TLS_CERT and TLS_KEY");
    }
    for name in ["TLS_CERT", "TLS_KEY"].into_iter().filter(|name| env::var_os(name).is_some() && !is_set(name)) {
        problems.report(Severity::Notice, &Origin::Variable(name.into()), "it is empty, so there is no TLS");
    }
    if server.h2_max_concurrent_streams == 0 {
        let streams = u32::try_from(tenant.pool.workers.max * H2_STREAMS_PER_WORKER).unwrap_or(u32::MAX);
        server.h2_max_concurrent_streams = streams.max(MIN_H2_STREAMS);
    }
    tenant.site = site;
    add_web(&mut tenant, &server, defaults, &mut problems);
    let entry_folder = tenant.site.entry.as_deref().and_then(Path::parent);
    let named = entry_folder.into_iter().chain(tenant.web.symlink_allow_paths.iter().map(PathBuf::as_path));
    tenant
        .files
        .mounts
        .extend(named.filter(|path| !path.starts_with(&folder)).map(|path| Mount::new(path, path, true)));
    let traces = Traces::read_if_on(&table::<Traces>(&mut problems), &mut problems);
    let profiler = Profiler::read_if_on(&table::<Profiler>(&mut problems), "/tmp/oxphp-profiles".into(), &mut problems);
    Ok(Config { certificate, traces, profiler, ..config_of(tenant, server, state, problems)? })
}

fn add_web(tenant: &mut Tenant, server: &Server, defaults: &Defaults, problems: &mut Problems) {
    let (web, written) = read::<Web>(defaults, problems);
    let workers = tenant.pool.workers.min;
    let site = &mut tenant.site;
    let mut web = web.sized_for(workers, server);
    for path in &mut web.symlink_allow_paths {
        let origin = written.origin_of("symlink_allow_paths");
        *path = canonical(&site.document_root.join(&path), origin, "name a file or a folder", problems);
        if let Err(error) = check_link_target(path) {
            problems.add(origin, error);
        }
    }
    match web.error_pages_dir.as_deref().map(ErrorPages::read) {
        Some(Ok(pages)) => site.error_pages = pages,
        Some(Err(error)) => problems.report(Severity::Recoverable, written.origin_of("error_pages_dir"), error),
        None => {}
    }
    if site.has_entry_script() && !web.php_deny_paths.is_empty() {
        problems.report(
            Severity::Notice,
            written.origin_of("php_deny_paths"),
            "it is ignored: only the entry script runs",
        );
    }
    let backlog = workers as u64 + u64::from(web.queue_capacity) + u64::from(web.queue_max_waiting);
    if backlog >= server.max_connections.into() {
        let message = format!(
            "{backlog} requests can be running or waiting, and would take all of MAX_CONNECTIONS: raise that, or lower \
             QUEUE_CAPACITY and QUEUE_MAX_WAITING"
        );
        problems.report(Severity::Notice, &Origin::Default, message);
    }
    tenant.web = web;
}

/// The configuration for `kraal run` with no tenant. Errors in variables that only a server uses are ignored.
pub fn for_command_line(folders: Vec<Mount>, rules: Vec<OutboundRule>, state: &Path) -> Result<Config> {
    let current = env::current_dir().context("the current folder cannot be read")?;
    let mut problems = Problems::default();
    let mut tenant = unlimited_tenant(current, Outbound::Only(rules), state, &mut problems);
    tenant.files.mounts.extend(folders);
    let written = table::<Server>(&mut Problems::default()).only(["resolvers", "internal_addr"]);
    Ok(config_of(tenant, Server::read(&written, &mut problems), state, problems)?)
}

fn config_of(tenant: Tenant, server: Server, state: &Path, problems: Problems) -> Result<Config, Problems> {
    let mut allowed = AllowedPaths::default();
    for mount in &tenant.files.mounts {
        allowed.add(&mount.host, !mount.writable.is_empty());
    }
    Ok(Config {
        server,
        traces: Traces::defaults(),
        profiler: None,
        certificate: None,
        has_manifest: false,
        api_token: None,
        tenants_dir: None,
        records_dir: None,
        state: state.to_owned(),
        memory: None,
        // There is only one image, and it is deleted when the process ends.
        image_budget: u64::MAX,
        roots: Vec::new(),
        allowed_paths: allowed,
        tenants: vec![tenant],
        problems: problems.unless_fatal()?,
        is_complete: true,
    })
}

/// A tenant with no limits, with `folder` writable at its host path, and with this process's environment.
fn unlimited_tenant(folder: PathBuf, outbound: Outbound, state: &Path, problems: &mut Problems) -> Tenant {
    let ini_paths = ["PHPRC", "PHP_INI_SCAN_DIR"].into_iter().filter_map(env::var_os);
    let ini_paths = ini_paths.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
    let ini_paths = ini_paths.filter(|path| path.is_absolute() && !path.starts_with(&folder));
    let mut mounts: Vec<_> =
        ini_paths.filter_map(|path| Some(Mount::new(path.canonicalize().ok()?, &path, false))).collect();
    mounts.push(Mount::new(&folder, &folder, true));

    let (mut pool, _) = read::<Pool>(&[("workers", "0")], problems);
    if !is_set("PHP_WORKERS") {
        pool.workers.max = (pool.workers.min * 4).max(MIN_DEFAULT_MAX_WORKERS);
    }
    if pool.workers.min == 0 {
        pool.workers.min = (cpus() / 4).clamp(1, pool.workers.max);
    }
    Tenant {
        hosts: vec![HostPattern::Any],
        files: Files {
            mounts,
            tmp: state.join("tmp"),
            image: state.join(IMAGES_FOLDER).join("default"),
            hidden: Vec::new(),
            working_directory: folder,
            inherits_acls: false,
        },
        pool,
        shared: read::<SharedState>(&[], problems).0,
        // The tenant's temporary folder is /tmp, wherever the host's is.
        env: env::vars_os().filter(|(name, _)| name != "TMPDIR").collect(),
        outbound,
        declared: Declared(Origin::Variable("DOCUMENT_ROOT".into())),
        ..Tenant::bare("default")
    }
}

/// Canonicalizes `path`, and reports it if it cannot be found.
fn canonical(path: &Path, origin: &Origin, fix: &str, problems: &mut Problems) -> PathBuf {
    path.canonicalize().unwrap_or_else(|error| {
        problems.add(origin, format_args!("cannot open {}: {error}; {fix}", path.display()));
        path.to_owned()
    })
}
