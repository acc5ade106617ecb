//! Records which site each state folder belongs to, so that a site that reuses a tenant's name does not inherit its
//! data.
//!
//! The first site to have a name keeps its state in `tenants/NAME`, and later ones in `tenants/NAME~2` and so on. No
//! folder is ever moved, so a site that is still finishing its requests cannot reach its successor's.

use super::parse::Severity;
use super::settings::Config;
use super::settings::host_pattern::HostPattern;
use super::settings::tenant::Tenant;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

// The names of what is kept in the state folder.
pub const IMAGES_FOLDER: &str = "images";
pub(super) const TENANTS_FOLDER: &str = "tenants";
const FILE: &str = "sites.json";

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
pub fn assign_state(config: &mut Config) -> Result<()> {
    let path = config.state.join(FILE);
    // `kraal run` may update the records at the same time as the server.
    let folder = File::open(&config.state).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = folder.with_context(|| format!("cannot lock {}", config.state.display()))?;
    let stored = read(&path).with_context(|| format!("cannot read {}: restore it or remove it", path.display()))?;
    let mut registry = stored.clone().unwrap_or_default();

    let named: HashSet<&str> = config.tenants.iter().map(|tenant| &*tenant.name).collect();
    for folder in folder_names(&config.state.join(TENANTS_FOLDER)) {
        // If the file is new, lost or older than a folder, the folder's owner is unknown. A blank record keeps any site
        // from getting it.
        let is_leftover = stored.is_none() && config.is_complete && !named.contains(&*folder);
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
            let folder = format!("{}~{}", tenant.name, index + 1);
            tenant.files.tmp = config.state.join(TENANTS_FOLDER).join(folder).join("tmp");
            if tenant.is_valid && index == known_sites {
                new_sites.push(tenant);
            }
        }
    }

    // A full disk must not keep the known sites from being served. The next reload tries again.
    if stored.as_ref() != Some(&registry)
        && let Err(error) = write(&config.state, &registry)
    {
        let error = format!("cannot write {}: {error:#}", path.display());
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

fn read(path: &Path) -> Result<Option<Registry>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
    }
}

fn write(state: &Path, registry: &Registry) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(state)?;
    file.write_all(&serde_json::to_vec_pretty(registry)?)?;
    // The server must be able to read what `kraal run --user root` has written. The state folder itself is private.
    file.as_file().set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(state.join(FILE))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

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
