//! Which names a tenant may look up, and which addresses it may reach.

use crate::config::{Destination, HostPattern, Outbound, OutboundRule};
use ipnet::{Ipv4Net, Ipv6Net};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::path::Path;

impl Outbound {
    fn any_rule(&self, allows: impl Fn(&Destination, &RangeInclusive<u16>) -> bool) -> bool {
        let Self::Only(rules) = self else { return true };
        rules
            .iter()
            .any(|rule| matches!(rule, OutboundRule::Internet(destination, ports) if allows(destination, ports)))
    }

    /// Whether the tenant may look up `name`. A DNS query can carry data out of the machine, so a rule for a single
    /// address allows no lookup, except of `localhost` for a loopback address.
    pub fn allows_lookup(&self, name: &str) -> bool {
        self.any_rule(|destination, _| match destination {
            Destination::Names(pattern) => HostPattern::matching(name).any(|found| found == *pattern),
            Destination::Address(address) => address.is_loopback() && name.eq_ignore_ascii_case("localhost"),
            Destination::Network(_) | Destination::Public => true,
        })
    }

    /// Whether the tenant may connect to `ip`. `names` are those that the host has resolved to `ip` for this instance.
    /// With no `port`, a rule for any port is enough.
    pub fn allows_address(&self, ip: IpAddr, port: Option<u16>, names: &[&str]) -> bool {
        self.any_rule(|destination, ports| {
            let is_named = |pattern: &HostPattern| {
                names.iter().any(|name| HostPattern::matching(name).any(|found| found == *pattern))
            };
            port.is_none_or(|port| ports.contains(&port))
                && match destination {
                    Destination::Names(pattern @ HostPattern::Exact(_)) => is_named(pattern),
                    Destination::Names(pattern) => is_named(pattern) && is_public(ip),
                    Destination::Address(address) => *address == ip,
                    Destination::Network(network) => network.contains(&ip),
                    Destination::Public => is_public(ip),
                }
        })
    }

    pub fn allows_path(&self, path: &Path) -> bool {
        let Self::Only(rules) = self else { return true };
        rules.iter().any(|rule| matches!(rule, OutboundRule::Unix(allowed) if allowed == path))
    }
}

/// Returns the address that a connection to `ip` really reaches: IPv4-mapped addresses are unwrapped, and the
/// unspecified address is loopback.
pub fn effective(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}

const fn v4(first: u8, second: u8, third: u8, length: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(first, second, third, 0), length)
}

const fn v6(first: u16, second: u16, length: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0), length)
}

/// "This network", private, shared, loopback, link-local, protocol assignments, documentation, benchmarking, multicast
/// and reserved.
const NOT_PUBLIC_V4: [Ipv4Net; 13] = [
    v4(0, 0, 0, 8),
    v4(10, 0, 0, 8),
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(169, 254, 0, 16),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    v4(224, 0, 0, 3),
];

const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// Protocol assignments with Teredo, documentation, and 6to4. The tunnels can lead to any IPv4 address.
const NOT_PUBLIC_V6: [Ipv6Net; 3] = [v6(0x2001, 0, 23), v6(0x2001, 0xdb8, 32), v6(0x2002, 0, 16)];

fn is_public(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => !NOT_PUBLIC_V4.iter().any(|network| network.contains(&ip)),
        IpAddr::V6(ip) if NAT64.contains(&ip) => {
            let [.., a, b, c, d] = ip.octets();
            is_public([a, b, c, d].into())
        }
        IpAddr::V6(ip) => GLOBAL_UNICAST.contains(&ip) && !NOT_PUBLIC_V6.iter().any(|network| network.contains(&ip)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use anyhow::Result;
    use proptest::prelude::*;

    fn rules(rules: &[&str]) -> Result<Outbound> {
        Ok(Outbound::Only(rules.iter().map(|rule| rule.parse()).collect::<Result<_>>()?))
    }

    #[test]
    fn public_and_wildcards_reach_nothing_inward_in_any_spelling() -> Result<()> {
        let outbound = rules(&["public:*", "*.shop.example:*"])?;
        let inward = prop_oneof![
            any::<[u8; 3]>().prop_map(|[b, c, d]| [10, b, c, d]),
            any::<[u8; 3]>().prop_map(|[b, c, d]| [127, b, c, d]),
            (16..32u8, any::<[u8; 2]>()).prop_map(|(b, [c, d])| [172, b, c, d]),
            any::<[u8; 2]>().prop_map(|[c, d]| [192, 168, c, d]),
            any::<[u8; 2]>().prop_map(|[c, d]| [169, 254, c, d]),
            Just([0, 0, 0, 0]),
        ];
        property::check((inward, any::<u16>()), |(octets, port)| {
            let ip = Ipv4Addr::from(octets);
            let embedded = |prefix: u128, shift: u32| IpAddr::V6((prefix | u128::from(ip.to_bits()) << shift).into());
            let spellings = [
                ip.into(),
                ip.to_ipv6_mapped().into(),
                embedded(0, 0),
                embedded(0x64_ff9b << 96, 0),
                embedded(0x2002 << 112, 80),
            ];
            for spelling in spellings {
                prop_assert!(
                    !outbound.allows_address(effective(spelling), Some(port), &["api.shop.example"]),
                    "{spelling}"
                );
            }
            Ok(())
        });
        for (ip, allowed) in
            [("::1", false), ("fe80::1", false), ("fd00::1", false), ("2606::1", true), ("93.184.1.1", true)]
        {
            assert_eq!(outbound.allows_address(ip.parse()?, Some(443), &[]), allowed, "{ip}");
        }
        Ok(())
    }

    #[test]
    fn a_name_allows_its_own_addresses_on_its_own_ports() -> Result<()> {
        let outbound = rules(&["DB.internal:3306", "*.pay.example:443", "10.1.0.0/16:8000-8100"])?;
        let private = "10.0.0.5".parse()?;
        let public = "93.184.1.1".parse()?;
        assert!(outbound.allows_address(private, Some(3306), &["db.internal"]));
        assert!(!outbound.allows_address(private, Some(3307), &["db.internal"]));
        assert!(!outbound.allows_address(private, Some(3306), &[]));
        assert!(outbound.allows_address(public, Some(443), &["api.pay.example"]));
        assert!(!outbound.allows_address(public, Some(443), &["pay.example", "evilpay.example"]));
        assert!(outbound.allows_address("10.1.2.3".parse()?, Some(8100), &[]));
        assert!(!outbound.allows_address("10.2.0.0".parse()?, Some(8100), &[]));
        Ok(())
    }

    #[test]
    fn names_that_no_rule_could_allow_are_not_looked_up() -> Result<()> {
        let outbound = rules(&["127.0.0.1:3306", "*.pay.example:443"])?;
        assert!(outbound.allows_lookup("api.pay.example.") && outbound.allows_lookup("localhost"));
        assert!(!outbound.allows_lookup("stolen-data.evil.example"));
        Ok(())
    }
}
