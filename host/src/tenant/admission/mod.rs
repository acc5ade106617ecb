//! Admission control: whether a request may wait for an instance, for how long, and why one is refused.
//!
//! A request first takes its [`permits`], and then joins the [`AdmissionQueue`]. That queue only decides: it takes the
//! time as an argument and does no I/O. [`shedding`] counts and logs the requests that it refuses.

mod budget;
mod permits;
mod policy;
mod queue;
mod refusal;
mod shedding;
mod stats;

pub use permits::{RequestPermits, admit};
pub use policy::{AdmissionQueue, Dequeued, Expired, Ticket};
pub use refusal::{OVERLOADED, ShedReason};
pub use shedding::ShedLog;
pub use stats::QueueStats;
