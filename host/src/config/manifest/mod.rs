//! Reads a manifest, fills in the defaults, and checks what must hold between its values.

mod document;
mod problem;

use super::{Config, Files, Limits, Mode, Mount, Outbound, Pool, Server, Site, Tenant, Workers};
use anyhow::{Context, Result, anyhow};
use document::Document;
use problem::Problem;
use std::collections::HashMap;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use toml::Spanned;

/// Where PHP sees a tenant's `dir`.
const GUEST_DIR: &str = "/app";

/// One instance of PHP needs this much to start and serve a small page.
const MIN_MEMORY: u64 = 32 << 20;

pub fn load(path: &Path) -> Result<Config> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read the manifest {}", path.display()))?;
    let config = parse(&text, &std::path::absolute(path)?).map_err(|problem| anyhow!(problem.describe(path, &text)))?;
    Ok(Config { server: config.server.overridden_by_variables()?, ..config })
}

fn parse(text: &str, path: &Path) -> Result<Config, Problem> {
    let Document { server, tenants } = toml::from_str(text)?;
    if let Some(address) = &server.https_addr {
        return Err(Problem::at(address, "this version has no TLS: remove `https_addr` and put a proxy in front"));
    }
    if tenants.is_empty() {
        return Err(Problem::new("there is no tenant: add a table like [tenants.shop], with `hosts` and `dir`"));
    }
    check_hosts(&tenants)?;
    let folder = path.parent().unwrap_or(path);
    let state = folder.join(server.state_dir.as_deref().unwrap_or("state".as_ref()));
    let places = Places { manifest: path, folder, state: &state };
    Ok(Config {
        server: Server {
            listen_addr: server.listen_addr.map_or(Server::LOCAL_ADDRESS, |address| address.0.0),
            internal_addr: server.internal_addr.map(|address| address.0.0),
            resolvers: server.resolvers.map(|servers| servers.0.0).unwrap_or_default(),
        },
        tenants: tenants.into_iter().map(|(name, table)| tenant(name, table, &places)).collect::<Result<_, _>>()?,
    })
}

struct Places<'a> {
    manifest: &'a Path,
    folder: &'a Path,
    state: &'a Path,
}

fn check_hosts<'a>(
    tenants: impl IntoIterator<Item = (&'a Spanned<String>, &'a document::Tenant)>,
) -> Result<(), Problem> {
    let mut owners = HashMap::new();
    for (name, tenant) in tenants {
        if tenant.hosts.get_ref().is_empty() {
            return Err(Problem::at(&tenant.hosts, "a tenant needs a host; `*` takes whatever is left"));
        }
        for host in tenant.hosts.get_ref() {
            if let Some(owner) = owners.insert(&host.get_ref().0, name).filter(|owner| *owner != name) {
                return Err(Problem::at(host, format!("the tenant `{owner}` has this host too: remove it from one")));
            }
        }
    }
    Ok(())
}

fn tenant(name: Spanned<String>, table: document::Tenant, places: &Places) -> Result<Tenant, Problem> {
    // The name is also that of a folder.
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if !name.get_ref().starts_with(|first: char| first.is_ascii_alphanumeric()) || !name.get_ref().chars().all(is_plain)
    {
        return Err(Problem::at(
            &name,
            "a tenant's name has letters, digits, `.`, `_` and `-`, and starts with one of the first two",
        ));
    }
    if let Some(variable) = table.env.keys().find(|key| key.get_ref().is_empty() || key.get_ref().contains(['=', '\0']))
    {
        return Err(Problem::at(variable, "a variable's name cannot be empty or hold `=`"));
    }
    Ok(Tenant {
        files: files(name.get_ref(), &table, places)?,
        site: site(&table)?,
        pool: pool(&table),
        limits: limits(table.limits)?,
        name: name.into_inner(),
        hosts: table.hosts.into_inner().into_iter().map(|host| host.into_inner().0).collect(),
        env: table.env.into_iter().map(|(name, value)| (name.into_inner().into(), value.0.into())).collect(),
        ini: table.ini.0,
        superglobals: table.superglobals_enabled.is_none_or(|switch| switch.0.0),
        outbound: Outbound::Only(table.allow_outbound.into_iter().map(|rule| rule.0).collect()),
    })
}

