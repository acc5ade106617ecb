//! Counts the requests that admission refuses, and logs each episode of overload as a whole.

use super::OVERLOADED;
use crate::capability::Grants;
use crate::capability::traces::Trace;
use crate::telemetry::{Counter, TenantLog};
use hyper::StatusCode;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An episode is over when so long has passed with no refusal, and is reported this often until then.
const PERIOD: Duration = Duration::from_secs(60);

/// How many have been refused in the episode that is on.
#[derive(Default)]
pub struct Shedding(Arc<Mutex<u64>>);

impl Shedding {
    /// `setting` is the one to raise.
    pub fn refuse(&self, grants: &Grants, setting: &'static str, trace: Option<Arc<Trace>>) -> StatusCode {
        let too_much = "too much is waiting for an instance";
        let (reason, why) = match setting {
            "workers" => ("wait_timeout", "no instance was free within the wait budget"),
            "queue_capacity" => ("queue_full", too_much),
            "queue_max_waiting" => ("waiting_full", too_much),
            _ => ("waiting_bytes", too_much),
        };
        grants.account.add(Counter::AdmissionRefused, reason, 1);
        trace.inspect(|trace| trace.note_shed(reason));
        grants.log.limit_reached(setting, format_args!("refused a request: {why}"));
        let refused = &mut *self.0.lock();
        *refused += 1;
        if *refused == 1 {
            tokio::spawn(report_episode(self.0.clone(), grants.log.clone(), reason));
        }
        OVERLOADED
    }
}

async fn report_episode(count: Arc<Mutex<u64>>, log: Arc<TenantLog>, reason: &str) {
    let (tenant, start, mut before) = (log.name(), Instant::now(), 1);
    tracing::warn!(tenant, event = "shedding", reason, "PHP admission has started shedding requests under overload");
    loop {
        tokio::time::sleep(PERIOD).await;
        let count = &mut *count.lock();
        let (episode_refused, refused) = (*count, *count - std::mem::replace(&mut before, *count));
        if refused == 0 {
            let (event, duration_ms) = ("shedding_over", u64::try_from(start.elapsed().as_millis()).unwrap_or(0));
            tracing::info!(tenant, event, episode_refused, duration_ms, "PHP admission has stopped shedding requests");
            return *count = 0;
        }
        let event = "shedding";
        tracing::warn!(
            tenant,
            event,
            refused,
            episode_refused,
            "PHP admission is still shedding requests under overload"
        );
    }
}
