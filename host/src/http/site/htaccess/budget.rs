//! Bounds the work that a site's `.htaccess` files can cause for one request.

use crate::http::site::disk::Stop;
use std::cell::Cell;

/// Counts steps, each of a few nanoseconds. Whatever allocates also spends a step for each byte.
pub struct Budget(Cell<usize>);

#[derive(Debug, PartialEq)]
pub struct Exhausted;

impl Budget {
    /// The budget on a thread that all tenants share. It is well under a millisecond, and far more than stock files
    /// need.
    pub fn small() -> Self {
        Self(Cell::new(200_000))
    }

    /// The budget on the tenant's own run queue, for a request that has exhausted the small one.
    pub fn large() -> Self {
        Self(Cell::new(20_000_000))
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn spend(&self, steps: usize) -> Result<(), Exhausted> {
        let left = self.0.get().checked_sub(steps);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or(Exhausted)
    }
}

impl From<Exhausted> for Stop {
    fn from(_: Exhausted) -> Self {
        Self::OverBudget
    }
}
