//! The objects of `OxPHP\Shared`, which a tenant's instances share and which outlive them.

pub mod cycles;
mod handles;
mod inspection;
mod key_locks;
mod metrics;
pub mod object;
pub mod preview;
mod reference;
pub mod store;
mod wait;
mod wait_queue;

pub use handles::{Handles, Pinned};
pub use inspection::types;
pub use key_locks::KeyLocks;
pub use object::Value;
pub use reference::Id;
pub use store::ObjectStore;
pub use wait::Wait;
