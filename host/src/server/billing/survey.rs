//! Measures the whole disk of each site, one site after another, in a small share of one thread's time.

use super::today;
use crate::config::Tenant;
use crate::filesystem::disk::{Footprint, Pace};
use crate::server::registry::SiteRegistry;
use crate::telemetry::usage::{Store, Usage};
use chrono::Utc;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The pause between two searches for sites that are due. It grows with the number of sites, as a search's cost does.
const PAUSE: Duration = Duration::from_secs(5);
const PAUSE_PER_SITE: Duration = Duration::from_millis(1);

const MINUTES_PER_DAY: u32 = 24 * 60;

/// Every site is measured once a day, and one that is in use is measured again after this long.
const MINUTES_IF_ACTIVE: u32 = 60;

/// Minutes since 1970, in UTC.
fn now() -> u32 {
    u32::try_from(Utc::now().timestamp() / 60).unwrap_or(0)
}

fn is_due(measured: u32, now: u32, was_active_within: impl FnOnce(Duration) -> bool) -> bool {
    let age = now.saturating_sub(measured);
    measured / MINUTES_PER_DAY != now / MINUTES_PER_DAY
        || age >= MINUTES_IF_ACTIVE && was_active_within(Duration::from_mins(age.into()))
}

/// Never returns. `note` is given each measurement.
pub fn run(sites: &SiteRegistry, store: &Store, note: impl Fn(&str, Usage)) {
    let mut pace = Pace::default();
    std::thread::sleep(PAUSE);
    // Without this, a server that is restarted often would never reach the end of its list.
    let started = now();
    let mut recorded = store.read(today(), "").unwrap_or_default();
    recorded.retain(|_, usage| usage.disk_bytes.is_some());
    loop {
        let mut due = Vec::new();
        let mut pause = PAUSE;
        for site in sites.snapshot().iter() {
            let context = &site.tenant.context;
            let account = &context.account;
            if recorded.remove(context.config.state_name()).is_some() {
                account.disk_measured.store(started, Relaxed);
            }
            // The paths of a tenant that is not valid may be another's.
            if context.config.is_valid
                && is_due(account.disk_measured.load(Relaxed), now(), |time| account.was_active_within(time))
            {
                due.push(Arc::downgrade(context));
            }
            pause += PAUSE_PER_SITE;
        }
        let mut read_only = HashMap::new();
        for context in due.into_iter().filter_map(|context| context.upgrade()) {
            // A retired tenant is not kept alive for the time that this takes.
            let (config, account) = (context.config.clone(), context.account.clone());
            drop(context);
            let Footprint { bytes, is_partial } = measure(&config, &mut read_only, &mut pace);
            account.disk_measured.store(now(), Relaxed);
            note(
                config.state_name(),
                Usage { disk_bytes: Some(bytes), disk_is_partial: is_partial, ..Usage::default() },
            );
        }
        drop(read_only);
        std::thread::sleep(pause);
    }
}

/// Measures a tenant's mounts, state and logs. `read_only` remembers the mounts that many tenants may share.
fn measure(tenant: &Tenant, read_only: &mut HashMap<PathBuf, Footprint>, pace: &mut Pace) -> Footprint {
    let files = &tenant.files;
    let logs = tenant.log_folder();
    let mounts = BTreeSet::from_iter(files.mounts.iter().map(|mount| mount.host.as_path()));
    let is_nested = |path: &Path| path.ancestors().skip(1).any(|above| mounts.contains(above));
    let mut total = Footprint::default();
    // The state folder and the logs are hidden from any mount that holds them, so they are not counted twice.
    for path in files.tmp.parent().into_iter().chain(logs.as_deref()) {
        total += Footprint::of(path, &[], pace);
    }
    for path in mounts.iter().copied().filter(|path| !is_nested(path)) {
        let mut scan = || Footprint::of(path, &files.hidden, pace);
        let is_written = files.mounts.iter().any(|mount| !mount.writable.is_empty() && mount.host.starts_with(path));
        total += if is_written { scan() } else { *read_only.entry(path.to_owned()).or_insert_with(scan) };
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_due_each_day_and_each_hour_in_which_it_is_active() {
        let noon = 20_000 * MINUTES_PER_DAY + 12 * 60;
        let due = |is_active| [59, 60, 719, 720].map(|later| is_due(noon, noon + later, |_| is_active));
        assert_eq!([due(false), due(true)], [[false, false, false, true], [false, true, true, true]]);
        assert!(is_due(0, noon, |_| false));
    }
}
