//! Client sockets and name lookups. Nothing here blocks: the guest waits in `descriptors.poll`.

mod firewall;
mod names;

pub use firewall::Firewall;

use super::tasks::{CanWait, Tasks};
use crate::config;
use crate::descriptor::{Descriptor, Descriptors, Socket, transferable};
use crate::limits::TenantQuotas;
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
        }
    }
}

pub struct SocketsView<'a> {
    pub descriptors: &'a mut Descriptors,
    pub resolved: &'a mut Resolved,
    pub tasks: &'a mut Tasks,
    pub network: &'a Arc<Network>,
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
        let Self { network, log, config, .. } = *self;
        let connections = &self.quotas.connections;
        let SelfListener { ports, calls } = network.self_listener.get().ok_or(Error::ConnectionRefused)?;
        let (_, is_tls) = *ports.iter().find(|(served, _)| *served == port).ok_or(Error::ConnectionRefused)?;
        self.socket(number)?;
        let take = || connections.take_for(1, log, "a socket").ok_or(Error::TooManyDescriptors);
        let (ours, servers) = net::socketpair(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        let socket = Socket::new(ours, take()?);
        let call = SelfConnection { stream: servers.into(), tenant: config.name.clone(), is_tls, connection: take()? };
        calls.send(call).map_err(|_| Error::ConnectionRefused)?;
        self.descriptors.replace(number, Descriptor::Socket(socket));
        Ok(())
    }

    fn add_socket(&mut self, real: OwnedFd) -> Result<u32> {
        let connection = self.quotas.connections.take_for(1, self.log, "a socket").ok_or(Error::TooManyDescriptors)?;
        self.descriptors.insert(Descriptor::Socket(Socket::new(real, connection)))
    }
}

impl sockets::Host for SocketsView<'_> {
    fn open(&mut self, family: Family, kind: Kind) -> Result<u32> {
        let family = match family {
            Family::Ipv4 => AddressFamily::INET,
            Family::Ipv6 => AddressFamily::INET6,
            Family::Unix => AddressFamily::UNIX,
        };
        self.add_socket(net::socket_with(family, kind.into(), FLAGS, None)?)
    }

    fn open_pair(&mut self, kind: Kind) -> Result<(u32, u32)> {
        let (one, other) = net::socketpair(AddressFamily::UNIX, kind.into(), FLAGS, None)?;
        let one = self.add_socket(one)?;
        let other = self.add_socket(other).or_else(|error| self.descriptors.remove(one).and(Err(error)))?;
        Ok((one, other))
    }

    fn connect(&mut self, number: u32, to: Address) -> Result<()> {
        if let Address::Internet(Endpoint { ip, port }) = &to
            && *ip == OWN_ADDRESS.octets()
        {
            return self.call_own_host(number, *port);
        }
        Ok(net::connect(self.socket(number)?, &self.firewall().permitted(to)?)?)
    }

    fn take_error(&mut self, number: u32) -> Result<()> {
        Ok(sockopt::socket_error(self.socket(number)?)??)
    }

    fn receive(&mut self, number: u32, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>)> {
        if let Descriptor::Closed = **self.descriptors.get(number)? {
            return Ok((Vec::new(), None));
        }
        self.firewall().receive(self.socket(number)?, limit, peek)
    }

    fn send_to(&mut self, number: u32, data: Vec<u8>, to: Address) -> Result<u32> {
        let sent = net::sendto(
            self.socket(number)?,
            transferable(&data),
            SendFlags::NOSIGNAL,
            &self.firewall().permitted(to)?,
        )?;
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

    fn configure(&mut self, number: u32, setting: Setting, on: bool) -> Result<()> {
        match setting {
            Setting::NoDelay => Ok(sockopt::set_tcp_nodelay(self.socket(number)?, on)?),
            Setting::KeepAlive => Ok(sockopt::set_socket_keepalive(self.socket(number)?, on)?),
        }
    }

    fn local_address(&mut self, number: u32) -> Result<Address> {
        Ok(net::getsockname(self.socket(number)?)?.into())
    }

    fn peer_address(&mut self, number: u32) -> Result<Address> {
        Ok(net::getpeername(self.socket(number)?)?.map_or(Address::Unix(Vec::new()), Address::from))
    }
}
