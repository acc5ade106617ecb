//! A tenant's private loopback: the addresses that its sockets have bound.
//!
//! They exist only in this table. No port or path of the machine is taken, so only the tenant itself can reach them.

use super::firewall::{endpoint, socket_address};
use crate::descriptor::{Descriptor, Socket};
use crate::wit::Error;
use crate::wit::sockets::{Address, Family, Kind, Setting};
use parking_lot::Mutex;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Arc, Weak};

/// The ports that are chosen for a socket that asks for none. They lie above those that Linux chooses, so that none
/// hides a real server's.
const EPHEMERAL_PORTS: Range<u16> = 61000..u16::MAX;

/// The most sockets that a tenant may have bound. Each connection is compared with them all.
const MAX_BOUND: usize = 1024;

#[derive(Default)]
pub struct Loopback(Mutex<Vec<Binding>>);

struct Binding {
    kind: Kind,
    address: Address,
    shares_port: bool,
    socket: Weak<Descriptor>,
}

/// Whether what is sent to `target` arrives at a socket that is bound to `bound`.
pub fn serves(bound: &Address, target: &Address) -> bool {
    match (bound, target) {
        (Address::Unix(bound), Address::Unix(target)) => bound == target && !bound.is_empty(),
        (Address::Internet(bound), Address::Internet(target)) => {
            let (Ok(bound), Ok(target)) = (socket_address(bound), socket_address(target)) else { return false };
            let ip = concrete(target.ip());
            let takes_any = bound.ip().is_unspecified() && (bound.is_ipv6() || ip.is_ipv4());
            bound.port() == target.port() && ip.is_loopback() && (takes_any || bound.ip() == ip)
        }
        _ => false,
    }
}

/// The address that is meant when `ip` is a destination.
fn concrete(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

/// A socket's own address, as its peer sees it.
pub fn as_seen(address: Address) -> Address {
    let Address::Internet(given) = &address else { return address };
    socket_address(given).map_or(address, |given| endpoint((concrete(given.ip()), given.port()).into()))
}

/// The address that a socket gets if it is used without being bound. For the Internet, its port is 0.
pub fn default_address(family: Family) -> Address {
    match family {
        Family::Ipv4 => endpoint((Ipv4Addr::UNSPECIFIED, 0).into()),
        Family::Ipv6 => endpoint((Ipv6Addr::UNSPECIFIED, 0).into()),
        Family::Unix => Address::Unix(Vec::new()),
    }
}

/// An address for the client's end of a connection. Nothing is ever sent to it, so it need not be in the table.
pub fn client_address(family: Family) -> Address {
    match as_seen(default_address(family)) {
        Address::Internet(mut client) => {
            client.port = rand::random_range(EPHEMERAL_PORTS);
            Address::Internet(client)
        }
        unnamed => unnamed,
    }
}

impl Loopback {
    /// Gives `socket`, which is what `descriptor` holds, an address. Port 0 stands for any that is free.
    pub fn bind(&self, descriptor: &Arc<Descriptor>, socket: &Socket, wanted: Address) -> Result<(), Error> {
        let shares_port = socket.settings.lock().contains(&(Setting::ReusePort, 1));
        let mut bindings = self.0.lock();
        bindings.retain(|binding| binding.socket.strong_count() > 0);
        if bindings.len() >= MAX_BOUND {
            return Err(Error::TooManyDescriptors);
        }
        let is_free = |address: &Address| {
            let overlaps = |other: &Binding| serves(&other.address, address) || serves(address, &other.address);
            !bindings
                .iter()
                .any(|other| other.kind == socket.kind && overlaps(other) && !(shares_port && other.shares_port))
        };
        let address = match wanted {
            // A path's file decides whether it is taken, and the guest creates that.
            Address::Unix(ref path) if path.first() != Some(&0) => Some(wanted),
            Address::Unix(_) => Some(wanted).filter(is_free),
            Address::Internet(wanted) => {
                let wanted = socket_address(&wanted)?;
                if !wanted.ip().is_loopback() && !wanted.ip().is_unspecified() {
                    return Err(Error::AddressNotAvailable);
                }
                // With at most a quarter of the ports taken, so many tries all but always find a free one.
                let choose = || if wanted.port() == 0 { rand::random_range(EPHEMERAL_PORTS) } else { wanted.port() };
                (0..16).map(|_| endpoint(SocketAddr::new(wanted.ip(), choose()))).find(is_free)
            }
        };
        let address = address.ok_or(Error::AddressInUse)?;
        socket.names.lock().local = Some(address.clone());
        bindings.push(Binding { kind: socket.kind, address, shares_port, socket: Arc::downgrade(descriptor) });
        Ok(())
    }

    /// The socket that was last bound to `target`, if it is still open.
    pub fn find(&self, kind: Kind, target: &Address) -> Option<Arc<Descriptor>> {
        let bindings = self.0.lock();
        let matching = bindings.iter().filter(|binding| binding.kind == kind && serves(&binding.address, target));
        matching.rev().find_map(|binding| binding.socket.upgrade())
    }

    pub fn release(&self, descriptor: &Arc<Descriptor>) {
        self.0.lock().retain(|binding| binding.socket.as_ptr() != Arc::as_ptr(descriptor));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_socket_bound_to_any_address_gets_only_what_is_sent_to_loopback() {
        property::check((any::<IpAddr>(), any::<bool>()), |(ip, is_v6)| {
            let any: IpAddr = if is_v6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
            let gets = |ip: IpAddr, port| serves(&endpoint((any, 80).into()), &endpoint((ip, port).into()));
            prop_assert!(!gets(ip, 80) || ip.to_canonical().is_loopback() || ip.to_canonical().is_unspecified());
            prop_assert!(gets(Ipv4Addr::LOCALHOST.into(), 80) && !gets(Ipv4Addr::LOCALHOST.into(), 81));
            prop_assert_eq!(gets(Ipv6Addr::LOCALHOST.into(), 80), is_v6);
            Ok(())
        });
    }
}
