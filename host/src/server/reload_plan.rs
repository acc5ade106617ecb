//! Decides what a reload does. These functions only compare settings; `registry.rs` and `reload.rs` act on the result.

use crate::config::{Config, Tenant};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// What happens to a tenant that exists after the reload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Add,
    /// Its settings are the same, so the running site stays, with its instances and caches.
    Keep,
    /// Its settings differ. A new site takes over, and inherits the old one's state, logs and metrics.
    Replace,
    /// Its name has passed to an unrelated site, which must inherit nothing.
    Reassign,
}

pub struct ReloadPlan {
    /// If two of these claim one host, the later one gets it.
    pub tenants: Vec<(Change, Tenant)>,
    /// The names of the running tenants that are no longer declared.
    pub removed: Vec<String>,
}

impl ReloadPlan {
    /// `is_complete` is false if part of the manifest could not be read. A tenant that is missing from `declared` may
    /// then still be wanted, so it is disabled rather than removed: it keeps its hosts and its state, and answers 503.
    pub fn new<'a>(running: impl IntoIterator<Item = &'a Tenant>, declared: Vec<Tenant>, is_complete: bool) -> Self {
        let mut unmatched: BTreeMap<_, _> = running.into_iter().map(|old| (&old.name, old)).collect();
        let tenants = Vec::from_iter(declared.into_iter().map(|new| (change(unmatched.remove(&new.name), &new), new)));
        let mut plan = Self { tenants, removed: Vec::new() };
        let count = plan.tenants.len();
        for old in unmatched.into_values() {
            if is_complete {
                plan.removed.push(old.name.clone());
            } else {
                let disabled = Tenant { is_valid: false, ..old.clone() };
                plan.tenants.push((change(Some(old), &disabled), disabled));
            }
        }
        plan.tenants.rotate_left(count);
        plan
    }

    pub fn count(&self, changes: &[Change]) -> usize {
        self.tenants.iter().filter(|(change, _)| changes.contains(change)).count()
    }
}

pub fn change(running: Option<&Tenant>, new: &Tenant) -> Change {
    match running {
        None => Change::Add,
        Some(old) if old == new => Change::Keep,
        Some(old) if old.state_name() == new.state_name() => Change::Replace,
        Some(_) => Change::Reassign,
    }
}

/// Why a running tenant is held at its old settings.
pub enum Hold {
    /// The new declaration has errors, which the manifest's parser has reported already.
    InvalidSettings,
    /// The new declaration is valid, but its files cannot be served.
    UnusableFiles(anyhow::Error),
}

/// A mistake in an edit must not take down a site that works, so such a site keeps its old settings. The operator can
/// always disable it, though. `check_files` reads the disk, and is only called if the answer depends on it.
pub fn hold(running: &Tenant, new: &Tenant, check_files: impl FnOnce(&Tenant) -> Result<()>) -> Option<Hold> {
    if new.is_halted || !running.is_served() || running == new {
        None
    } else if new.is_valid {
        check_files(new).err().map(Hold::UnusableFiles)
    } else {
        Some(Hold::InvalidSettings)
    }
}

/// Whether settings have changed that only apply when the process starts. The rest of the reload still goes ahead.
pub fn needs_restart(initial: &Config, new: &Config) -> bool {
    new.server != initial.server
        || new.traces != initial.traces
        || new.profiler != initial.profiler
        || new.memory != initial.memory
        || new.image_budget != initial.image_budget
        || new.roots != initial.roots
}

/// Refuses the whole reload if one of the server's own folders has moved. The manifest's checks keep tenants out of the
/// folders that it names, so those must be the folders that are in use.
pub fn ensure_same_folders(initial: &Config, new: &Config) -> Result<()> {
    ensure!(new.state == initial.state, "`state_dir` has changed: restart needed");
    ensure!(new.tenants_dir == initial.tenants_dir, "`tenants_dir` has changed: use `kraal serve --replace`");
    ensure!(new.records_dir == initial.records_dir, "`records_dir` has changed: use `kraal serve --replace`");
    ensure!(
        initial.server.kubernetes_credentials().iter().all(|path| new.server.kubernetes_credentials().contains(path)),
        "`replica_group` or `kubernetes_account_dir` has changed: restart needed"
    );
    ensure!(
        new.outputs() == initial.outputs(),
        "the folder for profiles or for core dumps has changed: use `kraal serve --replace`"
    );
    Ok(())
}

/// Decides when a watched manifest is reloaded, from the fingerprint that each poll finds (None if it is unreadable).
pub struct Debouncer {
    last_polled: Option<u32>,
    last_reloaded: Option<u32>,
}

impl Debouncer {
    pub fn new(fingerprint: Option<u32>) -> Self {
        Self { last_polled: fingerprint, last_reloaded: fingerprint }
    }

