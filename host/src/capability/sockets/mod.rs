//! Sockets and name lookups. Nothing here blocks: the guest waits in `descriptors.poll`.

mod firewall;
mod inbound;
mod loopback;
mod names;
mod private;
mod reserved;
mod settings;

pub use firewall::Firewall;
pub use loopback::Loopback;

use super::tasks::{CanWait, Tasks};
use crate::config;
use crate::descriptor::{Descriptor, Descriptors, Socket, count, transferable};
use crate::limits::TenantQuotas;
use crate::limits::quota::Permit;
use crate::network::{Network, OWN_ADDRESS, Resolved, SelfConnection, SelfListener};
use crate::telemetry::TenantLog;
use crate::wit::Error;
use crate::wit::sockets::{self, Address, Direction, Endpoint, Family, Kind, Setting};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use wasmtime::component::HasData;

type Result<T, E = Error> = std::result::Result<T, E>;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

impl From<Kind> for SocketType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::ByteStream => Self::STREAM,
            Kind::Datagram => Self::DGRAM,
            Kind::PacketStream => Self::SEQPACKET,
        }
    }
}

pub struct SocketsView<'a> {
    pub descriptors: &'a mut Descriptors,
    pub resolved: &'a mut Resolved,
    pub tasks: &'a mut Tasks,
    pub network: &'a Arc<Network>,
    pub loopback: &'a Loopback,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasSockets;

impl HasData for HasSockets {
    type Data<'a> = SocketsView<'a>;
}

impl CanWait for HasSockets {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl SocketsView<'_> {
    fn firewall(&self) -> Firewall<'_> {
        Firewall { outbound: &self.config.outbound, network: self.network, resolved: self.resolved, log: self.log }
    }

    fn socket(&self, number: u32) -> Result<&Socket> {
        match &**self.descriptors.get(number)? {
            Descriptor::Socket(socket) => Ok(socket),
            Descriptor::Closed => Err(Error::NotConnected),
            _ => Err(Error::NotSocket),
        }
    }

    /// Connects to the server inside this process, by replacing the socket with one end of a socket pair. A port that
    /// the server does not listen on is refused, and the client then goes on to the host's real addresses.
    fn call_own_host(&mut self, number: u32, port: u16) -> Result<()> {
        let Self { network, config, .. } = *self;
        let SelfListener { ports, calls } = network.self_listener.get().ok_or(Error::ConnectionRefused)?;
        let (_, is_tls) = *ports.iter().find(|(served, _)| *served == port).ok_or(Error::ConnectionRefused)?;
        let family = self.socket(number)?.family;
        let take = || self.take_connection();
        let (ours, servers) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        let socket = Socket::new(ours, take()?, family, Kind::ByteStream);
        let call = SelfConnection { stream: servers.into(), tenant: config.name.clone(), is_tls, connection: take()? };
        calls.send(call).map_err(|_| Error::ConnectionRefused)?;
        self.descriptors.replace(number, Descriptor::Socket(socket));
        Ok(())
    }

    fn take_connection(&self) -> Result<Permit> {
        self.quotas.connections.take_for(1, self.log, "a socket").ok_or(Error::TooManyDescriptors)
    }

    fn add_socket(&mut self, real: OwnedFd, family: Family, kind: Kind) -> Result<u32> {
        self.descriptors.insert(Descriptor::Socket(Socket::new(real, self.take_connection()?, family, kind)))
    }

    /// Returns the address of `target` outside the tenant, if the socket may reach that.
    fn outward(&self, socket: &Socket, target: Address) -> Result<net::SocketAddrAny> {
        // An inbox has taken the place of the kernel's socket, so no reply could be received.
        if socket.inbox.get().is_some() { Err(Error::NetworkUnreachable) } else { self.firewall().permitted(target) }
    }
}

/// Receives from the private loopback or the network, whichever the socket is on. Returns the data and its sender.
pub fn receive(firewall: &Firewall, socket: &Socket, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>)> {
    match socket.inbox.get() {
        Some(inbox) => private::receive(socket, inbox, limit, peek),
        None if socket.names.lock().peer.is_some() => Ok((firewall.receive(socket, limit, peek)?.0, None)),
        None => firewall.receive(socket, limit, peek),
    }
}

