//! `oxphp_async()`: closures that one of a tenant's instances calls for another, and the promises of their results.

mod call;
mod promise;
mod queue;

pub use call::{Call, Outcome, Slot};
pub use promise::{Promise, Promises};
pub use queue::Queue;
