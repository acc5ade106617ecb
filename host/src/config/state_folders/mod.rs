//! Records which site each state folder belongs to, so that a site that reuses a tenant's name does not inherit its
//! data.
//!
//! The first site to have a name keeps its state in `tenants/NAME`, and later ones in `tenants/NAME~2` and so on. No
//! folder is ever moved, so a site that is still finishing its requests cannot reach its successor's.

mod restore_lock;
mod storage;

pub use restore_lock::{RestoreLock, halt_if_restoring, unfinished_restore};

use super::parse::Severity;
use super::settings::Config;
use super::settings::host_pattern::HostPattern;
use super::settings::tenant::Tenant;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use storage::{FILE, Storage, Version};

// The names of what is kept in the state folder.
pub const IMAGES_FOLDER: &str = "images";
pub(super) const TENANTS_FOLDER: &str = "tenants";

/// For each name, the sites that have had it, in order.
type Registry = BTreeMap<String, Vec<Record>>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    hosts: Vec<String>,
    dir: String,
    /// Whether this site had the name in the last manifest.
    is_current: bool,
}

impl Record {
    fn of(tenant: &Tenant) -> Self {
        Self {
            hosts: tenant.hosts.iter().map(ToString::to_string).collect(),
            dir: tenant.files.mounts.first().map(|mount| mount.host.display().to_string()).unwrap_or_default(),
            is_current: true,
        }
    }

    /// Any site may take over `*`, so it counts as shared only if the two have exactly the same hosts.
    fn shares_a_host_with(&self, other: &Self) -> bool {
        let any = HostPattern::Any.to_string();
        self.hosts == other.hosts || self.hosts.iter().any(|host| *host != any && other.hosts.contains(host))
    }
}

/// Points each tenant at its site's state folder, and records the result. Call it as the server's user.
///
/// It also halts the tenants whose restore has not finished.
pub fn assign_state(config: &mut Config) -> Result<()> {
    let inherited = begin_records_dir(config)?;
    let storage = Storage::lock(config.records())?;
    let stored = storage.read()?.map(|(registry, _)| registry);
    let mut registry = stored.clone().or(inherited).unwrap_or_default();

    let named: HashSet<&str> = config.tenants.iter().map(|tenant| &*tenant.name).collect();
    for folder in folder_names(&config.state.join(TENANTS_FOLDER)) {
        // If the file is new, lost or older than a folder, the folder's owner is unknown. A blank record keeps any site
        // from getting it.
        let is_leftover = config.is_complete && !named.contains(&*folder);
        let (name, sites) = match folder.split_once('~') {
            Some((name, number)) => (name, number.parse::<u16>().map_or(0, usize::from)),
            None => (&*folder, usize::from(is_leftover)),
        };
        if sites > registry.get(name).map_or(0, Vec::len) {
            registry.entry(name.to_owned()).or_default().resize(sites, Record::default());
        }
    }
    if config.is_complete {
        let removed = registry.iter_mut().filter(|(name, _)| !named.contains(name.as_str()));
        for record in removed.flat_map(|(_, records)| records) {
            record.is_current = false;
        }
    }
    let file = config.records().join(FILE);
    let mut new_sites = Vec::new();
    for tenant in &mut config.tenants {
        let records = registry.entry(tenant.name.clone()).or_default();
        let known_sites = records.len();
        // The hosts of an invalid tenant may have been misread. It is not served, so its record can wait.
        let index = if tenant.is_valid {
            make_current(records, Record::of(tenant))
        } else {
            records.iter().position(|record| record.is_current).unwrap_or(records.len())
        };
        if index > 0 {
            tenant.files.tmp = folder_of(&config.state, &tenant.name, index).join("tmp");
        }
        halt_if_restoring(tenant, &mut config.problems);
        if index > 0 && tenant.is_valid && index == known_sites {
            new_sites.push(tenant);
        }
    }

    // A full disk must not keep the known sites from being served. The next reload tries again.
    if stored.as_ref() != Some(&registry)
        && let Err(error) = storage.write(&registry)
    {
        let error = format!("cannot write {}: {error:#}", file.display());
        tracing::error!(event = "state_not_recorded", "{error}");
        // Without a record, a new site under an old name would lose its folder at the next reload.
        for tenant in new_sites {
            tenant.is_valid = false;
            let message = format!("`{}` is a new site under an old name, and must be recorded: {error}", tenant.name);
            config.problems.report(Severity::DisablesTenant, &tenant.declared.0, message);
        }
    }
    Ok(())
}

