//! The small values that the manifest and the variables share. Space around them and letter case never matter.

use anyhow::{Context, Error, Result, bail, ensure};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Classic,
    Worker,
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "classic" => Ok(Self::Classic),
            "worker" => Ok(Self::Worker),
            _ => bail!("write `classic` or `worker`"),
        }
    }
}

/// The least and the most instances of a tenant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workers {
    pub min: usize,
    pub max: usize,
}

/// More would not fit the pool of instances that the kernel's default limits allow.
const MAX_WORKERS: usize = 1024;

pub fn cpus() -> usize {
    std::thread::available_parallelism().map_or(4, usize::from)
}

impl FromStr for Workers {
    type Err = Error;

    /// `N` or `MIN:MAX`. An `N` or `MAX` of 0 is derived from the number of CPUs.
    fn from_str(text: &str) -> Result<Self> {
        let count =
            |text: &str| text.trim().parse::<usize>().ok().context("write a count like `4`, or a range like `0:8`");
        let or_derived = |count: usize, derived: usize| if count == 0 { derived.max(1) } else { count };
        let (min, max) = match text.split_once(':') {
            Some((min, max)) => (count(min)?, or_derived(count(max)?, cpus() * 2)),
            None => count(text).map(|count| or_derived(count, cpus() / 2)).map(|count| (count, count))?,
        };
        ensure!(min <= max, "the minimum, {min}, is above the maximum, {max}");
        ensure!(max <= MAX_WORKERS, "a tenant has at most {MAX_WORKERS} workers");
        Ok(Self { min, max })
    }
}

/// The waits that let another request of the same worker run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hooks {
    pub sleep: bool,
    pub streams: bool,
    pub net: bool,
}

impl FromStr for Hooks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut hooks = Self::default();
        for name in text.to_ascii_lowercase().split(',').map(str::trim) {
            match name {
                "sleep" => hooks.sleep = true,
                "streams" => hooks.streams = true,
                "net" => hooks.net = true,
                "" => {}
                _ if name == "all" || switch(name) == Some(true) => {
                    hooks = Self { sleep: true, streams: true, net: true }
                }
                _ if switch(name) == Some(false) => {}
                _ => bail!("there is no hook `{name}`: choose from `sleep`, `streams` and `net`, or write `all`"),
            }
        }
        ensure!(hooks.streams || !hooks.net, "the hook `net` needs `streams` too");
        Ok(hooks)
    }
}

pub fn switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

pub struct Switch(pub bool);

impl FromStr for Switch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        switch(text).map(Self).context("write `true` or `false`")
    }
}

/// A whole number of at least `MIN`.
pub struct Count<const MIN: u32 = 1>(pub u32);

impl<const MIN: u32> FromStr for Count<MIN> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let count = text.trim().parse().ok().filter(|count| *count >= MIN);
        count.map(Self).with_context(|| format!("write a whole number, {MIN} or more"))
    }
}

/// A number of bytes.
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // In php.ini `128M` is 128 MiB, and people copy it from there.
        let text = text.trim();
        let as_in_php = if text.ends_with(['K', 'M', 'G', 'k', 'm', 'g']) { "iB" } else { "" };
        let size = format!("{text}{as_in_php}").parse::<bytesize::ByteSize>().ok().filter(|size| size.0 > 0);
        size.map(|size| Self(size.0)).context("write a size above zero, like `512MiB`")
    }
}

pub struct Time(pub Duration);

/// Keeps every deadline within what a clock can hold.
const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok();
        let time = time.filter(|time| !time.is_zero() && *time <= MAX_TIME);
        time.map(Self).context("write a time with its unit, above zero and at most a year, like `30s`")
    }
}

/// `HOST:PORT`, or a port on 127.0.0.1.
pub struct ListenAddress(pub SocketAddr);

impl FromStr for ListenAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let address = match text.trim_start_matches(':').parse::<u16>() {
            Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => text.to_socket_addrs().ok().and_then(|mut found| found.next()),
        };
        address.map(Self).context("write an address and a port, like `127.0.0.1:8080`")
    }
}

/// A comma list of name servers, each `IP` or `IP:PORT`.
#[derive(Default)]
pub struct Resolvers(pub Vec<SocketAddr>);

impl FromStr for Resolvers {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let server = |text: &str| text.parse().or_else(|_| text.parse().map(|ip| SocketAddr::new(ip, 53)));
        let servers = text.split(',').map(str::trim).filter(|text| !text.is_empty()).map(server);
        servers
            .collect::<Result<_, _>>()
            .ok()
            .map(Self)
            .context("write addresses like `192.0.2.53` or `127.0.0.1:5353`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn sizes_are_read_as_people_write_them() -> Result<()> {
        for text in ["512MiB", " 512 mib ", "512M", "512m", "536870912", "0.5GiB"] {
            assert_eq!(text.parse::<Size>()?.0, 512 << 20, "{text}");
        }
        assert_eq!("512MB".parse::<Size>()?.0, 512_000_000);
        Ok(())
    }

    #[test]
    fn a_range_of_workers_is_kept_or_refused_when_reversed() {
        property::check((0..2000usize, 1..2000usize), |(min, max)| {
            let expected = (min <= max && max <= MAX_WORKERS).then_some(Workers { min, max });
            prop_assert_eq!(format!(" {min} : {max} ").parse().ok(), expected);
            Ok(())
        });
    }

    #[test]
    fn whatever_is_accepted_is_in_range() {
        property::check("[0-9]{0,22}[.:, ]?[0-9]{0,3}(|s|ms|h|y|M|GiB|EB|é)", |text| {
            prop_assert!(text.parse::<Time>().ok().is_none_or(|time| !time.0.is_zero() && time.0 <= MAX_TIME));
            prop_assert!(text.parse::<Size>().ok().is_none_or(|size| size.0 > 0));
            prop_assert!(text.parse::<Workers>().ok().is_none_or(|count| count.min <= count.max && count.max > 0));
            Ok(())
        });
    }
}
