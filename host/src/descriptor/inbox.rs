//! The connections or datagrams that wait for a socket on a tenant's private loopback.

use super::Socket;
use crate::limits::quota::Permit;
use crate::wit::Error;
use crate::wit::sockets::Address;
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, eventfd};
use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use tokio::sync::oneshot;

/// The most arrivals that wait in one inbox. Each also counts against the tenant's connections or its memory.
const CAPACITY: usize = 4096;

pub enum Arrival {
    /// The sender, if there is one, is told when the connection is accepted.
    Connection(Box<Socket>, Option<oneshot::Sender<()>>),
    Datagram {
        data: Vec<u8>,
        sender: Address,
        _memory: Permit,
    },
}

pub struct Inbox {
    /// Counts the arrivals, so that the inbox can be polled like a socket.
    count: OwnedFd,
    arrivals: Mutex<VecDeque<Arrival>>,
    _connection: Permit,
}

impl Inbox {
    pub fn new(connection: Permit) -> Result<Self, Error> {
        let count = eventfd(0, EventfdFlags::SEMAPHORE | EventfdFlags::NONBLOCK | EventfdFlags::CLOEXEC)?;
        Ok(Self { count, arrivals: Mutex::default(), _connection: connection })
    }

    /// Returns false if the inbox is full.
    pub fn put(&self, arrival: Arrival) -> bool {
        let mut arrivals = self.arrivals.lock();
        let has_room = arrivals.len() < CAPACITY && rustix::io::write(&self.count, &1u64.to_ne_bytes()).is_ok();
        arrivals.extend(has_room.then_some(arrival));
        has_room
    }

    pub fn take(&self) -> Option<Arrival> {
        let mut arrivals = self.arrivals.lock();
        rustix::io::read(&self.count, &mut [0; 8]).ok()?;
        arrivals.pop_front()
    }

    /// Copies the first datagram, and leaves it there.
    pub fn peek(&self) -> Option<(Vec<u8>, Address)> {
        match self.arrivals.lock().front()? {
            Arrival::Datagram { data, sender, .. } => Some((data.clone(), sender.clone())),
            Arrival::Connection(..) => None,
        }
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}
