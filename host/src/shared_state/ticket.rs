//! One task's wait for a shared object, and the search for deadlocks among such waits.

use super::Id;
use super::line::{Caller, Place, Waiter};
use super::object::{Body, Chance};
use super::space::{Space, Table};
use futures_util::future::OptionFuture;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;

/// A place in the line, which is left when this is dropped.
pub struct Ticket {
    space: Arc<Space>,
    place: Place,
    caller: Caller,
    bell: Arc<Notify>,
}

impl Ticket {
    /// Also says whether the wait closes a circle of locks.
    pub fn take(space: Arc<Space>, caller: Caller, object: Id, to_send: bool, shares: bool) -> (Self, bool) {
        let bell = Arc::<Notify>::default();
        let (place, is_deadlock) = space.with(|table| {
            let place = Place { object, to_send, instance: caller.instance, shares, ticket: table.next_number() };
            table.line.waiters.insert(place, Waiter { caller, since: Instant::now(), bell: bell.clone() });
            table.line.awaited.insert((caller.instance, shares.then_some(caller.task)), object);
            (place, waits_for_itself(table, object))
        });
        (Self { space, place, caller, bell }, is_deadlock)
    }

    pub async fn turn(&self) {
        loop {
            let from = match self.space.with(|table| table.chance(self.place.object, self.caller, self.place.to_send)) {
                Chance::Now => return,
                Chance::From(time) => Some(tokio::time::sleep_until(time.into())),
                Chance::NotYet => None,
            };
            tokio::select! {
                () = self.bell.notified() => {}
                Some(()) = OptionFuture::from(from) => {}
            }
        }
    }

    /// For one who will try now. That wakes the next if there is more to be had.
    pub fn redeem(self) {
        self.space.with(|table| leave(table, &self.place));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Self { space, place, caller, .. } = self;
        let was_in_line = space.with(|table| {
            table.line.awaited.remove(&(caller.instance, place.shares.then_some(caller.task)));
            leave(table, place)
        });
        if was_in_line {
            space.change(place.object, |_| ());
        }
    }
}

/// False if it has left already.
fn leave(table: &mut Table, place: &Place) -> bool {
    let Some(waiter) = table.line.waiters.remove(place) else { return false };
    table.body(place.object).and_then(Body::pool).into_iter().for_each(|pool| pool.note_wait(waiter.since.elapsed()));
    true
}

/// Whether the holder of `first` waits, through any others, for `first`.
fn waits_for_itself(table: &Table, first: Id) -> bool {
    let (mut pending, mut seen) = (vec![first], BTreeSet::new());
    while let Some(id) = pending.pop() {
        let Some(Body::Cell(cell)) = table.look(id) else { continue };
        let Some(Caller { instance, task }) = cell.holder else { continue };
        let awaited = [Some(task), None].map(|task| table.line.awaited.get(&(instance, task)));
        pending.extend(awaited.into_iter().flatten().filter(|next| seen.insert(**next)));
    }
    seen.contains(&first)
}
