//! One call of a closure in an async worker, and the slot through which its outcome reaches the caller.

use crate::limits::deadline::TaskLimits;
use crate::limits::quota::Permit;
use crate::shared_state::Value;
use crate::telemetry::{Account, Counter};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

pub enum Outcome {
    Returned(Value),
    Failed(Value),
    /// The call produced no result. The text is the host's explanation.
    Lost(String),
}

/// What a call and its promise share. The worker leaves the outcome here, with the time at which it settled.
pub struct Slot {
    pub outcome: Mutex<Option<(Instant, Outcome)>>,
    pub cancelled: CancellationToken,
    /// When the caller's wait times out. The call checks this itself, since a caller in the same worker cannot run to
    /// cancel it while it computes.
    pub awaited_until: Mutex<Option<Instant>>,
    /// Notified when the call settles. All the promises of one task share it.
    pub notify: Arc<Notify>,
}

/// The worker's end of a call. If it is dropped before it has settled, its promise fails.
pub struct Call {
    pub id: u64,
    pub request: Value,
    pub limits: TaskLimits,
    /// The ID of the request that made the call, for log lines.
    pub request_id: Option<String>,
    pub account: Arc<Account>,
    pub slot: Arc<Slot>,
    /// Counts the call as in flight. It is taken when the call settles.
    pub admission: Option<Permit>,
    pub _stack: Permit,
    pub knows_of_cancellation: bool,
}

impl Call {
    /// Passes the outcome to the promise. Any later outcome is ignored.
    pub fn settle(&mut self, outcome: Outcome) {
        if self.admission.take().is_some() {
            self.account.count(match outcome {
                _ if self.slot.cancelled.is_cancelled() => Counter::TasksCancelled,
                Outcome::Returned(_) => Counter::TasksCompleted,
                Outcome::Failed(_) | Outcome::Lost(_) => Counter::TasksFailed,
            });
            *self.slot.outcome.lock() = Some((Instant::now(), outcome));
            self.slot.notify.notify_one();
        }
    }

    /// The token that cancels the call. `None` once the call has settled, or has been told that it is cancelled.
    pub fn cancellation(&self) -> Option<&CancellationToken> {
        (self.admission.is_some() && !self.knows_of_cancellation).then_some(&self.slot.cancelled)
    }

    pub fn is_newly_cancelled(&self) -> bool {
        if self.slot.awaited_until.lock().is_some_and(|until| until <= Instant::now()) {
            self.slot.cancelled.cancel();
        }
        self.cancellation().is_some_and(CancellationToken::is_cancelled)
    }

    /// Returns true the first time that it finds the call cancelled.
    pub fn acknowledge_cancellation(&mut self) -> bool {
        let is_new = self.is_newly_cancelled();
        self.knows_of_cancellation |= is_new;
        is_new
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.admission.is_some() {
            self.settle(Outcome::Lost("its worker was lost; the log says why".into()));
        }
    }
}