fn files(name: &str, table: &document::Tenant, places: &Places) -> Result<Files, Problem> {
    let writable = table.writable.iter().map(|folder| inside_dir(folder, "writable")).collect::<Result<_, _>>()?;
    let mut mounts = vec![Mount { host: places.folder.join(&table.dir), guest: GUEST_DIR.into(), writable }];
    for mount in &table.mounts {
        let guest = mount.guest.get_ref();
        if !Mount::is_valid_place(guest) {
            return Err(Problem::at(&mount.guest, "`guest` is an absolute path with no `..`, like `/usr/share/php`"));
        }
        if mounts.iter().any(|earlier| earlier.guest == *guest) {
            return Err(Problem::at(&mount.guest, format!("something is already mounted at {}", guest.display())));
        }
        mounts.push(Mount::new(
            places.folder.join(&mount.host),
            guest,
            mount.writable.as_ref().is_some_and(|on| on.0.0),
        ));
    }
    Ok(Files {
        mounts,
        tmp: Some(places.state.join("tenants").join(name).join("tmp")),
        hidden: vec![places.manifest.to_owned(), places.state.to_owned()],
        working_directory: GUEST_DIR.into(),
    })
}

/// A path relative to the tenant's `dir`, with no `.` in it.
fn inside_dir(path: &Spanned<PathBuf>, key: &str) -> Result<PathBuf, Problem> {
    let parts = path.get_ref().components().filter(|part| *part != Component::CurDir);
    if parts.clone().all(|part| matches!(part, Component::Normal(_))) {
        return Ok(parts.collect());
    }
    let path_text = path.get_ref().display();
    Err(Problem::at(
        path,
        format!("cannot use `{path_text}`: `{key}` is relative to `dir` and inside it, like `public`"),
    ))
}

fn site(table: &document::Tenant) -> Result<Site, Problem> {
    let root = table.document_root.as_ref().map(|root| inside_dir(root, "document_root")).transpose()?;
    let document_root = Path::new(GUEST_DIR).join(root.unwrap_or_default());
    let site = Site {
        entry: table.entry.as_ref().map(|entry| document_root.join(entry)),
        document_root,
        mode: table.mode.as_ref().map(|mode| mode.get_ref().0).unwrap_or_default(),
        php_in_writable: table.allow_php_in_writable.as_ref().is_some_and(|switch| switch.0.0),
    };
    match &table.mode {
        Some(mode) if site.mode == Mode::Worker && !site.has_entry_script() => {
            Err(Problem::at(mode, "worker mode needs an `entry` that ends in .php"))
        }
        _ => Ok(site),
    }
}

fn pool(table: &document::Tenant) -> Pool {
    let default = Pool::new(table.workers.as_ref().map_or(Workers { min: 0, max: 8 }, |workers| workers.0));
    Pool {
        idle_time: table
            .php_workers_idle_seconds
            .as_ref()
            .map_or(default.idle_time, |n| Duration::from_secs(n.0.0.into())),
        max_fibers: table.worker_max_fibers.as_ref().map_or(default.max_fibers, |count| count.0.0 as usize),
        max_heap: table.worker_max_memory_mib.as_ref().map_or(0, |mib| u64::from(mib.0.0) << 20),
        hooks: table.runtime_hooks.as_ref().map(|hooks| hooks.0).unwrap_or_default(),
        ..default
    }
}

fn limits(table: document::Limits) -> Result<Limits, Problem> {
    if let Some(memory) = table.memory.as_ref().filter(|memory| memory.get_ref().0.0 < MIN_MEMORY) {
        let (given, least) = (memory.get_ref().0.0, MIN_MEMORY >> 20);
        return Err(Problem::at(memory, format!("PHP cannot run in {given} bytes: write `{least}MiB` or more")));
    }
    Ok(Limits {
        memory: table.memory.map_or(512 << 20, |size| size.into_inner().0.0),
        request_time: Some(table.request_time.map_or(Duration::from_secs(30), |time| time.0.0)),
        stream_time: Some(table.stream_time.map_or(Duration::from_secs(3600), |time| time.0.0)),
        concurrent_requests: table.concurrent_requests.map_or(256, |count| count.0.0.into()),
        fibers: table.fibers.map_or(1024, |count| count.0.0.into()),
        connections: table.connections.map_or(64, |count| count.0.0.into()),
        open_files: table.open_files.map_or(256, |count| count.0.0.into()),
        body: table.body.map_or(64 << 20, |size| size.0.0),
        log_rate: table.log_rate.map_or(100, |count| count.0.0.into()),
    })
}
