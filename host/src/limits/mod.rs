//! Quotas and meters: the accounting behind every limit that a tenant or the server has.

pub mod meter;
pub mod quota;
