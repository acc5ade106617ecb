//! Takes turns through Leases. A Lease is held only while its work is done, so an idle job costs no request.
//!
//! `policy` decides from the view in `table`, this file carries the decision out, and `turn` keeps what was taken.

mod object;
mod policy;
mod table;
mod turn;

pub use table::Leases;
pub use turn::Turn;

use super::api::{Identity, REQUEST_TIMEOUT, Version};
use chrono::{DateTime, Utc};
use policy::{Decision, Record};
use std::sync::Arc;
use std::time::Duration;
use table::Observation;
use tokio::sync::{SemaphorePermit, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use turn::Held;

/// A claim first waits for a random part of this. Most replicas then see the winner's write and send none, and the one
/// with the fastest clock does not get all the work.
const MAX_STAGGER: Duration = Duration::from_millis(200);

/// The pause after a failed write starts at this, and doubles up to the Lease's duration.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

pub enum Claim {
    Won(Turn),
    /// Another replica has started the run.
    Skipped,
    Cancelled,
}

pub struct Lease {
    leases: Arc<Leases>,
    identity: Identity,
    observed: watch::Receiver<Option<Observation>>,
}

impl Lease {
    /// When any replica last started the job. It waits for the API server's first answer.
    pub async fn last_run(&self) -> Option<DateTime<Utc>> {
        self.leases.listed.cancelled().await;
        self.observed.borrow().as_ref()?.record.last_run
    }

    /// Waits until this replica holds the Lease or, for a job, until another has started the run that is `due`.
    ///
    /// Stop it with `cancel`, and not by dropping it: a write that has been sent may already have recorded the run.
    pub async fn claim(&self, due: Option<DateTime<Utc>>, cancel: &CancellationToken) -> Claim {
        let Leases { api, duration, held, .. } = &*self.leases;
        // Each claim has a name of its own, so that two processes in one pod, as in an upgrade, exclude each other too.
        let pod = std::env::var("HOSTNAME").unwrap_or_else(|_| "kraal".into());
        let claimant = format!("{pod}_{:016x}", rand::random::<u64>());
        let mut observed = self.observed.clone();
        let mut pause = Duration::ZERO;
        cancel.run_until_cancelled(sleep(MAX_STAGGER.mul_f64(rand::random()))).await;
        loop {
            let (version, permit) =
                match cancel.run_until_cancelled(self.until_free(&mut observed, &claimant, due)).await {
                    Some(Availability::Free(version, permit)) => (version, permit),
                    Some(Availability::AlreadyRun) => return Claim::Skipped,
                    None => return Claim::Cancelled,
                };
            let record = Record::taken_by(&claimant, *duration, due, Utc::now());
            let sent = Instant::now();
            let wait = match object::write(api, &self.identity, version.as_ref(), &record).await {
                Ok(Some(version)) => {
                    let lease = Held { api: api.clone(), identity: self.identity.clone(), record, version, sent };
                    return Claim::Won(lease.into_turn(held));
                }
                // The watch is about to bring the other writer's version.
                Ok(None) => REQUEST_TIMEOUT,
                Err(error) => {
                    if pause.is_zero() {
                        let Identity { name: lease, tenant, .. } = &self.identity;
                        tracing::warn!(event = "lease_delayed", tenant, lease, "cannot take a Lease yet: {error:#}");
                    }
                    pause = (pause * 2).clamp(FIRST_PAUSE, *duration);
                    pause
                }
            };
            drop(permit);
            cancel.run_until_cancelled(timeout(wait, observed.changed())).await;
        }
    }

    /// Waits until the Lease may be taken, and a request may be sent.
    async fn until_free(
        &self,
        observed: &mut watch::Receiver<Option<Observation>>,
        claimant: &str,
        due: Option<DateTime<Utc>>,
    ) -> Availability<'_> {
        self.leases.listed.cancelled().await;
        let mut permit = None;
        loop {
            let seen = observed.borrow_and_update().clone();
            let decide = |seen: &Observation| seen.record.decide(seen.since.elapsed(), claimant, due, Utc::now());
            match (seen.as_ref().map_or(Decision::Take, decide), permit.take()) {
                (Decision::Skip, _) => return Availability::AlreadyRun,
                (Decision::Take, Some(permit)) => return Availability::Free(seen.map(|seen| seen.version), permit),
                // The Lease may change during this wait, so it is looked at again.
                (Decision::Take, None) => permit = Some(self.leases.pace().await),
                (Decision::Wait(time), permit) => {
                    drop(permit);
                    let _ = timeout(time, observed.changed()).await;
                }
            }
        }
    }
}

enum Availability<'a> {
    /// The version to replace, if the Lease exists, and the permit for that request.
    Free(Option<Version>, SemaphorePermit<'a>),
    AlreadyRun,
}
