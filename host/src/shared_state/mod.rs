//! The objects of `OxPHP\Shared`, which a tenant's instances share and which outlive them.

pub mod cycles;
mod holdings;
mod inspection;
mod line;
mod metrics;
pub mod object;
pub mod preview;
mod reference;
pub mod space;
mod ticket;

pub use holdings::{Holdings, Pinned};
pub use inspection::types;
pub use object::Value;
pub use reference::Id;
pub use space::Space;
pub use ticket::Ticket;
