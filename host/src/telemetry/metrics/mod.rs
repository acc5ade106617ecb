//! Prometheus metrics.

pub mod counts;
pub mod scrape;
