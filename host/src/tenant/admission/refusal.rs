//! The reasons for refusing a request under overload, and the status that its client gets.

use crate::config::Limit;
use hyper::StatusCode;

/// OxPHP's status for "Site is overloaded".
pub const OVERLOADED: StatusCode = match StatusCode::from_u16(529) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShedReason {
    /// No instance took the request within its wait budget.
    WaitTimeout,
    /// The queue is full, and no request may wait beyond its capacity.
    QueueFull,
    /// The queue is full, and too many requests wait beyond its capacity.
    WaitingFull,
    /// The queue is full, and the bodies of the requests that wait beyond its capacity are too large.
    WaitingBytes,
}

impl ShedReason {
    pub(super) const COUNT: usize = 4;

    /// The reason's name in metrics, traces and the log.
    pub(super) fn label(self) -> &'static str {
        match self {
            Self::WaitTimeout => "wait_timeout",
            Self::QueueFull => "queue_full",
            Self::WaitingFull => "waiting_full",
            Self::WaitingBytes => "waiting_bytes",
        }
    }

    /// The setting that an operator should raise.
    pub(super) fn limit(self) -> Limit {
        match self {
            Self::WaitTimeout => Limit::Workers,
            Self::QueueFull => Limit::QueueCapacity,
            Self::WaitingFull => Limit::QueueMaxWaiting,
            Self::WaitingBytes => Limit::QueueMaxWaitingBytes,
        }
    }
}
