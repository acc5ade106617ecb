//! Quotas and meters: the accounting behind every limit that a tenant or the server has.

mod caches;
pub mod deadline;
pub mod meter;
mod proxy;
pub mod quota;
mod server;
mod tenant;

pub use caches::{Cache, Depth};
pub use server::ServerQuotas;
pub use tenant::TenantQuotas;
