//! The addresses that a tenant may not bind, because it would hide a service that its `allow_outbound` names.
//!
//! On a real loopback that service would have taken the address. A rule for a network or a range of ports names no
//! service, and so reserves nothing.

use super::firewall::endpoint;
use super::loopback::serves;
use crate::config::{self, Destination, HostPattern, Outbound, OutboundRule, Upstream};
use crate::wit::sockets::Address;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::ffi::OsStrExt;

pub fn is_reserved(config: &config::Tenant, wanted: &Address) -> bool {
    let Outbound::Only(rules) = &config.outbound else { return false };
    // A route to a daemon says that the port is the tenant's own.
    let is_daemons = |port| config.site.proxy.iter().any(|route| route.upstream == Upstream::Daemon(port));
    rules.iter().any(|rule| match rule {
        OutboundRule::Unix(path) => serves(wanted, &Address::Unix(path.as_os_str().as_bytes().to_vec())),
        OutboundRule::Internet(_, ports) if ports.start() != ports.end() || is_daemons(*ports.start()) => false,
        OutboundRule::Internet(destination, ports) => {
            let hides = |ip: IpAddr| serves(wanted, &endpoint((ip, *ports.start()).into()));
            match destination {
                Destination::Address(ip) => hides(*ip),
                Destination::Names(HostPattern::Exact(name)) if name == "localhost" => {
                    hides(Ipv4Addr::LOCALHOST.into()) || hides(Ipv6Addr::LOCALHOST.into())
                }
                _ => false,
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use anyhow::Result;

    #[test]
    fn only_a_rule_for_one_service_on_loopback_reserves_its_address() -> Result<()> {
        let rules = ["127.0.0.1:3306", "localhost:6379", "10.0.0.5:80", "127.0.0.1:8000-8100", "unix:/tmp/db.sock"];
        let outbound = Outbound::Only(rules.iter().map(|rule| rule.parse()).collect::<Result<_>>()?);
        let config = config::Tenant { outbound, ..config::Tenant::bare("shop") };
        for address in ["127.0.0.1:3306", "0.0.0.0:3306", "[::]:3306", "[::1]:6379", "127.0.0.1:6379"] {
            assert!(is_reserved(&config, &endpoint(address.parse()?)), "{address}");
        }
        for address in ["127.0.0.2:3306", "[::1]:3306", "0.0.0.0:80", "127.0.0.1:8000", "127.0.0.1:0"] {
            assert!(!is_reserved(&config, &endpoint(address.parse()?)), "{address}");
        }
        assert!(is_reserved(&config, &Address::Unix(b"/tmp/db.sock".into())));
        assert!(!is_reserved(&config, &Address::Unix(b"/tmp/own.sock".into())));
        Ok(())
    }
}
