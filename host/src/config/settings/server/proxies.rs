//! The reverse proxies whose forwarding headers are trusted.

use crate::config::parse::Scalar;
use anyhow::{Context, Result, bail};
use ipnet::IpNet;
use std::net::IpAddr;

const PRIVATE: &str = "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 127.0.0.0/8 169.254.0.0/16 ::1/128 fc00::/7 fe80::/10";

/// As published at <https://www.cloudflare.com/ips/>.
const CLOUDFLARE: &str = "173.245.48.0/20 103.21.244.0/22 103.22.200.0/22 103.31.4.0/22 141.101.64.0/18 \
    108.162.192.0/18 190.93.240.0/20 188.114.96.0/20 197.234.240.0/22 198.41.128.0/17 162.158.0.0/15 104.16.0.0/13 \
    104.24.0.0/14 172.64.0.0/13 131.0.72.0/22 2400:cb00::/32 2606:4700::/32 2803:f800::/32 2405:b500::/32 \
    2405:8100::/32 2a06:98c0::/29 2c0f:f248::/32";

impl Scalar for IpNet {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let network = text.trim().parse().or_else(|_| text.trim().parse().map(|ip: IpAddr| ip.to_canonical().into()));
        network.ok().context("write an address or a network, like `10.0.0.0/8`")
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Proxies {
    own: Vec<IpNet>,
    cloudflare: Vec<IpNet>,
}

impl Proxies {
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.cloudflare.is_empty()
    }

    /// Whether `ip` is one of the operator's own proxies, as opposed to Cloudflare's.
    pub fn is_own(&self, ip: IpAddr) -> bool {
        self.own.iter().any(|network| network.contains(&ip))
    }

    pub fn is_trusted(&self, ip: IpAddr) -> bool {
        self.is_own(ip) || self.cloudflare.iter().any(|network| network.contains(&ip))
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub fn of(text: &str) -> Self {
        Self::parse(text).expect("the test's list is valid")
    }
}

impl Scalar for Proxies {
    type Value = Self;
    const TYPES: &[&str] = &["array", "string"];

    fn parse(text: &str) -> Result<Self> {
        let networks = |list: &str| list.split_whitespace().map(IpNet::parse).collect::<Result<Vec<_>>>();
        let mut proxies = Self::default();
        for item in text.to_ascii_lowercase().split(',').map(str::trim) {
            match item {
                "private" => proxies.own.extend(networks(PRIVATE)?),
                "cloudflare" => proxies.cloudflare = networks(CLOUDFLARE)?,
                _ => proxies
                    .own
                    .extend(networks(item).with_context(|| format!("`{item}` is neither `private` nor `cloudflare`"))?),
            }
        }
        Ok(proxies)
    }
}

/// The family of headers that the trusted proxies write. They pass the other family on unchanged, so a client could
/// forge it.
#[derive(Clone, Copy, PartialEq)]
pub enum ForwardingHeaders {
    /// `X-Forwarded-For`, `-Proto`, `-Host` and `-Port`.
    XForwarded,
    /// `Forwarded`, of RFC 7239.
    Forwarded,
}

impl Scalar for ForwardingHeaders {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "x-forwarded" | "x-forwarded-for" | "x-forwarded-*" => Ok(Self::XForwarded),
            "forwarded" => Ok(Self::Forwarded),
            _ => bail!("write `x-forwarded` or `forwarded`"),
        }
    }
}
