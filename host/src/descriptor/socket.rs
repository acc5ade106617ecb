//! An open socket, which counts as one of its tenant's connections.

use crate::limits::quota::Permit;
use rustix::net;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub struct Socket {
    real: OwnedFd,
    _connection: Permit,
}

impl Socket {
    pub fn new(real: OwnedFd, connection: Permit) -> Self {
        Self { real, _connection: connection }
    }

    pub fn describe(&self) -> String {
        let peer = net::getpeername(self).ok().flatten().and_then(|peer| SocketAddr::try_from(peer).ok());
        peer.map_or("a connection".to_owned(), |peer| format!("the connection to {peer}"))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.real.as_fd()
    }
}