    /// A file may be half written, so a change counts only once two polls in a row have seen it, and then only once.
    pub fn should_reload(&mut self, fingerprint: Option<u32>) -> bool {
        let is_stable = std::mem::replace(&mut self.last_polled, fingerprint) == fingerprint;
        is_stable && std::mem::replace(&mut self.last_reloaded, fingerprint) != fingerprint
    }
}

#[cfg(test)]
mod tests {
    use super::Change::{Add, Keep, Reassign, Replace};
    use super::*;
    use crate::{config, property};
    use proptest::prelude::*;

    fn edited(name: &str) -> Tenant {
        Tenant { log_file: Some("/edited".into()), ..Tenant::bare(name) }
    }

    fn changes(plan: &ReloadPlan) -> Vec<(&str, Change)> {
        plan.tenants.iter().map(|(change, tenant)| (&*tenant.name, *change)).collect()
    }

    #[test]
    fn each_tenant_is_compared_with_the_running_one_of_its_name() {
        let running = ["same", "edited", "sold", "gone"].map(Tenant::bare);
        let mut sold = Tenant::bare("sold");
        sold.files.tmp = "/state/tenants/sold~2/tmp".into();
        let plan = ReloadPlan::new(&running, vec![Tenant::bare("same"), edited("edited"), sold, edited("new")], true);
        assert_eq!(changes(&plan), [("same", Keep), ("edited", Replace), ("sold", Reassign), ("new", Add)]);
        assert_eq!(plan.removed, ["gone"]);
        assert_eq!(plan.count(&[Replace, Reassign]), 2);
    }

    #[test]
    fn a_tenant_missing_from_an_incomplete_manifest_is_disabled_and_yields_its_hosts_to_declared_ones() {
        let plan = ReloadPlan::new([&Tenant::bare("missing")], vec![Tenant::bare("declared")], false);
        assert_eq!(changes(&plan), [("missing", Replace), ("declared", Add)]);
        assert!(plan.removed.is_empty() && !plan.tenants[0].1.is_served());
    }

    #[test]
    fn repeating_a_reload_changes_nothing() {
        let names = || prop::collection::btree_map("[a-e]", any::<bool>(), 0..5);
        let tenants = |names: &BTreeMap<String, bool>| {
            Vec::from_iter(names.iter().map(|(name, edit)| if *edit { edited(name) } else { Tenant::bare(name) }))
        };
        property::check((names(), names(), any::<bool>()), |(running, declared, is_complete)| {
            let first = ReloadPlan::new(&tenants(&running), tenants(&declared), is_complete);
            prop_assert_eq!(first.count(&[Keep, Replace]) + first.removed.len(), running.len());
            let again = ReloadPlan::new(first.tenants.iter().map(|(_, it)| it), tenants(&declared), is_complete);
            prop_assert_eq!(again.count(&[Keep]), first.tenants.len());
            prop_assert!(again.removed.is_empty());
            Ok(())
        });
    }

    #[test]
    fn only_a_working_tenant_with_a_bad_edit_is_held() {
        let running = Tenant::bare("shop");
        let invalid = Tenant { is_valid: false, ..edited("shop") };
        let unusable = |_: &Tenant| anyhow::bail!("no document root");
        assert!(matches!(hold(&running, &invalid, |_| Ok(())), Some(Hold::InvalidSettings)));
        assert!(matches!(hold(&running, &edited("shop"), unusable), Some(Hold::UnusableFiles(_))));
        assert!(hold(&running, &edited("shop"), |_| Ok(())).is_none());
        assert!(hold(&running, &running, unusable).is_none());
        assert!(hold(&invalid, &edited("shop"), unusable).is_none());
        assert!(hold(&running, &Tenant { is_halted: true, ..invalid }, unusable).is_none());
    }

    #[test]
    fn server_settings_need_a_restart_and_a_moved_folder_refuses_the_reload() {
        let folder = tempfile::tempdir().unwrap();
        let load = || config::for_folder(folder.path().into(), "/state".as_ref()).unwrap();
        let initial = load();
        let other_tenants = Config { tenants: Vec::new(), ..load() };
        assert!(!needs_restart(&initial, &other_tenants) && ensure_same_folders(&initial, &other_tenants).is_ok());
        assert!(needs_restart(&initial, &Config { memory: Some(1), ..load() }));
        assert!(ensure_same_folders(&initial, &Config { state: "/other".into(), ..load() }).is_err());

        let mut dumping = load();
        dumping.server.core_dump_dir = Some("/dumps".into());
        assert!(needs_restart(&initial, &dumping) && ensure_same_folders(&initial, &dumping).is_err());
    }

    #[test]
    fn a_watched_manifest_is_reloaded_once_when_it_has_stopped_changing() {
        let mut debouncer = Debouncer::new(Some(1));
        let reloads = [1, 2, 3, 3, 3].map(|fingerprint| debouncer.should_reload(Some(fingerprint)));
        assert_eq!(reloads, [false, false, false, true, false]);
    }
}
