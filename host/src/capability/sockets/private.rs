//! Listening, connecting and sending on a tenant's private loopback. A connection there is a socket pair.

use super::loopback::{as_seen, client_address, default_address, serves};
use super::reserved::is_reserved;
use super::{FLAGS, Result, SocketsView};
use crate::descriptor::{Arrival, Descriptor, Inbox, Names, Socket};
use crate::telemetry::tenant_log;
use crate::wit::Error;
use crate::wit::sockets::{Address, Family, Kind};
use rustix::net::{self, AddressFamily};
use std::sync::Arc;

/// The most that a UDP datagram can carry.
const MAX_DATAGRAM: usize = 65507;

/// The host's overhead for a datagram that waits, beyond its data.
const BYTES_FOR_A_DATAGRAM: usize = 256;

/// Linux's `PATH_MAX`. A path may be longer than `sun_path`, since the guest makes it absolute.
const MAX_PATH: usize = 4096;

fn family_of(address: &Address) -> Family {
    match address {
        Address::Unix(_) => Family::Unix,
        Address::Internet(endpoint) if endpoint.ip.len() == 4 => Family::Ipv4,
        Address::Internet(_) => Family::Ipv6,
    }
}

impl SocketsView<'_> {
    pub(super) fn bind_privately(&self, number: u32, address: Address) -> Result<()> {
        let socket = self.socket(number)?;
        let is_named = socket.names.lock().local.is_some() || net::getpeername(socket).is_ok();
        if is_named || family_of(&address) != socket.family {
            return Err(Error::Invalid);
        }
        if matches!(&address, Address::Unix(path) if path.len() > MAX_PATH) {
            return Err(Error::NameTooLong);
        }
        if is_reserved(self.config, &address) {
            let message = "refused to bind an address that allow_outbound names: a tenant needs no rule for its own";
            tenant_log!(self.log, WARN, event = "bind_refused", "{message}");
            return Err(Error::AddressInUse);
        }
        self.loopback.bind(self.descriptors.get(number)?, socket, address)?;
        if socket.kind == Kind::Datagram { self.open_inbox(socket) } else { Ok(()) }
    }

    fn open_inbox(&self, socket: &Socket) -> Result<()> {
        if socket.inbox.get().is_none() {
            let _ = socket.inbox.set(Inbox::new(self.take_connection()?)?);
        }
        Ok(())
    }

    /// Returns the socket's own address. One that has none is bound first.
    fn own_address(&self, number: u32) -> Result<Address> {
        let socket = self.socket(number)?;
        if socket.names.lock().local.is_none() {
            self.bind_privately(number, default_address(socket.family))?;
        }
        socket.names.lock().local.clone().ok_or(Error::Invalid)
    }

    pub(super) fn listen_privately(&self, number: u32) -> Result<()> {
        let socket = self.socket(number)?;
        if socket.kind == Kind::Datagram {
            return Err(Error::NotSupported);
        }
        let Names { local, peer } = socket.names.lock().clone();
        if peer.is_some() || (socket.family == Family::Unix && local.is_none()) {
            return Err(Error::Invalid);
        }
        self.own_address(number)?;
        self.open_inbox(socket)
    }

    pub(super) fn accept_privately(&mut self, number: u32) -> Result<u32> {
        let listener = self.socket(number)?;
        let inbox = listener.inbox.get().filter(|_| listener.kind != Kind::Datagram).ok_or(Error::Invalid)?;
        let Some(Arrival::Connection(socket, accepted)) = inbox.take() else { return Err(Error::Again) };
        if let Some(accepted) = accepted {
            let _ = accepted.send(());
        }
        self.descriptors.insert(Descriptor::Socket(*socket))
    }

    /// The socket of the tenant's own that gets what `socket` sends to `target`, if there is one.
    pub(super) fn private_peer(&self, socket: &Socket, target: &Address) -> Option<Arc<Descriptor>> {
        self.loopback.find(socket.kind, target).filter(|_| family_of(target) == socket.family)
    }

    pub(super) fn connect_privately(&mut self, number: u32, peer: &Descriptor, target: Address) -> Result<()> {
        let socket = self.socket(number)?;
        let Socket { family, kind, .. } = *socket;
        if kind == Kind::Datagram {
            self.own_address(number)?;
            socket.names.lock().peer = Some(as_seen(target));
            return Ok(());
        }
        if socket.inbox.get().is_some() || net::getpeername(socket).is_ok() {
            return Err(Error::IsConnected);
        }
        let Descriptor::Socket(listener) = peer else { return Err(Error::ConnectionRefused) };
        let inbox = listener.inbox.get().ok_or(Error::ConnectionRefused)?;
        let client = socket.names.lock().local.clone().map_or_else(|| client_address(family), as_seen);
        let server = as_seen(target);
        let end = |real, local: &Address, peer: &Address| {
            let end = Socket::new(real, self.take_connection()?, family, kind);
            *end.names.lock() = Names { local: Some(local.clone()), peer: Some(peer.clone()) };
            Ok::<_, Error>(end)
        };
        let (ours, theirs) = net::socketpair(AddressFamily::UNIX, kind.into(), FLAGS, None)?;
        let ours = end(ours, &client, &server)?;
        ours.settings.lock().clone_from(&socket.settings.lock());
        if !inbox.put(Arrival::Connection(end(theirs, &server, &client)?.into(), None)) {
            return Err(Error::ConnectionRefused);
        }
        self.descriptors.replace(number, Descriptor::Socket(ours));
        Ok(())
    }

    /// As on a real network, a datagram is lost if its receiver is full, or is connected to another address.
    pub(super) fn send_privately(&self, number: u32, peer: &Descriptor, data: Vec<u8>) -> Result<()> {
        if data.len() > MAX_DATAGRAM {
            return Err(Error::MessageTooLarge);
        }
        let sender = as_seen(self.own_address(number)?);
        let Descriptor::Socket(receiver) = peer else { return Err(Error::ConnectionRefused) };
        let is_expected = receiver.names.lock().peer.as_ref().is_none_or(|expected| serves(expected, &sender));
        if let Some(inbox) = receiver.inbox.get().filter(|_| is_expected) {
            let path_bytes = if let Address::Unix(path) = &sender { path.len() } else { 0 };
            let bytes = (data.len() + path_bytes + BYTES_FOR_A_DATAGRAM) as u64;
            let memory = self.quotas.buffers.take_for(bytes, self.log, "a datagram").ok_or(Error::NoMemory)?;
            inbox.put(Arrival::Datagram { data, sender, _memory: memory });
        }
        Ok(())
    }
}

pub fn receive(socket: &Socket, inbox: &Inbox, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>)> {
    if socket.kind != Kind::Datagram {
        return Err(Error::NotConnected);
    }
    let take = || match inbox.take()? {
        Arrival::Datagram { data, sender, .. } => Some((data, sender)),
        Arrival::Connection(..) => None,
    };
    let (mut data, sender) = if peek { inbox.peek() } else { take() }.ok_or(Error::Again)?;
    data.truncate(limit as usize);
    Ok((data, Some(sender)))
}
