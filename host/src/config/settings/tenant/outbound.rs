//! The rules of `allow_outbound`, as written. `network` applies them.

use crate::config::parse::Scalar;
use crate::config::settings::host_pattern::HostPattern;
use anyhow::{Context, Error, Result, bail, ensure};
use ipnet::IpNet;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, PartialEq)]
pub enum Outbound {
    Open,
    Only(Vec<OutboundRule>),
}

impl Outbound {
    /// The Unix socket that MySQL's `localhost` stands for: an allowed one with `mysql` or `mariadb` in its path, or
    /// else the only allowed one.
    pub fn mysql_socket(&self) -> Option<&str> {
        let Self::Only(rules) = self else { return None };
        let paths =
            rules.iter().filter_map(|rule| if let OutboundRule::Unix(path) = rule { path.to_str() } else { None });
        let named = paths.clone().find(|path| path.contains("mysql") || path.contains("mariadb"));
        named.or(paths.clone().next().filter(|_| paths.count() == 1))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum OutboundRule {
    Internet(Destination, RangeInclusive<u16>),
    Unix(PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Names(HostPattern),
    Address(IpAddr),
    Network(IpNet),
    Public,
}

impl Scalar for OutboundRule {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        text.parse()
    }
}

impl FromStr for OutboundRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if let Some((_, path)) = text.split_once(':').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("unix")) {
            ensure!(path.starts_with('/'), "a socket's path is absolute, like `unix:/run/mysqld/mysqld.sock`");
            return Ok(Self::Unix(path.into()));
        }
        let (host, ports) =
            text.rsplit_once(':').context("write `HOST:PORT`, like `db.example:3306` or `public:443`")?;
        ensure!(
            !host.contains(':') || host.starts_with('['),
            "write `HOST:PORT`, with no scheme, and IPv6 in brackets"
        );
        Ok(Self::Internet(host.parse()?, port_range(ports)?))
    }
}

impl FromStr for Destination {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.replace(['[', ']'], "");
        Ok(if text.eq_ignore_ascii_case("public") {
            Self::Public
        } else if let Ok(address) = bare.parse::<IpAddr>() {
            Self::Address(address.to_canonical())
        } else if text.contains('/') {
            Self::Network(bare.parse().ok().context("write a network like `10.0.0.0/8`")?)
        } else {
            match HostPattern::parse(text)? {
                HostPattern::Any => bail!("for any address on the internet, write `public`"),
                names => Self::Names(names),
            }
        })
    }
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>> {
    if text == "*" {
        return Ok(1..=u16::MAX);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).context("a port is a number, a range like `8000-8100`, or `*`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn an_address_and_a_range_are_read_back() {
        property::check(any::<(IpAddr, u16, u16)>(), |(ip, first, last)| {
            let host = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
            let rule = OutboundRule::Internet(Destination::Address(ip.to_canonical()), first..=last);
            prop_assert_eq!(format!("{host}:{first}-{last}").parse().ok(), (first <= last).then_some(rule));
            Ok(())
        });
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["example.com", "*:443", "https://example.com:443", "::1:80", "10.0.0.0/33:80", "unix:db.sock"] {
            assert!(text.parse::<OutboundRule>().is_err(), "{text}");
        }
    }
}
