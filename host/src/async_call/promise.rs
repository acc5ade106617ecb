//! The caller's end of an async call.

use super::{Queue, Slot};
use crate::limits::quota::Permit;
use crate::wit::Error;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;
use wasmtime::Result;

/// The promises that one task has yet to collect, by ID.
#[derive(Default)]
pub struct Promises {
    pub all: BTreeMap<u64, Promise>,
    pub notify: Option<Arc<Notify>>,
}

/// Dropping a promise cancels its call.
pub struct Promise {
    pub id: u64,
    pub slot: Arc<Slot>,
    pub queue: Arc<Queue>,
    pub _charge: Permit,
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.slot.cancelled.cancel();
        self.queue.withdraw(self.id);
    }
}

impl Promises {
    pub fn note_awaited(&self, ids: &[u64], until: Option<Instant>) {
        for promise in ids.iter().filter_map(|id| self.all.get(id)) {
            *promise.slot.awaited_until.lock() = until;
        }
    }

    /// The index in `ids` of the promise that settled first, if it did so before `until`.
    pub fn first_settled(&self, ids: &[u64], until: Option<Instant>) -> Result<Option<u32>, Error> {
        let mut first = None;
        for (index, id) in (0..).zip(ids) {
            let outcome = self.all.get(id).ok_or(Error::NotFound)?.slot.outcome.lock();
            first = first.into_iter().chain(outcome.as_ref().map(|(at, _)| (*at, index))).min();
        }
        Ok(first.filter(|(at, _)| until.is_none_or(|until| *at < until)).map(|(_, index)| index))
    }
}
