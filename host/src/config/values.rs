//! The forms of small values. Space around them and letter case never matter.

use super::form::Scalar;
use anyhow::{Context, Result, bail, ensure};
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

pub const NUMBER: &[&str] = &["integer", "string"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Classic,
    Worker,
    Snapshot,
}

impl Scalar for Mode {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "classic" => Ok(Self::Classic),
            "worker" => Ok(Self::Worker),
            "snapshot" => Ok(Self::Snapshot),
            _ => bail!("write `classic`, `worker` or `snapshot`"),
        }
    }
}

/// A page to request.
pub struct PageUrl;

impl Scalar for PageUrl {
    type Value = hyper::Uri;

    fn parse(text: &str) -> Result<hyper::Uri> {
        let is_page = |url: &hyper::Uri| match url.scheme_str() {
            Some(scheme) => ["http", "https"].contains(&scheme),
            None => url.path().starts_with('/'),
        };
        let url = text.trim().parse().ok().filter(is_page);
        url.ok_or_else(|| anyhow::anyhow!("write a path such as `/`, or a URL such as `https://shop.example/`"))
    }
}

/// The least and the most instances of a tenant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workers {
    pub min: usize,
    pub max: usize,
}

impl fmt::Display for Workers {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { min, max } = self;
        if min == max { write!(formatter, "{min}") } else { write!(formatter, "{min}:{max}") }
    }
}

/// More would not fit the pool of instances that the kernel's default limits allow.
const MAX_WORKERS: usize = 1024;

/// Counted once, before the server shuts itself out of the files that tell.
pub fn cpus() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(4, usize::from));
    *COUNT
}

impl Scalar for Workers {
    type Value = Self;
    const TYPES: &[&str] = NUMBER;

    /// `N` or `MIN:MAX`. An `N` or `MAX` of 0 is derived from the number of CPUs.
    fn parse(text: &str) -> Result<Self> {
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

impl Scalar for Hooks {
    type Value = Self;
    const TYPES: &[&str] = &["array", "string", "boolean"];

    fn parse(text: &str) -> Result<Self> {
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

pub struct Switch;

impl Scalar for Switch {
    type Value = bool;
    const TYPES: &[&str] = &["boolean", "string"];

    fn parse(text: &str) -> Result<bool> {
        switch(text).context("write `true` or `false`")
    }
}

/// A whole number from `MIN` to `MAX`.
pub struct Count<const MIN: u32 = 1, const MAX: u32 = { u32::MAX }>;

impl<const MIN: u32, const MAX: u32> Scalar for Count<MIN, MAX> {
    type Value = u32;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<u32> {
        let count = text.trim().parse().ok().filter(|count| (MIN..=MAX).contains(count));
        count.with_context(|| match MAX {
            u32::MAX => format!("write a whole number, {MIN} or more"),
            _ => format!("write a whole number from {MIN} to {MAX}"),
        })
    }
}

/// A whole number of seconds from `MIN` to `MAX`.
pub struct Seconds<const MIN: u32 = 1, const MAX: u32 = { u32::MAX }>;

impl<const MIN: u32, const MAX: u32> Scalar for Seconds<MIN, MAX> {
    type Value = Duration;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<Duration> {
        Count::<MIN, MAX>::parse(text).map(|seconds| Duration::from_secs(seconds.into()))
    }
}

pub struct Cores;

impl Scalar for Cores {
    type Value = f64;
    const TYPES: &[&str] = &["number", "string"];

    fn parse(text: &str) -> Result<f64> {
        let cores = text.trim().parse().ok().filter(|cores| (0.01..=4096.0).contains(cores));
        cores.context("write a number of cores, 0.01 or more, like `0.5`")
    }
}

/// A number of bytes, at least `MIN`.
pub struct Size<const MIN: u64 = 1>;

impl<const MIN: u64> Scalar for Size<MIN> {
    type Value = u64;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<u64> {
        // In php.ini `128M` is 128 MiB, and people copy it from there.
        let text = text.trim();
        let as_in_php = if text.ends_with(['K', 'M', 'G', 'k', 'm', 'g']) { "iB" } else { "" };
        let size = format!("{text}{as_in_php}").parse::<bytesize::ByteSize>().ok().filter(|size| size.0 >= MIN);
        size.map(|size| size.0).with_context(|| match MIN {
            0 | 1 => "write a size like `512MiB`".to_owned(),
            _ => format!("write a size with its unit, `{}MiB` or more", MIN >> 20),
        })
    }
}

pub struct Time;

/// Keeps every deadline within what a clock can hold.
const MAX_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);

impl Scalar for Time {
    type Value = Duration;

    fn parse(text: &str) -> Result<Duration> {
        let time = humantime::parse_duration(&text.trim().to_ascii_lowercase()).ok();
        let time = time.filter(|time| !time.is_zero() && *time <= MAX_TIME);
        time.context("write a time with its unit, above zero and at most a year, like `30s`")
    }
}

/// `HOST:PORT`, or a port on 127.0.0.1.
pub struct ListenAddress;

impl Scalar for ListenAddress {
    type Value = SocketAddr;
    const TYPES: &[&str] = NUMBER;

    fn parse(text: &str) -> Result<SocketAddr> {
        let text = text.trim();
        let address = match text.trim_start_matches(':').parse::<u16>() {
            Ok(port) => Some((Ipv4Addr::LOCALHOST, port).into()),
            Err(_) => text.to_socket_addrs().ok().and_then(|mut found| found.next()),
        };
        address.context("write an address and a port, like `127.0.0.1:8080`")
    }
}

/// `IP` or `IP:PORT`.
pub struct NameServer;

impl Scalar for NameServer {
    type Value = SocketAddr;

    fn parse(text: &str) -> Result<SocketAddr> {
        let address = text.trim().parse().or_else(|_| text.trim().parse().map(|ip| SocketAddr::new(ip, 53)));
        address.ok().context("write an address like `192.0.2.53` or `127.0.0.1:5353`")
    }
}

impl Scalar for String {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        Ok(text.trim().to_owned())
    }
}

impl Scalar for PathBuf {
    type Value = Self;

    fn parse(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "write a path");
        Ok(text.into())
    }
}

/// A path relative to a tenant's `dir`. It comes out with no `.` in it.
pub struct InsideDir;

impl Scalar for InsideDir {
    type Value = PathBuf;

