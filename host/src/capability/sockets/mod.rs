//! Client sockets and name lookups. Nothing here blocks: the guest waits in `descriptors.poll`.

mod names;
mod own_hosts;

pub use own_hosts::{ADDRESS as OWN_ADDRESS, OwnCall, OwnCalls};

use super::descriptors::{Descriptor, count, read_buffer, transferable};
use super::wit::Error;
use super::wit::sockets::{self, Address, Direction, Endpoint, Family, Kind, Setting};
use crate::context::TenantContext;
use crate::limits::quota::Permit;
use crate::network::policy;
use crate::runtime::State;
use crate::telemetry::{Counter, tenant_log, text};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, sockopt,
};
use std::ffi::OsStr;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

type Result<T, E = Error> = std::result::Result<T, E>;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

pub struct Socket {
    real: OwnedFd,
    _connection: Permit,
}

impl Socket {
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

impl From<Kind> for SocketType {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::ByteStream => Self::STREAM,
            Kind::Datagram => Self::DGRAM,
        }
    }
}

fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

impl From<SocketAddrAny> for Address {
    fn from(address: SocketAddrAny) -> Self {
        if let Ok(internet) = SocketAddr::try_from(address.clone()) {
            return Self::Internet(Endpoint { ip: octets(internet.ip()), port: internet.port() });
        }
        let unix = SocketAddrUnix::try_from(address).ok();
        Self::Unix(unix.and_then(|unix| unix.path_bytes().map(<[u8]>::to_vec)).unwrap_or_default())
    }
}

fn refuse(context: &TenantContext, rule: impl Display) -> Error {
    context.account.add(Counter::Refusals, "allow_outbound", 1);
    let rule = text(rule.to_string().as_bytes());
    tenant_log!(
        context.log,
        WARN,
        event = "outbound_refused",
        rule,
        "refused a connection: add `{rule}` to allow_outbound"
    );
    Error::Access
}

impl State {
    /// Gives the number of bytes back.
    pub fn count_traffic(&self, flow: &'static str, bytes: usize) -> u32 {
        self.context.account.add(Counter::Network, flow, bytes as u64);
        count(bytes)
    }

    fn socket(&self, number: u32) -> Result<&Socket> {
        match &**self.descriptors.get(number)? {
            Descriptor::Socket(socket) => Ok(socket),
            Descriptor::Closed => Err(Error::NotConnected),
            _ => Err(Error::NotSocket),
        }
    }

    fn add_socket(&mut self, real: OwnedFd) -> Result<u32> {
        let connection = self
            .context
            .quotas
            .connections
            .take_for(1, &self.context.log, "a socket")
            .ok_or(Error::TooManyDescriptors)?;
        self.descriptors.insert(Descriptor::Socket(Socket { real, _connection: connection }))
    }

    /// The only source of addresses to connect or send to.
    fn permitted(&self, address: Address) -> Result<SocketAddrAny> {
        let outbound = &self.context.config.outbound;
        match address {
            Address::Unix(path) if outbound.allows_path(OsStr::from_bytes(&path).as_ref()) => {
                Ok(SocketAddrUnix::new(path)?.into())
            }
            Address::Unix(path) => Err(refuse(&self.context, format_args!("unix:{}", text(&path)))),
            Address::Internet(Endpoint { ip, port }) => {
                let ip =
                    <[u8; 4]>::try_from(ip).map(IpAddr::from).or_else(|ip| <[u8; 16]>::try_from(ip).map(IpAddr::from));
                let ip = ip.map_err(|_| Error::Invalid)?;
                let judged = SocketAddr::new(policy::effective(ip), port);
                let names = self.resolved.names_of(judged.ip());
                if self.context.network.is_internal_listener(judged) {
                    tenant_log!(
                        self.context.log,
                        WARN,
                        event = "outbound_refused",
                        "refused a connection to the internal listener"
                    );
                    return Err(Error::Access);
                }
                match names.last() {
                    _ if outbound.allows_address(judged.ip(), Some(port), &names) => {
                        Ok(SocketAddr::new(ip, port).into())
                    }
                    Some(name) => Err(refuse(&self.context, format_args!("{name}:{port}"))),
                    None => Err(refuse(&self.context, judged)),
                }
            }
        }
    }
}

impl sockets::Host for State {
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
            && *ip == own_hosts::ADDRESS.octets()
        {
            return self.call_own_host(number, *port);
        }
        Ok(net::connect(self.socket(number)?, &self.permitted(to)?)?)
    }

    fn take_error(&mut self, number: u32) -> Result<()> {
        Ok(sockopt::socket_error(self.socket(number)?)??)
    }

    fn receive(&mut self, number: u32, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>)> {
        if let Descriptor::Closed = **self.descriptors.get(number)? {
            return Ok((Vec::new(), None));
        }
        let mut data = read_buffer(limit);
        let flags = if peek { RecvFlags::PEEK } else { RecvFlags::empty() };
        let (_, _, from) = net::recvfrom(self.socket(number)?, rustix::buffer::spare_capacity(&mut data), flags)?;
        let from = from.map(Address::from);
        // Anyone can send to a datagram socket that is not connected.
        if let Some(sender @ Address::Internet(_)) = &from
            && self.permitted(sender.clone()).is_err()
        {
            if peek {
                net::recv(self.socket(number)?, &mut [0], RecvFlags::empty())?;
            }
            return Err(Error::Again);
        }
        self.count_traffic("received", if peek { 0 } else { data.len() });
        Ok((data, from))
    }

    fn send_to(&mut self, number: u32, data: Vec<u8>, to: Address) -> Result<u32> {
        let sent = net::sendto(self.socket(number)?, transferable(&data), SendFlags::NOSIGNAL, &self.permitted(to)?)?;
        Ok(self.count_traffic("sent", sent))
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
