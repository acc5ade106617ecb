//! The tasks that wait for shared objects.
//!
//! When an object becomes available, the first waiter of each instance is woken, and they race for it. So a busy
//! instance holds up no other's waiters, and a thousand requests that wait in one worker are not all woken for one
//! item.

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
pub struct Position {
    pub(super) object: Id,
    pub to_send: bool,
    pub(super) instance: u64,
    /// Whether other tasks of the instance can run during the wait. A waiter that blocks them sorts first.
    pub(super) shares: bool,
    pub(super) sequence: u64,
}

pub struct Waiter {
    pub caller: Caller,
    pub since: Instant,
    pub notify: Arc<Notify>,
}

#[derive(Default)]
pub struct WaitQueue {
    pub(super) waiters: BTreeMap<Position, Waiter>,
    /// The object that each task of an instance waits for. The task is `None` for a wait that blocks the whole
    /// instance.
    pub(super) awaited: BTreeMap<(u64, Option<TaskId>), Id>,
}

impl WaitQueue {
    fn from(&self, first: Position) -> impl Iterator<Item = (&Position, &Waiter)> {
        self.waiters.range(first..).take_while(move |(position, _)| position.object == first.object)
    }

    /// How many tasks wait to send to `object`, and how many wait for anything else.
    pub fn counts(&self, object: Id) -> (u64, u64) {
        let all = self.from(Position { object, ..Position::default() });
        all.fold(
            (0, 0),
            |(senders, others), (position, _)| {
                if position.to_send { (senders + 1, others) } else { (senders, others + 1) }
            },
        )
    }

    /// The first sender and the first other waiter of each instance.
    pub fn heads(&self, object: Id) -> impl Iterator<Item = (&Position, &Waiter)> {
        let first = self.from(Position { object, ..Position::default() }).next();
        std::iter::successors(first, |(position, _)| {
            self.from(Position { shares: true, sequence: u64::MAX, ..**position }).next()
        })
    }
}
