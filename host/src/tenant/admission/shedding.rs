//! Reports load shedding: counts each refused request, and logs each episode of overload as a whole.

use super::refusal::ShedReason;
use super::stats::QueueStats;
use crate::context::TenantContext;
use crate::telemetry::Counter;
use crate::telemetry::traces::Trace;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// An episode is logged this often, and is over after a whole period with no refusal.
const PERIOD: Duration = Duration::from_secs(60);

/// How many requests the current episode has refused, indexed by [`ShedReason`]. All zero between episodes.
type Counts = [u64; ShedReason::COUNT];

#[derive(Default)]
pub struct ShedLog(Arc<Mutex<Counts>>);

impl ShedLog {
    /// Records a refusal. If it begins an episode, returns that for the caller to [report](Episode::report).
    #[must_use]
    pub fn record(&self, context: &TenantContext, reason: ShedReason, trace: Option<Arc<Trace>>) -> Option<Episode> {
        context.account.add(Counter::AdmissionRefused, reason.label(), 1);
        if let Some(trace) = trace {
            trace.set_shed_reason(reason.label());
        }
        let why = match reason {
            ShedReason::WaitTimeout => "no instance was free within the wait budget",
            _ => "too much is waiting for an instance",
        };
        context.log.limit_reached(reason.limit(), format_args!("refused a request: {why}"));
        let mut counts = self.0.lock();
        let is_first = *counts == Counts::default();
        counts[reason as usize] += 1;
        is_first.then(|| Episode { counts: self.0.clone(), tenant: context.log.name().to_owned(), reason })
    }
}

/// Logs an event with one field for the total of the refusals, and one for each reason.
macro_rules! log_counts {
    ($level:ident, $total:literal, $counts:expr, $($rest:tt)+) => {
        tracing::event!(
            tracing::Level::$level,
            { $total } = $counts.iter().sum::<u64>(),
            { concat!($total, "_wait_timeout") } = $counts[ShedReason::WaitTimeout as usize],
            { concat!($total, "_queue_full") } = $counts[ShedReason::QueueFull as usize],
            { concat!($total, "_waiting_full") } = $counts[ShedReason::WaitingFull as usize],
            { concat!($total, "_waiting_bytes") } = $counts[ShedReason::WaitingBytes as usize],
            $($rest)+
        )
    };
}

/// A stretch of time in which a tenant refuses requests.
pub struct Episode {
    counts: Arc<Mutex<Counts>>,
    tenant: String,
    /// Why its first request was refused.
    reason: ShedReason,
}

impl Episode {
    /// Logs the episode's start, its progress and its end.
    ///
    /// Refusals are recorded with the queue locked, so `queue_stats` is never called while the counts are locked.
    pub async fn report(self, queue_stats: impl Fn() -> QueueStats) {
        let tenant = self.tenant;
        let start = Instant::now();
        let queue = queue_stats();
        let mut reported = *self.counts.lock();
        log_counts!(
            WARN,
            "refused",
            reported,
            tenant,
            event = "shedding",
            reason = self.reason.label(),
            queue_depth = queue.depth,
            queue_capacity = queue.capacity,
            admission_slots_available = queue.free_slots(),
            wait_budget_us = queue.budget_us,
            wait_budget_ceiling_us = queue.ceiling_us,
            "PHP admission has started shedding requests under overload"
        );
        loop {
            tokio::time::sleep(PERIOD).await;
            let queue = queue_stats();
            let counts = &mut *self.counts.lock();
            if *counts == reported {
                log_counts!(
                    INFO,
                    "episode_refused",
                    counts,
                    tenant,
                    event = "shedding_over",
                    duration_ms = u64::try_from(start.elapsed().as_millis()).unwrap_or(0),
                    queue_depth = queue.depth,
                    admission_slots_available = queue.free_slots(),
                    "PHP admission has stopped shedding requests"
                );
                *counts = Counts::default();
                return;
            }
            let refused = counts.iter().sum::<u64>() - reported.iter().sum::<u64>();
            reported = *counts;
            let message = "PHP admission is still shedding requests under overload";
            log_counts!(WARN, "episode_refused", counts, tenant, event = "shedding", refused, "{message}");
        }
    }
}
