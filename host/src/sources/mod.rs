//! The *sources* of an image: the files that it was made from. An image is not used once one of them has changed.
//!
//! They are its scripts, and all that its boot has read or looked for. In a writable folder, only what the boot can
//! have learnt counts: a log that it only writes to is not a source, nor are the contents of a folder that it has not
//! listed.

mod preloading;
mod recording;
mod rewrites;
mod set;
mod stamp;
mod tracker;

pub use crate::wit::scripts::Code;
pub use preloading::Preloading;
pub use recording::Recording;
pub use rewrites::Rewrites;
pub use set::{BYTES_FOR_A_PATH, Freshness, MAX_SOURCES, Sources};
pub use stamp::{Observed, changed_at};
pub use tracker::SourceTracker;
