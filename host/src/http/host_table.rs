//! A table with one entry for each tenant, indexed by the tenant's name and by its host patterns.

use crate::config::HostPattern;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

/// An entry of a [`HostTable`].
pub trait VirtualHost {
    fn name(&self) -> &str;
    fn hosts(&self) -> &[HostPattern];
}

pub struct HostTable<T> {
    by_name: BTreeMap<String, Arc<T>>,
    by_host: HashMap<HostPattern, Arc<T>>,
}

impl<T: VirtualHost> HostTable<T> {
    /// Replaces the entry of the same name, and returns it. If two entries claim one host, the later one gets it.
    pub fn insert(&mut self, entry: Arc<T>) -> Option<Arc<T>> {
        let replaced =
            self.by_name.insert(entry.name().to_owned(), entry.clone()).inspect(|old| self.release_hosts(old));
        for host in entry.hosts() {
            self.by_host.insert(host.clone(), entry.clone());
        }
        replaced
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<T>> {
        self.by_name.remove(name).inspect(|old| self.release_hosts(old))
    }

    fn release_hosts(&mut self, old: &Arc<T>) {
        for host in old.hosts() {
            if self.by_host.get(host).is_some_and(|owner| Arc::ptr_eq(owner, old)) {
                self.by_host.remove(host);
            }
        }
    }

    /// The entries whose names sort after `name`, in that order.
    pub fn after<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        self.by_name.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|(_, entry)| entry)
    }

    /// Iterates in the order of the names.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<T>> {
        self.by_name.values()
    }

    pub fn by_name(&self, name: &str) -> Option<&Arc<T>> {
        self.by_name.get(name)
    }

    /// Finds the entry with the most specific pattern that matches `host`.
    pub fn by_host(&self, host: &str) -> Option<&Arc<T>> {
        HostPattern::matching(host).find_map(|pattern| self.by_host.get(&pattern))
    }
}

// Deriving this would require it of `T` as well.
impl<T> Default for HostTable<T> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_host: HashMap::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl VirtualHost for (&str, Vec<HostPattern>) {
        fn name(&self) -> &str {
            self.0
        }

        fn hosts(&self) -> &[HostPattern] {
            &self.1
        }
    }

    #[test]
    fn replacing_an_entry_releases_only_the_hosts_that_it_still_owns() {
        let mut table = HostTable::default();
        for (name, hosts) in [("shop", &["a", "b"][..]), ("blog", &["b"]), ("shop", &["c"])] {
            table.insert(Arc::new((name, Vec::from_iter(hosts.iter().map(|host| HostPattern::Exact((*host).into()))))));
        }
        let owners = ["a", "b", "c"].map(|host| table.by_host(host).map(|entry| entry.0));
        assert_eq!(owners, [None, Some("blog"), Some("shop")]);
        assert_eq!(table.iter().len(), 2);
    }
}
