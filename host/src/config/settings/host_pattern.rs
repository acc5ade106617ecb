//! The names that a tenant answers to.

use crate::config::parse::Scalar;
use anyhow::{Result, ensure};
use std::fmt;
use std::net::Ipv6Addr;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HostPattern {
    /// A name or an address, in lower case and with no final dot.
    Exact(String),
    /// All names below this one, at any depth, and not itself.
    Below(String),
    /// Every host that no other pattern matches.
    Any,
}

impl HostPattern {
    /// The patterns that match `host`, the most specific first.
    pub fn matching(host: &str) -> impl Iterator<Item = Self> {
        let host = normalize(host);
        let parents: Vec<_> = host.match_indices('.').map(|(dot, _)| Self::Below(host[dot + 1..].to_owned())).collect();
        [Self::Exact(host)].into_iter().chain(parents).chain([Self::Any])
    }
}

fn normalize(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

impl fmt::Display for HostPattern {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exact(name) => write!(formatter, "{name}"),
            Self::Below(name) => write!(formatter, "*.{name}"),
            Self::Any => write!(formatter, "*"),
        }
    }
}

impl Scalar for HostPattern {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        let text = normalize(text.trim());
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            return Ok(Self::Exact(format!("[{address}]")));
        }
        let name = text.strip_prefix("*.").unwrap_or(&text);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        ensure!(
            name.split('.').all(is_label),
            "write a name like `shop.example`, `*.shop.example` or `*`: in ASCII, and with no scheme, port or path"
        );
        Ok(if name.len() < text.len() { Self::Below(name.to_owned()) } else { Self::Exact(text) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_wildcard_takes_exactly_the_names_below_it() {
        property::check(("[ab]{1,2}(\\.[ab]{1,2})?", "[abAB]{1,2}(\\.[abAB]{1,2}){0,3}\\.?"), |(parent, host)| {
            let pattern = HostPattern::parse(&format!("*.{parent}")).ok();
            let is_below = host.to_lowercase().trim_end_matches('.').ends_with(&format!(".{parent}"));
            prop_assert_eq!(HostPattern::matching(&host).any(|found| Some(found) == pattern), is_below);
            Ok(())
        });
    }
}
