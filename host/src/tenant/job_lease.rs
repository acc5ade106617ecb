//! Lets only one of several replicas start each run of a cron job, and only once the previous run has ended.

use super::generation::Generation;
use crate::cluster::{Claim, Cluster, Lease, Turn};
use crate::telemetry::tenant_log;
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::json;

/// A new replica makes up for a run that was due this recently, and that no other has started. In a rolling update,
/// all that were waiting for the run's delay or for its Lease may have stopped.
const CATCH_UP: TimeDelta = TimeDelta::minutes(2);

pub struct JobLease(Lease);

impl JobLease {
    /// `number` tells apart a tenant's jobs with the same arguments. The key has the tenant's name and not its state
    /// name, which depends on what one replica has seen before.
    pub fn new(cluster: &Cluster, tenant: &str, arguments: &[String], number: usize) -> Box<Self> {
        Box::new(Self(cluster.lease("cron", &json!([tenant, arguments, number]).to_string(), Some(tenant))))
    }

    /// The time from which to follow the schedule, for a replica that has followed it until `own`.
    pub async fn resume_from(&self, generation: &Generation, own: DateTime<Utc>) -> DateTime<Utc> {
        let earliest = Utc::now() - CATCH_UP;
        let last_run = generation.closed.run_until_cancelled(self.0.last_run()).await.flatten();
        last_run.map_or(own, |last_run| own.min(last_run.max(earliest)))
    }

    /// Waits until this replica or another has got the run, or the generation is closed.
    pub async fn claim(&self, generation: &Generation, due: DateTime<Utc>) -> Claim {
        // It is boxed, so that jobs without a Lease do not pay for the size of this future.
        Box::pin(self.0.claim(Some(due), &generation.closed)).await
    }
}

/// Awaits a run of the job with these `arguments`, and ends it if its turn is lost.
pub async fn run_in_turn(turn: Option<Turn>, generation: &Generation, arguments: &[String], run: impl Future) {
    let lost = async {
        match turn {
            Some(mut turn) => turn.lost().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        () = lost => {
            let command = arguments.join(" ");
            let job = command.lines().next().unwrap_or_default();
            let message = "ended a job whose Lease could not be renewed, since another replica may start it";
            tenant_log!(generation.context.log, ERROR, event = "lease_lost", job, "{message}");
        }
        _ = run => {}
    }
}