/// Creates a `records_dir` that has no records yet, and returns those that the state folder has had until now.
fn begin_records_dir(config: &Config) -> Result<Option<Registry>> {
    let Some(folder) = config.records_dir.as_ref().filter(|folder| !folder.join(FILE).exists()) else {
        return Ok(None);
    };
    let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create {}: set `records_dir`", folder.display()))?;
    Ok(Storage::lock(&config.state)?.read()?.map(|(registry, _)| registry))
}

fn folder_of(state: &Path, name: &str, index: usize) -> PathBuf {
    state.join(TENANTS_FOLDER).join(if index == 0 { name.to_owned() } else { format!("{name}~{}", index + 1) })
}

/// Does what [`assign_state`] does for one tenant at a time, at a cost that does not depend on the others.
pub struct SiteRecords {
    state: PathBuf,
    folder: PathBuf,
    /// The records, which are read again whenever something else has written them.
    cache: Option<(Registry, Version)>,
}

impl SiteRecords {
    /// `folder` is where the records are kept.
    pub fn new(state: &Path, folder: &Path) -> Self {
        Self { state: state.into(), folder: folder.into(), cache: None }
    }

    /// Reads the records now, so that the next change need not.
    pub fn prefetch(&mut self) {
        let _ =
            Storage::lock(&self.folder).and_then(|storage| self.take_current(&storage)).map(|it| self.cache = Some(it));
    }

    fn take_current(&mut self, storage: &Storage) -> Result<(Registry, Version)> {
        match self.cache.take() {
            Some((registry, version)) if storage.has(&version) => Ok((registry, version)),
            _ => storage.read()?.with_context(|| format!("{FILE} is missing: reload, which writes it again")),
        }
    }

    /// Records that `name` passes from the site `old` to `new`, and points `new` at its folder. `commit` then makes the
    /// change itself, and if that fails, the record is taken back. A crash in between does no harm, since the next
    /// start finds either site's record by its hosts or its folder.
    pub fn reassign<E: From<anyhow::Error>>(
        &mut self,
        name: &str,
        old: Option<&Tenant>,
        mut new: Option<&mut Tenant>,
        commit: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        if let (Some(old), Some(new)) = (old, &mut new)
            && old.is_valid
            && Record::of(old) == Record::of(new)
        {
            new.files.tmp.clone_from(&old.files.tmp);
            return commit();
        }
        let storage = Storage::lock(&self.folder)?;
        let (mut registry, mut version) = self.take_current(&storage)?;
        let before = registry.get(name).cloned().unwrap_or_default();
        let mut records = before.clone();
        // As in `assign_state`, a folder that is newer than the records, or that has none, goes to no site.
        if old.is_none() && records.is_empty() && folder_of(&self.state, name, 0).exists() {
            records.push(Record::default());
        }
        while folder_of(&self.state, name, records.len().max(1)).exists() {
            records.resize(records.len().max(1) + 1, Record::default());
        }
        // A command that read the manifest a moment too early may have recorded the wrong site as the current one.
        if let Some(old) = old.filter(|old| old.is_valid) {
            make_current(&mut records, Record::of(old));
        }
        if old.is_none() || new.is_none() {
            records.iter_mut().for_each(|record| record.is_current = false);
        }
        if let Some(new) = new {
            new.files.tmp = folder_of(&self.state, name, make_current(&mut records, Record::of(new))).join("tmp");
        }

        let mut record = |records| storage.update(&mut registry, &mut version, name, records);
        record(records)?;
        let outcome = commit();
        if outcome.is_ok() || record(before).is_ok() {
            self.cache = Some((registry, version));
        }
        outcome
    }
}

