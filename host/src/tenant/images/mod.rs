//! A tenant's own image: PHP's memory with the tenant's scripts compiled and, in snapshot mode, its application booted.
//!
//! The image is a cache, and is rebuilt when the tenant's files change. Only snapshot mode waits for that: in the other
//! modes, instances start from the base image meanwhile.
//!
//! An image is written in the [`format`](mod@format) to the [`store`], in the state folder. Instances use a
//! [`private_copy`] of it, which is [`mapped`] for as long as one of them holds a [`lease`]. The [`cache`] tracks a
//! tenant's latest image, [`renewal`] decides when to [`build`] the next, and [`warmup`] finds out what to
//! [`precompile`].

mod build;
mod cache;
mod format;
mod lease;
mod mapped;
mod precompile;
mod private_copy;
mod renewal;
mod store;
mod warmup;

pub use cache::Images;
pub use lease::ImageLease;
pub use store::{ImageStore, remove, tidy};
pub use warmup::WarmupRequests;
