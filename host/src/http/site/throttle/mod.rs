//! Slows down clients that send too many requests.

pub mod rate_limit;
pub mod refusal_delay;
