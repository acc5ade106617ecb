//! Profiles of PHP requests: how they are recorded, stored and exported.

pub mod export;
mod recorder;
mod request;
pub mod run;
mod store;

pub use recorder::Recorder;
pub use request::{RequestProfile, TaskProfile, TenantProfiles, nanoseconds};
pub use run::{Cost, Function, Recording, Run, Source, Summary};
pub use store::{ProfileStore, Subscription, next_to_evict};
