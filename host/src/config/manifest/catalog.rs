//! What a load has found out about all tenants, kept so that one of them can be checked without visiting the others.

use super::builder::{Builder, LoadCache};
use super::claims::{Claims, Party};
use super::isolation::Isolation;
use super::load::host_conflict;
use super::roots::Roots;
use crate::config::parse::{Node, Origin, Problems};
use crate::config::settings::allowed_paths::AllowedPaths;
use crate::config::settings::host_pattern::HostPattern;
use crate::config::settings::server::Server;
use crate::config::settings::tenant::Tenant;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Only a manifest with `tenants_dir` has one.
pub struct Catalog {
    pub tenants_dir: PathBuf,
    pub folder: PathBuf,
    pub state: PathBuf,
    pub server: Server,
    pub defaults: Node,
    pub roots: Roots,
    pub isolation: Isolation,
    /// The names that are declared more than once.
    pub duplicates: HashSet<String>,
    pub listings: Listings,
}

/// What a tenant takes for itself. It has all the hosts that it declares, even those that another has too.
#[derive(Clone)]
pub struct Listing {
    pub party: Arc<Party>,
    pub hosts: Vec<HostPattern>,
}

/// These are trees, since a hash table that grows would make one change in many take as long as all tenants do.
#[derive(Default)]
pub struct Listings {
    by_name: BTreeMap<String, Listing>,
    by_host: BTreeMap<HostPattern, Vec<Arc<Party>>>,
}

impl Listings {
    pub fn insert(&mut self, listing: Listing) {
        for host in &listing.hosts {
            self.by_host.entry(host.clone()).or_insert_with(|| Vec::with_capacity(1)).push(listing.party.clone());
        }
        self.by_name.insert(listing.party.name.clone(), listing);
    }

    fn remove(&mut self, name: &str) -> Option<Listing> {
        let listing = self.by_name.remove(name)?;
        for host in &listing.hosts {
            let Some(owners) = self.by_host.get_mut(host) else { continue };
            owners.retain(|owner| owner.name != name);
            if owners.is_empty() {
                self.by_host.remove(host);
            }
        }
        Some(listing)
    }
}

/// What would follow from a change to one tenant.
#[derive(Default)]
pub struct Effect {
    /// `None` if it is removed.
    pub tenant: Option<Tenant>,
    /// Other tenants whose mounts hold a secret that has come or gone, each with all that is now hidden from it.
    pub hidden: Vec<(String, Vec<PathBuf>)>,
    /// Whether it was in conflict with another tenant, which the change may let be served again.
    pub had_conflict: bool,
    pub(super) listing: Option<Listing>,
}

impl Catalog {
    pub fn origin_of(&self, name: &str) -> Option<&Origin> {
        Some(&self.listings.by_name.get(name)?.party.declared)
    }

    /// Sets or removes the listing of `name`, and returns the one that it had.
    pub fn replace(&mut self, name: &str, new: Option<Listing>) -> Option<Listing> {
        let old = self.listings.remove(name);
        if let Some(old) = &old {
            self.isolation.remove(&old.party);
        }
        if let Some(new) = new {
            self.isolation.insert(&new.party);
            self.listings.insert(new);
        }
        old
    }

    /// Makes the checks that a load would make of `name` if it had this table, or none. The catalog stays as it was.
    pub fn check(
        &mut self,
        name: &str,
        table: Option<Node>,
        running: Option<&AllowedPaths>,
        problems: &mut Problems,
    ) -> Effect {
        let mut effect = table.map(|table| self.build(name, table, problems)).unwrap_or_default();
        effect.had_conflict = self.listings.by_name.get(name).is_some_and(|old| self.has_conflict(old));
        let parties = [self.listings.by_name.get(name), effect.listing.as_ref()].map(|it| Some(it?.party.clone()));
        let secrets = Vec::from_iter(parties.iter().flatten().flat_map(|party| party.claims.private()));
        let were_private = Vec::from_iter(secrets.iter().map(|path| self.isolation.is_private(path)));

        let old = self.replace(name, effect.listing.clone());
        if let (Some(tenant), Some(party)) = (&mut effect.tenant, &parties[1]) {
            tenant.files.hidden = self.isolation.check_one(party, problems);
            self.roots.admit(&party.claims, running, &mut AllowedPaths::default(), problems);
        }
        let changed =
            secrets.into_iter().zip(were_private).filter(|(path, was)| self.isolation.is_private(path) != *was);
        let changed: Vec<&Path> = changed.map(|(path, _)| path).collect();
        effect.hidden = self.isolation.rehide(&changed, name, problems);
        self.replace(name, old);
        effect
    }

    fn has_conflict(&self, Listing { party, hosts }: &Listing) -> bool {
        let mut problems = Problems::default();
        self.isolation.check_one(party, &mut problems);
        let mut owners = hosts.iter().filter_map(|host| self.listings.by_host.get(host)).flatten();
        problems.has_errors() || owners.any(|owner| owner.name != party.name)
    }

    fn build(&self, name: &str, mut table: Node, problems: &mut Problems) -> Effect {
        let Self { folder, state, server, defaults, .. } = self;
        table.join_dotted_keys("ini");
        table.inherit(defaults, 2);
        let mut claims = Claims::default();
        let loaded = &mut LoadCache::default();
        let tenant =
            Builder { table: &table, folder, server, state, loaded, claims: &mut claims, problems }.tenant(name.into());
        for (index, host) in tenant.hosts.iter().enumerate() {
            for owner in self.listings.by_host.get(host).into_iter().flatten().filter(|owner| owner.name != name) {
                problems.add_conflict(table.origin_of_item("hosts", index), host_conflict(&owner.name, host));
            }
        }
        let party = Arc::new(Party { name: name.into(), declared: table.origin, claims });
        Effect {
            listing: Some(Listing { party, hosts: tenant.hosts.clone() }),
            tenant: Some(tenant),
            ..Effect::default()
        }
    }
}
