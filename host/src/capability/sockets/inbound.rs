//! The server's own connections to a listener on a tenant's private loopback, for the paths that are passed on to it.

use super::FLAGS;
use super::firewall::endpoint;
use super::loopback::{Loopback, client_address};
use crate::descriptor::{Arrival, Descriptor, Names, Socket};
use crate::limits::quota::Permit;
use crate::wit::sockets::{Address, Family, Kind, Setting};
use rustix::net::{self, AddressFamily, SocketType, sockopt};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use tokio::net::UnixStream;
use tokio::sync::oneshot;

/// The kernel's buffer for each direction, which it doubles. That memory is outside the tenant's limit, and a daemon may
/// have many more of these sockets than `limits.connections`.
const BUFFER_BYTES: u16 = 16 << 10;

/// A socket on which the tenant's PHP is listening.
pub struct Listener {
    descriptor: Arc<Descriptor>,
    address: Address,
}

impl Loopback {
    /// Looks only at this tenant's table, so it can find neither another tenant's socket nor one of the machine's.
    pub fn listener(&self, port: u16) -> Option<Listener> {
        let loopbacks: [(Family, IpAddr); 2] =
            [(Family::Ipv4, Ipv4Addr::LOCALHOST.into()), (Family::Ipv6, Ipv6Addr::LOCALHOST.into())];
        loopbacks.into_iter().find_map(|(family, ip)| {
            let address = endpoint((ip, port).into());
            let descriptor = self.find(Kind::ByteStream, &address)?;
            let Descriptor::Socket(socket) = &*descriptor else { return None };
            (socket.family == family && socket.inbox.get().is_some()).then_some(Listener { descriptor, address })
        })
    }
}

impl Listener {
    /// Waits until PHP has accepted a new connection, and returns the other end. PHP's end holds `permit` until it is
    /// closed. Returns None if the listener is full, or is closed first.
    pub async fn connect(self, permit: Permit) -> io::Result<Option<UnixStream>> {
        let (sender, accepted) = oneshot::channel();
        let ours = self.enqueue(permit, sender)?;
        Ok(accepted.await.ok().map(|()| ours))
    }

    /// Gives the listener up, so that waiting does not keep it open.
    fn enqueue(self, permit: Permit, accepted: oneshot::Sender<()>) -> io::Result<UnixStream> {
        let Descriptor::Socket(listener) = &*self.descriptor else { return Err(io::ErrorKind::NotConnected.into()) };
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        for end in [&ours, &theirs] {
            sockopt::set_socket_send_buffer_size(end, BUFFER_BYTES.into())?;
        }
        let theirs = Socket::new(theirs, permit, listener.family, Kind::ByteStream);
        *theirs.names.lock() = Names { local: Some(self.address), peer: Some(client_address(listener.family)) };
        theirs.settings.lock().push((Setting::SendBuffer, BUFFER_BYTES.into()));
        if let Some(inbox) = listener.inbox.get() {
            inbox.put(Arrival::Connection(theirs.into(), Some(accepted)));
        }
        UnixStream::from_std(ours.into())
    }
}
