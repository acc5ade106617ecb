//! Holds a tenant's connections and datagrams to its `allow_outbound` rules.

use crate::config;
use crate::descriptor::{Socket, count, read_buffer};
use crate::network::{Network, Resolved, policy};
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use crate::wit::Error;
use crate::wit::sockets::{Address, Endpoint};
use rustix::net::{self, RecvFlags, SocketAddrAny, SocketAddrUnix};
use std::ffi::OsStr;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;

pub fn octets(ip: IpAddr) -> Vec<u8> {
    match ip {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}

pub fn endpoint(address: SocketAddr) -> Address {
    Address::Internet(Endpoint { ip: octets(address.ip()), port: address.port() })
}

pub fn socket_address(Endpoint { ip, port }: &Endpoint) -> Result<SocketAddr, Error> {
    let ip =
        <[u8; 4]>::try_from(&ip[..]).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(&ip[..]).map(IpAddr::from));
    Ok(SocketAddr::new(ip.map_err(|_| Error::Invalid)?, *port))
}

impl From<SocketAddrAny> for Address {
    fn from(address: SocketAddrAny) -> Self {
        if let Ok(internet) = SocketAddr::try_from(address.clone()) {
            return endpoint(internet);
        }
        let unix = SocketAddrUnix::try_from(address).ok();
        Self::Unix(unix.and_then(|unix| unix.path_bytes().map(<[u8]>::to_vec)).unwrap_or_default())
    }
}

pub fn refuse(log: &TenantLog, rule: impl Display) -> Error {
    log.account.add(Counter::Refusals, "allow_outbound", 1);
    let rule = text(rule.to_string().as_bytes());
    tenant_log!(log, WARN, event = "outbound_refused", rule, "refused a connection: add `{rule}` to allow_outbound");
    Error::Access
}

pub struct Firewall<'a> {
    pub outbound: &'a config::Outbound,
    pub network: &'a Network,
    /// The names that the instance has looked up, by which a rule for a name allows an address.
    pub resolved: &'a Resolved,
    pub log: &'a TenantLog,
}

impl Firewall<'_> {
    /// Checks an address against the rules. Every address to connect or send to must come from here.
    pub fn permitted(&self, address: Address) -> Result<SocketAddrAny, Error> {
        let outbound = self.outbound;
        match address {
            // No rule can name an abstract socket of the machine's.
            Address::Unix(path) if path.first() == Some(&0) => Err(Error::ConnectionRefused),
            Address::Unix(path) if outbound.allows_path(OsStr::from_bytes(&path).as_ref()) => {
                Ok(SocketAddrUnix::new(path)?.into())
            }
            Address::Unix(path) => Err(refuse(self.log, format_args!("unix:{}", text(&path)))),
            Address::Internet(target) => {
                let (ip, port) = (socket_address(&target)?.ip(), target.port);
                let effective = SocketAddr::new(policy::effective(ip), port);
                let names = self.resolved.names_of(effective.ip());
                if self.network.is_internal_listener(effective) {
                    tenant_log!(
                        self.log,
                        WARN,
                        event = "outbound_refused",
                        "refused a connection to the internal listener"
                    );
                    return Err(Error::Access);
                }
                match names.last() {
                    _ if outbound.allows_address(effective.ip(), Some(port), &names) => {
                        Ok(SocketAddr::new(ip, port).into())
                    }
                    Some(name) => Err(refuse(self.log, format_args!("{name}:{port}"))),
                    None => Err(refuse(self.log, effective)),
                }
            }
        }
    }

    /// Receives from a socket, but drops a datagram from an address that the tenant may not reach.
    pub fn receive(&self, socket: &Socket, limit: u32, peek: bool) -> Result<(Vec<u8>, Option<Address>), Error> {
        let mut data = read_buffer(limit);
        let flags = if peek { RecvFlags::PEEK } else { RecvFlags::empty() };
        let (_, _, from) = net::recvfrom(socket, rustix::buffer::spare_capacity(&mut data), flags)?;
        let from = from.map(Address::from);
        // Anyone can send to a datagram socket that is not connected.
        if let Some(sender @ Address::Internet(_)) = &from
            && self.permitted(sender.clone()).is_err()
        {
            if peek {
                net::recv(socket, &mut [0], RecvFlags::empty())?;
            }
            return Err(Error::Again);
        }
        self.count_traffic("received", if peek { 0 } else { data.len() });
        Ok((data, from))
    }

    /// Adds `bytes` to the tenant's metrics, and returns it in the guest's type.
    pub fn count_traffic(&self, flow: &'static str, bytes: usize) -> u32 {
        self.log.account.add(Counter::Network, flow, bytes as u64);
        count(bytes)
    }
}
