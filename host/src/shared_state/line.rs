//! Who waits for which shared object.
//!
//! The first in line of each instance is woken, and they race. So a busy instance holds up no other's waiters, and a
//! thousand requests that wait in one worker are not all woken for one item.

use super::Id;
use crate::wit::TaskId;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Caller {
    pub instance: u64,
    pub task: TaskId,
}

#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Place {
    pub(super) object: Id,
    pub to_send: bool,
    pub(super) instance: u64,
    /// One that does not share goes first, since no other of its instance could run.
    pub(super) shares: bool,
    pub(super) ticket: u64,
}

pub struct Waiter {
    pub caller: Caller,
    pub since: Instant,
    pub bell: Arc<Notify>,
}

#[derive(Default)]
pub struct Line {
    pub(super) waiters: BTreeMap<Place, Waiter>,
    /// What each task waits for and, under no task, what a whole instance does.
    pub(super) awaited: BTreeMap<(u64, Option<TaskId>), Id>,
}

impl Line {
    fn from(&self, first: Place) -> impl Iterator<Item = (&Place, &Waiter)> {
        self.waiters.range(first..).take_while(move |(place, _)| place.object == first.object)
    }

    /// Those who wait to send, and the others.
    pub fn counts(&self, object: Id) -> (u64, u64) {
        let all = self.from(Place { object, ..Place::default() });
        all.fold(
            (0, 0),
            |(senders, others), (place, _)| if place.to_send { (senders + 1, others) } else { (senders, others + 1) },
        )
    }

    /// The first sender and the first other waiter of each instance.
    pub fn heads(&self, object: Id) -> impl Iterator<Item = (&Place, &Waiter)> {
        let first = self.from(Place { object, ..Place::default() }).next();
        std::iter::successors(first, |(place, _)| self.from(Place { shares: true, ticket: u64::MAX, ..**place }).next())
    }
}
