//! This replica's view of the group's Leases, and the removal of those that nothing uses.

use super::policy::Record;
use super::{Lease, object};
use crate::cluster::api::{Api, GROUP_LABEL, Identity, Kind, Version, metadata};
use crate::cluster::watch::{Event, follow};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The least time between two claims or deletions. It lets one replica start 10,000 jobs in the 50 s that they are
/// spread over. Renewals and releases never wait behind claims, and the runs in progress bound their number.
const REQUEST_GAP: Duration = Duration::from_millis(4);

/// The same while the API server is away or overloaded, however many jobs are waiting for it.
const REQUEST_GAP_WHILE_AWAY: Duration = Duration::from_millis(500);

/// The most of those requests in progress. A slow API server then gets fewer, and has time left for the renewals.
const MAX_REQUESTS: usize = 8;

/// An unused Lease is deleted once it has not changed for this many durations. A replica that still has its job, as in
/// a rolling update, has long seen its last run by then.
const DURATIONS_UNTIL_DELETED: u32 = 10;

/// One version of a Lease.
#[derive(Clone)]
pub struct Observation {
    pub record: Record,
    pub version: Version,
    pub since: Instant,
}

pub struct Leases {
    pub(super) api: Arc<Api>,
    pub(super) duration: Duration,
    /// Cancelled once the first list is complete.
    pub(super) listed: CancellationToken,
    /// The tasks that renew the Leases which this replica holds.
    pub(super) held: TaskTracker,
    /// Each Lease that exists or is in use, by name. Its users hold the receivers.
    observed: Mutex<HashMap<String, watch::Sender<Option<Observation>>>>,
    last_request: tokio::sync::Mutex<Instant>,
    requests: Semaphore,
}

impl Leases {
    pub fn start(api: Arc<Api>, duration: Duration) -> Arc<Self> {
        let leases = Arc::new(Self {
            api,
            duration,
            listed: CancellationToken::new(),
            held: TaskTracker::new(),
            observed: Mutex::default(),
            last_request: Instant::now().into(),
            requests: Semaphore::new(MAX_REQUESTS),
        });
        tokio::spawn(leases.clone().observe());
        tokio::spawn(leases.clone().delete_unused());
        leases
    }

    pub fn lease(self: &Arc<Self>, identity: Identity) -> Lease {
        let observed = self.observed.lock().entry(identity.name.clone()).or_default().subscribe();
        Lease { leases: self.clone(), identity, observed }
    }

    pub async fn all_released(&self) {
        self.held.close();
        self.held.wait().await;
    }

    /// Waits until one more request may be sent, which counts until the permit is dropped. Callers are served in order.
    pub(super) async fn pace(&self) -> SemaphorePermit<'_> {
        let permit = self.requests.acquire().await.expect("the semaphore is never closed");
        let mut last = self.last_request.lock().await;
        sleep_until(*last + if self.api.is_away() { REQUEST_GAP_WHILE_AWAY } else { REQUEST_GAP }).await;
        *last = Instant::now();
        permit
    }

    async fn observe(self: Arc<Self>) {
        follow(&self.api, Kind::Lease, &format!("{GROUP_LABEL}={}", self.api.group), |event| self.apply(event)).await;
    }

    fn apply(&self, event: Event) {
        let mut observed = self.observed.lock();
        let forget = |lease: &watch::Sender<Option<_>>| lease.send_if_modified(|seen| seen.take().is_some());
        match event {
            Event::Seen(object) => {
                let lease = observed.entry(metadata(object, "name").to_owned()).or_default();
                let version = Version::of(object);
                if lease.borrow().as_ref().is_none_or(|seen| seen.version != version) {
                    lease.send_replace(Some(Observation {
                        record: object::read(object),
                        version,
                        since: Instant::now(),
                    }));
                }
            }
            Event::Deleted(name) => {
                observed.get(name).map(forget);
            }
            Event::Listed(names) => {
                for (_, lease) in observed.iter().filter(|(name, _)| !names.contains(*name)) {
                    forget(lease);
                }
                self.listed.cancel();
            }
        }
    }

    async fn delete_unused(self: Arc<Self>) {
        loop {
            sleep(self.duration).await;
            for (name, version) in self.unused() {
                let _permit = self.pace().await;
                if let Err(error) = self.api.delete(Kind::Lease, &name, &version).await {
                    tracing::debug!(lease = name, "cannot delete a Lease: {error:#}");
                    break;
                }
            }
        }
    }

    fn unused(&self) -> Vec<(String, Version)> {
        let mut observed = self.observed.lock();
        observed.retain(|_, lease| !lease.is_closed() || lease.borrow().is_some());
        let is_old = |seen: &&Observation| seen.since.elapsed() >= self.duration * DURATIONS_UNTIL_DELETED;
        let unused = observed.iter().filter(|(_, lease)| lease.is_closed());
        unused
            .filter_map(|(name, lease)| Some((name.clone(), lease.borrow().as_ref().filter(is_old)?.version.clone())))
            .collect()
    }
}
