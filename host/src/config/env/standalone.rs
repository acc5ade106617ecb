//! The configuration that there is with no manifest: one tenant, set up by variables.

use super::variables::table;
use crate::config::IMAGES_FOLDER;
use crate::config::parse::values::Switch;
use crate::config::parse::{Node, Optional, Origin, Problems, Settings, Weight, settings};
use crate::config::settings::Config;
use crate::config::settings::allowed_paths::Reach;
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
    pub struct Placement {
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

const LIKE_OXPHP: &Defaults = &[("listen_addr", "0.0.0.0:80")];

/// Unless `PHP_WORKERS` is set, the pool can grow to at least this size, since requests mostly wait for a database.
const LEAST_MAX_WORKERS: usize = 8;

const H2_STREAMS_FOR_A_WORKER: usize = 4;
const MIN_H2_STREAMS: u32 = 32;

/// Also gives what they were read from.
fn read<S: Settings>(defaults: &Defaults, problems: &mut Problems) -> (S, Node) {
    let table = table::<S>(problems).with_defaults(container::defaults()).with_defaults(defaults);
    (S::read(&table, problems), table)
}

/// `kraal serve`. `state` is an empty folder of this process's own.
pub fn from_variables(state: &Path) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let usual_root = container::document_root().map(|root| ("document_root", root));
    let (mut placement, written) = read::<Placement>(usual_root.as_slice(), &mut problems);
    let (origin, fix) =
        (Origin::Variable("DOCUMENT_ROOT".into()), "name the site's folder, or give `serve` a folder or a manifest");
    placement.document_root = existing(&placement.document_root, &origin, fix, &mut problems);
    let root = &placement.document_root;
    let folder = root.parent().filter(|parent| parent.parent().is_some()).unwrap_or(root).to_owned();
    serving(site(placement, &written, &mut problems), folder, LIKE_OXPHP, state, problems)
}

/// Whatever else is wrong with the variables.
pub fn internal_address() -> Option<std::net::SocketAddr> {
    read::<Server>(&[], &mut Problems::default()).0.internal_addr
}

/// `kraal serve DIR`, whose path has no link in it.
pub fn for_folder(folder: PathBuf, state: &Path) -> Result<Config, Problems> {
    let mut problems = Problems::default();
    let (placement, written) = read::<Placement>(&[], &mut problems);
    let site = site(Placement { document_root: folder.clone(), ..placement }, &written, &mut problems);
    // Whoever serves a folder is editing it.
    serving(site, folder, &[("static_max_age", "0")], state, problems)
}

fn site(placement: Placement, written: &Node, problems: &mut Problems) -> Site {
    let Placement { document_root, entry_file, worker_mode_enabled } = placement;
    let (origin, fix) = (written.origin_of("entry_file"), "name a file, absolute or in the document root");
    let site = Site {
        entry: entry_file.map(|entry| existing(&document_root.join(entry), origin, fix, problems)),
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

fn serving(
    site: Site,
    folder: PathBuf,
    defaults: &Defaults,
    state: &Path,
    mut problems: Problems,
) -> Result<Config, Problems> {
    let mut tenant = unlimited_tenant(folder.clone(), Outbound::Open, state, &mut problems);
    let (mut server, written) = read::<Server>(defaults, &mut problems);
    let certificate = server.review(&written, Path::new(""), &mut problems);
    if server.https_addr.is_some() && server.tls_cert.is_none() {
        problems.add(written.origin_of("https_addr"), "it needs TLS_CERT and TLS_KEY");
    }
    for name in ["TLS_CERT", "TLS_KEY"].into_iter().filter(|name| env::var_os(name).is_some() && !is_set(name)) {
        problems.report(Weight::Notice, &Origin::Variable(name.into()), "it is empty, so there is no TLS");
    }
    if server.h2_max_concurrent_streams == 0 {
        let streams = u32::try_from(tenant.pool.workers.max * H2_STREAMS_FOR_A_WORKER).unwrap_or(u32::MAX);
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
    let (workers, site) = (tenant.pool.workers.min, &mut tenant.site);
    let mut web = web.sized_for(workers, server);
    for path in &mut web.symlink_allow_paths {
        let origin = written.origin_of("symlink_allow_paths");
        *path = existing(&site.document_root.join(&path), origin, "name a file or a folder", problems);
        check_link_target(path).unwrap_or_else(|error| problems.add(origin, error));
    }
    match web.error_pages_dir.as_deref().map(ErrorPages::read) {
        Some(Ok(pages)) => site.error_pages = pages,
        Some(Err(error)) => problems.report(Weight::Harmless, written.origin_of("error_pages_dir"), error),
        None => {}
    }
    if site.has_entry_script() && !web.php_deny_paths.is_empty() {
        problems.report(
            Weight::Notice,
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
        problems.report(Weight::Notice, &Origin::Default, message);
    }
    tenant.web = web;
}

/// `kraal run` with no tenant. A command is not held up by the variables that only a server needs.
pub fn for_command_line(folders: Vec<Mount>, rules: Vec<OutboundRule>, state: &Path) -> Result<Config> {
    let current = env::current_dir().context("the current folder cannot be read")?;
    let mut problems = Problems::default();
    let mut tenant = unlimited_tenant(current, Outbound::Only(rules), state, &mut problems);
    tenant.files.mounts.extend(folders);
    let written = table::<Server>(&mut Problems::default()).only(["resolvers", "internal_addr"]);
    Ok(config_of(tenant, Server::read(&written, &mut problems), state, problems)?)
}

fn config_of(tenant: Tenant, server: Server, state: &Path, problems: Problems) -> Result<Config, Problems> {
    let mut reach = Reach::default();
    tenant.files.mounts.iter().for_each(|mount| reach.add(&mount.host, !mount.writable.is_empty()));
    Ok(Config {
        server,
        traces: Traces::defaults(),
        profiler: None,
        certificate: None,
        has_manifest: false,
        state: state.to_owned(),
        memory: None,
        // The one tenant has one image, which goes with the process.
        image_budget: u64::MAX,
        roots: Vec::new(),
        reach,
        tenants: vec![tenant],
        problems: problems.tolerable()?,
        is_complete: true,
    })
}

/// A tenant that has `folder` writable at its own path, and this process's environment.
fn unlimited_tenant(folder: PathBuf, outbound: Outbound, state: &Path, problems: &mut Problems) -> Tenant {
    let ini_paths = ["PHPRC", "PHP_INI_SCAN_DIR"].into_iter().filter_map(env::var_os);
    let ini_paths = ini_paths.flat_map(|list| env::split_paths(&list).collect::<Vec<_>>());
    let ini_paths = ini_paths.filter(|path| path.is_absolute() && !path.starts_with(&folder));
    let mut mounts: Vec<_> =
        ini_paths.filter_map(|path| Some(Mount::new(path.canonicalize().ok()?, &path, false))).collect();
    mounts.push(Mount::new(&folder, &folder, true));

    let (mut pool, _) = read::<Pool>(&[("workers", "0")], problems);
    if !is_set("PHP_WORKERS") {
        pool.workers.max = (pool.workers.min * 4).max(LEAST_MAX_WORKERS);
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

fn existing(path: &Path, origin: &Origin, fix: &str, problems: &mut Problems) -> PathBuf {
    path.canonicalize().unwrap_or_else(|error| {
        problems.add(origin, format_args!("cannot open {}: {error}; {fix}", path.display()));
        path.to_owned()
    })
}