    fn parse(text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty(), "for all of `dir`, write `.`");
        let parts = Path::new(text).components().filter(|part| *part != Component::CurDir);
        let is_inside = parts.clone().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "write a path that is relative to `dir` and inside it, like `public`");
        Ok(parts.collect())
    }
}

/// A place in the tree that PHP sees.
pub struct GuestPath;

impl Scalar for GuestPath {
    type Value = PathBuf;

    fn parse(text: &str) -> Result<PathBuf> {
        ensure!(
            super::Mount::is_valid_place(text.as_ref()),
            "write an absolute path with no `..`, like `/usr/share/php`"
        );
        Ok(text.into())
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
            assert_eq!(<Size>::parse(text)?, 512 << 20, "{text}");
        }
        assert_eq!(<Size>::parse("512MB")?, 512_000_000);
        Ok(())
    }

    #[test]
    fn a_range_of_workers_is_kept_or_refused_when_reversed() {
        property::check((0..2000usize, 1..2000usize), |(min, max)| {
            let expected = (min <= max && max <= MAX_WORKERS).then_some(Workers { min, max });
            prop_assert_eq!(Workers::parse(&format!(" {min} : {max} ")).ok(), expected);
            Ok(())
        });
    }

    #[test]
    fn whatever_is_accepted_is_in_range() {
        property::check("[0-9]{0,22}[.:, ]?[0-9]{0,3}(|s|ms|h|y|M|GiB|EB|é|nan|inf)", |text| {
            prop_assert!(Time::parse(&text).ok().is_none_or(|time| !time.is_zero() && time <= MAX_TIME));
            prop_assert!(<Size>::parse(&text).ok().is_none_or(|size| size > 0));
            prop_assert!(Cores::parse(&text).ok().is_none_or(f64::is_normal));
            prop_assert!(Workers::parse(&text).ok().is_none_or(|count| count.min <= count.max && count.max > 0));
            Ok(())
        });
    }
}
