//! One call of a closure in an async worker, from both of its ends.

use crate::limits::deadline::Allowance;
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
    /// The host says why.
    Lost(String),
}

/// Where the outcome is left.
pub struct Slot {
    pub outcome: Mutex<Option<(Instant, Outcome)>>,
    pub cancelled: CancellationToken,
    /// When its awaiter will cancel it. An awaiter in the same worker cannot, while the call computes.
    pub awaited_until: Mutex<Option<Instant>>,
    /// One for all the promises of a task.
    pub bell: Arc<Notify>,
}

/// The worker's end. If it is dropped, the promise fails.
pub struct Call {
    pub id: u64,
    pub request: Value,
    pub allowance: Allowance,
    /// Of the request that it is for.
    pub request_id: Option<String>,
    pub account: Arc<Account>,
    pub slot: Arc<Slot>,
    /// Its place among the calls in flight, until it has settled.
    pub admission: Option<Permit>,
    pub _stack: Permit,
    pub knows_of_cancellation: bool,
}

impl Call {
    /// Only the first outcome counts.
    pub fn settle(&mut self, outcome: Outcome) {
        if self.admission.take().is_some() {
            self.account.count(match outcome {
                _ if self.slot.cancelled.is_cancelled() => Counter::TasksCancelled,
                Outcome::Returned(_) => Counter::TasksCompleted,
                Outcome::Failed(_) | Outcome::Lost(_) => Counter::TasksFailed,
            });
            *self.slot.outcome.lock() = Some((Instant::now(), outcome));
            self.slot.bell.notify_one();
        }
    }

    /// None once it is past caring.
    pub fn cancellation(&self) -> Option<&CancellationToken> {
        (self.admission.is_some() && !self.knows_of_cancellation).then_some(&self.slot.cancelled)
    }

    pub fn is_newly_cancelled(&self) -> bool {
        if self.slot.awaited_until.lock().is_some_and(|until| until <= Instant::now()) {
            self.slot.cancelled.cancel();
        }
        self.cancellation().is_some_and(CancellationToken::is_cancelled)
    }

    /// True once, when it has been cancelled.
    pub fn acknowledge_cancellation(&mut self) -> bool {
        let is_news = self.is_newly_cancelled();
        self.knows_of_cancellation |= is_news;
        is_news
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if self.admission.is_some() {
            self.settle(Outcome::Lost("its worker was lost; the log says why".into()));
        }
    }
}