impl sockets::Host for SocketsView<'_> {
    fn open(&mut self, family: Family, kind: Kind) -> Result<u32> {
        let domain = match family {
            // That would be SCTP, which the kernel loads on demand.
            Family::Ipv4 | Family::Ipv6 if kind == Kind::PacketStream => return Err(Error::NotSupported),
            Family::Ipv4 => AddressFamily::INET,
            Family::Ipv6 => AddressFamily::INET6,
            Family::Unix => AddressFamily::UNIX,
        };
        self.add_socket(net::socket_with(domain, kind.into(), FLAGS, None)?, family, kind)
    }

    fn open_pair(&mut self, kind: Kind) -> Result<(u32, u32)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, kind.into(), FLAGS, None)?;
        let one = self.add_socket(one, Family::Unix, kind)?;
        let other = self.add_socket(other, Family::Unix, kind);
        Ok((one, other.or_else(|error| self.descriptors.remove(one).and(Err(error)))?))
    }

    fn connect(&mut self, number: u32, to: Address) -> Result<()> {
        if let Address::Internet(Endpoint { ip, port }) = &to
            && *ip == OWN_ADDRESS.octets()
        {
            return self.call_own_host(number, *port);
        }
        let socket = self.socket(number)?;
        if let Some(peer) = self.private_peer(socket, &to) {
            return self.connect_privately(number, &peer, to);
        }
        if socket.kind != Kind::Datagram && socket.names.lock().peer.is_some() {
            return Err(Error::IsConnected);
        }
        let to = self.outward(socket, to)?;
        // As behind NAT, a connection that leaves the tenant does not keep the address that it was bound to.
        if socket.names.lock().local.take().is_some() {
            self.loopback.release(self.descriptors.get(number)?);
        }
        Ok(net::connect(socket, &to)?)
    }

    fn bind(&mut self, number: u32, to: Address) -> Result<()> {
        let socket = self.socket(number)?;
        // This is how a client binds. The kernel does the same for it when it first sends.
        let is_anywhere =
            matches!(&to, Address::Internet(Endpoint { ip, port: 0 }) if ip.iter().all(|byte| *byte == 0));
        if is_anywhere && socket.kind == Kind::Datagram { Ok(()) } else { self.bind_privately(number, to) }
    }

    fn listen(&mut self, number: u32) -> Result<()> {
        self.listen_privately(number)
    }

    fn accept(&mut self, number: u32) -> Result<u32> {
        self.accept_privately(number)
    }

    fn take_error(&mut self, number: u32) -> Result<()> {
        Ok(sockopt::socket_error(self.socket(number)?)??)
    }

    fn receive(&mut self, number: u32, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>)> {
        if let Descriptor::Closed = **self.descriptors.get(number)? {
            return Ok((Vec::new(), None));
        }
        receive(&self.firewall(), self.socket(number)?, limit, peek)
    }

    fn send_to(&mut self, number: u32, data: Vec<u8>, to: Option<Address>) -> Result<u32> {
        let socket = self.socket(number)?;
        if socket.kind != Kind::Datagram {
            return Err(Error::NotSupported);
        }
        let is_to_peer = to.is_none();
        let sent = match to.or_else(|| socket.names.lock().peer.clone()) {
            None => net::send(socket, transferable(&data), SendFlags::NOSIGNAL)?,
            Some(to) if let Some(peer) = self.private_peer(socket, &to) => {
                let length = count(data.len());
                return self.send_privately(number, &peer, data).map(|()| length);
            }
            Some(_) if is_to_peer => return Err(Error::ConnectionRefused),
            Some(to) => net::sendto(socket, transferable(&data), SendFlags::NOSIGNAL, &self.outward(socket, to)?)?,
        };
        Ok(self.firewall().count_traffic("sent", sent))
    }

    fn shut_down(&mut self, number: u32, direction: Direction) -> Result<()> {
        let how = match direction {
            Direction::Read => net::Shutdown::Read,
            Direction::Write => net::Shutdown::Write,
            Direction::Both => net::Shutdown::Both,
        };
        Ok(net::shutdown(self.socket(number)?, how)?)
    }

    fn configure(&mut self, number: u32, setting: Setting, value: i32) -> Result<()> {
        settings::set(self.socket(number)?, setting, value)
    }

    fn inspect(&mut self, number: u32, setting: Setting) -> Result<i32> {
        settings::get(self.socket(number)?, setting)
    }

    fn local_address(&mut self, number: u32) -> Result<Address> {
        let socket = self.socket(number)?;
        let private = socket.names.lock().local.clone();
        private.map_or_else(|| Ok(net::getsockname(socket)?.into()), Ok)
    }

    fn peer_address(&mut self, number: u32) -> Result<Address> {
        let socket = self.socket(number)?;
        let private = socket.names.lock().peer.clone();
        private.map_or_else(|| Ok(net::getpeername(socket)?.map_or(Address::Unix(Vec::new()), Address::from)), Ok)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Limit;
    use crate::descriptor::Inbox;
    use crate::limits::quota::Quota;
    use rustix::fs::{FlockOperation, flock};

    fn connection() -> Permit {
        Arc::new(Quota::new(Limit::Connections, None::<u64>)).empty_permit()
    }

    fn socket() -> Result<Socket> {
        let real = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        Ok(Socket::new(real, connection(), Family::Unix, Kind::ByteStream))
    }

    #[test]
    fn the_buffers_of_the_default_64_connections_stay_below_a_tenants_least_memory() -> Result<()> {
        let socket = socket()?;
        for setting in [Setting::SendBuffer, Setting::ReceiveBuffer] {
            settings::set(&socket, setting, i32::MAX)?;
            assert!(settings::get(&socket, setting)? < (32 << 20) / 64);
        }
        Ok(())
    }

    #[test]
    fn listeners_share_no_lock_and_take_no_write() -> Result<()> {
        let listen = || {
            let socket = socket()?;
            assert!(socket.inbox.set(Inbox::new(connection())?).is_ok());
            Ok::<_, Error>(Descriptor::Socket(socket))
        };
        for listener in &[listen()?, listen()?] {
            flock(listener.real()?, FlockOperation::NonBlockingLockExclusive)?;
            assert!(rustix::io::write(listener.real()?, &1u64.to_ne_bytes()).is_err());
        }
        Ok(())
    }
}
