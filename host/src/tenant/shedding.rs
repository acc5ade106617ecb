//! Counts the requests that admission refuses, and logs each episode of overload as a whole.

use super::OVERLOADED;
use super::pool::Pool;
use crate::capability::spans::Trace;
use crate::config::Limit;
use crate::telemetry::Counter;
use hyper::StatusCode;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// An episode is over when so long has passed with no refusal, and is reported this often until then.
const PERIOD: Duration = Duration::from_secs(60);

const REASONS: [&str; 4] = ["wait_timeout", "queue_full", "waiting_full", "waiting_bytes"];

/// For each reason, how many have been refused in the episode that is on.
type Refused = [u64; REASONS.len()];

#[derive(Default)]
pub struct Shedding(Arc<Mutex<Refused>>);

impl Shedding {
    /// `setting` is the one to raise.
    pub fn refuse(&self, pool: &Arc<Pool>, setting: Limit, trace: Option<Arc<Trace>>) -> StatusCode {
        let too_much = "too much is waiting for an instance";
        let (reason, why) = match setting {
            Limit::Workers => (0, "no instance was free within the wait budget"),
            Limit::QueueCapacity => (1, too_much),
            Limit::QueueMaxWaiting => (2, too_much),
            _ => (3, too_much),
        };
        let context = &pool.context;
        context.account.add(Counter::AdmissionRefused, REASONS[reason], 1);
        trace.inspect(|trace| trace.note_shed(REASONS[reason]));
        context.log.limit_reached(setting, format_args!("refused a request: {why}"));
        let refused = &mut *self.0.lock();
        if *refused == Refused::default() {
            let tenant = context.log.name().to_owned();
            tokio::spawn(report_episode(self.0.clone(), Arc::downgrade(pool), tenant, REASONS[reason]));
        }
        refused[reason] += 1;
        OVERLOADED
    }
}

/// Logs with a field for the total of the refusals, and one for each reason.
macro_rules! log_refused {
    ($level:ident, $total:literal, $refused:expr, $($rest:tt)+) => {
        tracing::event!(
            tracing::Level::$level,
            { $total } = $refused.iter().sum::<u64>(),
            { concat!($total, "_wait_timeout") } = $refused[0],
            { concat!($total, "_queue_full") } = $refused[1],
            { concat!($total, "_waiting_full") } = $refused[2],
            { concat!($total, "_waiting_bytes") } = $refused[3],
            $($rest)+
        )
    };
}

/// The pool is weak, since an episode outlasts a tenant that is removed.
async fn report_episode(counts: Arc<Mutex<Refused>>, pool: Weak<Pool>, tenant: String, reason: &str) {
    let (start, queue) = (Instant::now(), || pool.upgrade().map(|pool| pool.queue_reading()).unwrap_or_default());
    // `refuse` is called with the pool locked, so that is always read first.
    let now = queue();
    let mut before = *counts.lock();
    log_refused!(
        WARN,
        "refused",
        before,
        tenant,
        event = "shedding",
        reason,
        queue_depth = now.depth,
        queue_capacity = now.capacity,
        admission_slots_available = now.free_slots(),
        wait_budget_us = now.budget_us,
        wait_budget_ceiling_us = now.ceiling_us,
        "PHP admission has started shedding requests under overload"
    );
    loop {
        tokio::time::sleep(PERIOD).await;
        let now = queue();
        let counts = &mut *counts.lock();
        if *counts == before {
            log_refused!(
                INFO,
                "episode_refused",
                counts,
                tenant,
                event = "shedding_over",
                duration_ms = u64::try_from(start.elapsed().as_millis()).unwrap_or(0),
                queue_depth = now.depth,
                admission_slots_available = now.free_slots(),
                "PHP admission has stopped shedding requests"
            );
            return *counts = Refused::default();
        }
        let refused = counts.iter().sum::<u64>() - before.iter().sum::<u64>();
        before = *counts;
        let message = "PHP admission is still shedding requests under overload";
        log_refused!(WARN, "episode_refused", counts, tenant, event = "shedding", refused, "{message}");
    }
}
