//! The sites that are being served, by name and by host. A reload makes another of these.

use crate::config::HostPattern;
use crate::http::site::Site;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(Default)]
pub struct Sites {
    by_name: BTreeMap<String, Arc<Site>>,
    by_host: HashMap<HostPattern, Arc<Site>>,
}

impl Sites {
    pub fn with(&self, site: Arc<Site>) -> Self {
        let others = self.all().filter(|other| other.config().name != site.config().name).cloned();
        Self::of(others.collect::<Vec<_>>().into_iter().chain([site]))
    }

    /// Of two with one host, the later has it.
    pub fn of(all: impl Iterator<Item = Arc<Site>>) -> Self {
        let mut sites = Self::default();
        for site in all {
            sites.by_host.extend(site.config().hosts.iter().map(|host| (host.clone(), site.clone())));
            sites.by_name.insert(site.config().name.clone(), site);
        }
        sites
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Arc<Site>> {
        self.by_name.values()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Site>> {
        self.by_name.get(name)
    }

    pub fn for_host(&self, host: &str) -> Option<&Arc<Site>> {
        HostPattern::matching(host).find_map(|pattern| self.by_host.get(&pattern))
    }

    /// Those that `other` does not have.
    pub fn except<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Arc<Site>> {
        self.all().filter(|site| other.named(&site.config().name).is_none_or(|same| !Arc::ptr_eq(site, same)))
    }
}
