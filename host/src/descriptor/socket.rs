//! An open socket, which counts as one of its tenant's connections.

use super::Inbox;
use crate::limits::quota::Permit;
use crate::wit::sockets::{Address, Family, Kind, Setting};
use parking_lot::Mutex;
use rustix::net;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

pub struct Socket {
    real: OwnedFd,
    _connection: Permit,
    pub family: Family,
    pub kind: Kind,
    pub names: Mutex<Names>,
    /// Set once the socket takes connections or datagrams on its tenant's private loopback. It then stands in for the
    /// kernel's socket, which is never bound.
    pub inbox: OnceLock<Inbox>,
    /// The settings that the kernel is not told of.
    pub settings: Mutex<Vec<(Setting, i32)>>,
}

/// A socket's addresses on its tenant's private loopback.
#[derive(Clone, Default)]
pub struct Names {
    pub local: Option<Address>,
    pub peer: Option<Address>,
}

impl Socket {
    /// `family` is what the guest has asked for. If the peer is inside this process, `real` is a Unix socket anyway.
    pub fn new(real: OwnedFd, connection: Permit, family: Family, kind: Kind) -> Self {
        let (names, inbox, settings) = Default::default();
        Self { real, _connection: connection, family, kind, names, inbox, settings }
    }

    /// What to poll for this socket. Nothing else may be done with it: a write would falsify an inbox's count, and
    /// every eventfd on the machine has the same inode, so a lock on one would be seen by other tenants.
    pub fn pollable(&self) -> BorrowedFd<'_> {
        self.inbox.get().map_or(self.as_fd(), Inbox::as_fd)
    }

    pub fn describe(&self) -> String {
        let peer = net::getpeername(self).ok().flatten().and_then(|peer| SocketAddr::try_from(peer).ok());
        let kind = if self.inbox.get().is_some() { "a listening socket" } else { "a connection" };
        peer.map_or(kind.to_owned(), |peer| format!("the connection to {peer}"))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.real.as_fd()
    }
}
