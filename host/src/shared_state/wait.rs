//! One task's wait for a shared object, and the search for deadlocks among such waits.

use super::Id;
use super::object::{Availability, Body};
use super::store::{ObjectStore, Table};
use super::wait_queue::{Caller, Position, Waiter};
use futures_util::future::OptionFuture;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;

/// A task's place in the wait queue. Dropping it leaves the queue.
pub struct Wait {
    store: Arc<ObjectStore>,
    position: Position,
    caller: Caller,
    notify: Arc<Notify>,
}

impl Wait {
    /// Joins the queue. Also returns whether this wait completes a deadlock.
    pub fn begin(store: Arc<ObjectStore>, caller: Caller, object: Id, to_send: bool, shares: bool) -> (Self, bool) {
        let notify = Arc::<Notify>::default();
        let (position, is_deadlock) = store.with(|table| {
            let position =
                Position { object, to_send, instance: caller.instance, shares, sequence: table.next_number() };
            table.wait_queue.waiters.insert(position, Waiter { caller, since: Instant::now(), notify: notify.clone() });
            table.wait_queue.awaited.insert((caller.instance, shares.then_some(caller.task)), object);
            (position, waits_for_itself(table, object))
        });
        (Self { store, position, caller, notify }, is_deadlock)
    }

    pub async fn until_available(&self) {
        loop {
            let from = match self
                .store
                .with(|table| table.availability(self.position.object, self.caller, self.position.to_send))
            {
                Availability::Now => return,
                Availability::From(time) => Some(tokio::time::sleep_until(time.into())),
                Availability::NotYet => None,
            };
            tokio::select! {
                () = self.notify.notified() => {}
                Some(()) = OptionFuture::from(from) => {}
            }
        }
    }

    /// Leaves the queue without waking the next waiter. The caller is about to try the operation, which does that.
    pub fn finish(self) {
        self.store.with(|table| leave(table, &self.position));
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let Self { store, position, caller, .. } = self;
        let was_in_line = store.with(|table| {
            table.wait_queue.awaited.remove(&(caller.instance, position.shares.then_some(caller.task)));
            leave(table, position)
        });
        if was_in_line {
            store.change(position.object, |_| ());
        }
    }
}

/// Returns false if the waiter has left already.
fn leave(table: &mut Table, position: &Position) -> bool {
    let Some(waiter) = table.wait_queue.waiters.remove(position) else { return false };
    if let Ok(pool) = table.body(position.object).and_then(Body::pool) {
        pool.note_wait(waiter.since.elapsed());
    }
    true
}

/// Whether the holder of `first` waits, through any others, for `first`.
fn waits_for_itself(table: &Table, first: Id) -> bool {
    let mut pending = vec![first];
    let mut seen = BTreeSet::new();
    while let Some(id) = pending.pop() {
        let Some(Body::Cell(cell)) = table.get(id) else { continue };
        let Some(Caller { instance, task }) = cell.holder else { continue };
        let awaited = [Some(task), None].map(|task| table.wait_queue.awaited.get(&(instance, task)));
        pending.extend(awaited.into_iter().flatten().filter(|next| seen.insert(**next)));
    }
    seen.contains(&first)
}
