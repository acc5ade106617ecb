//! Usage for billing: what each site has used on each UTC day, kept in the state folder or in `records_dir`.
//!
//! A *site* is named as its state folder is, `NAME` or `NAME~2`, so one that reuses a tenant's name has its own bill.

mod amounts;
mod report;
mod store;

pub use amounts::Usage;
pub use report::{Query, Report, Sites, report};
pub use store::{DayUsage, Store};