/// Makes `site` the current record, and returns its index in `records`.
///
/// A site keeps its state while either a host or its folder stays. Once it has been removed, only a host brings the
/// state back, since a folder is often given to the next customer.
fn make_current(records: &mut Vec<Record>, site: Record) -> usize {
    let known = records
        .iter()
        .position(|record| record.is_current && record.shares_a_host_with(&site))
        .or_else(|| records.iter().rposition(|record| record.shares_a_host_with(&site)))
        .or_else(|| records.iter().position(|record| record.is_current && record.dir == site.dir));
    for record in records.iter_mut() {
        record.is_current = false;
    }
    match known {
        Some(index) => records[index] = site,
        None => records.push(site),
    }
    known.unwrap_or(records.len() - 1)
}

fn folder_names(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn changes_one_by_one_give_the_folders_that_whole_loads_give() {
        let site = prop::option::weighted(0.7, ("[a-c]", "/[w-y]"));
        property::check(prop::collection::vec(("[pq]", site, 0..8), 1..8), |changes| {
            let folders = [(); 2].map(|()| tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap());
            let load = |state: &Path, tenants: &BTreeMap<String, Tenant>| {
                let mut config = crate::config::for_folder(state.into(), state).unwrap();
                config.tenants = tenants.values().cloned().collect();
                assign_state(&mut config).unwrap();
                Vec::from_iter(config.tenants.iter().map(|tenant| tenant.state_name().to_owned()))
            };
            let [stepwise, whole] = [0, 1].map(|index| folders[index].path());
            let (mut declared, mut running) = (BTreeMap::new(), BTreeMap::<String, Tenant>::new());
            load(stepwise, &declared);
            let mut records = SiteRecords::new(stepwise, stepwise);
            for (name, site, event) in changes {
                let tenant = site.map(|(host, dir)| {
                    let mut tenant = Tenant { hosts: vec![HostPattern::Exact(host)], ..Tenant::bare(&name) };
                    tenant.files.mounts = vec![crate::config::Mount::new(dir, "/app", false)];
                    tenant
                });
                let mut assigned = tenant.clone();
                let commit = || if event == 0 { anyhow::bail!("the disk is full") } else { Ok(()) };
                if records.reassign(&name, running.get(&name), assigned.as_mut(), commit).is_ok() {
                    for (all, tenant) in [(&mut declared, tenant), (&mut running, assigned)] {
                        all.remove(&name);
                        all.extend(tenant.map(|tenant| (name.clone(), tenant)));
                    }
                }
                let expected = load(whole, &declared);
                prop_assert_eq!(&expected, &Vec::from_iter(running.values().map(Tenant::state_name)));
                if event == 1 {
                    prop_assert_eq!(expected, load(stepwise, &declared));
                }
            }
            Ok(())
        });
    }

    #[test]
    fn a_site_gets_only_a_record_that_has_its_host_or_its_folder_and_keeps_it() {
        let site = (prop::collection::vec("[a-d*]", 1..3), "[w-z]");
        property::check(prop::collection::vec(site, 1..8), |sites| {
            let mut records = Vec::new();
            for (hosts, dir) in sites {
                let site = Record { hosts, dir, is_current: true };
                let before = records.clone();
                let index = make_current(&mut records, site.clone());
                if let Some(old) = before.get(index) {
                    prop_assert!(old.dir == site.dir || old.hosts.iter().any(|host| site.hosts.contains(host)));
                }
                prop_assert_eq!(make_current(&mut records, site), index);
                prop_assert_eq!(records.iter().filter(|record| record.is_current).count(), 1);
            }
            Ok(())
        });
    }
}
