//! Parsers for common values: switches, numbers, sizes, times, addresses and URLs.

use super::value_parser::Scalar;
use anyhow::{Context, Result, ensure};
use globset::{Glob, GlobBuilder};
use hyper::Uri;
use percent_encoding::percent_decode_str;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

/// The schema types of a number, which may also be written in quotes.
pub const NUMBER: &[&str] = &["integer", "string"];

/// The path or URL of a page to request.
pub struct PageUrl;

impl Scalar for PageUrl {
    type Value = Uri;

    fn parse(text: &str) -> Result<Uri> {
        let is_page = |url: &Uri| match url.scheme_str() {
            Some(scheme) => ["http", "https"].contains(&scheme),
            None => url.path().starts_with('/'),
        };
        let url = text.trim().parse().ok().filter(is_page);
        url.ok_or_else(|| anyhow::anyhow!("write a path such as `/`, or a URL such as `https://shop.example/`"))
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

/// The longest time that a setting may have, so that adding it to an `Instant` cannot overflow.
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

/// An `http` or `https` URL.
pub struct Endpoint;

impl Scalar for Endpoint {
    type Value = Uri;

    fn parse(text: &str) -> Result<Uri> {
        let url = text.trim().parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        url.context("write a URL like `http://collector:4317`")
    }
}

/// `key=value,…`, with percent-encoded values.
pub struct Pairs;

impl Scalar for Pairs {
    type Value = Vec<(String, String)>;
    const TYPES: &[&str] = &["array", "string"];

    fn parse(text: &str) -> Result<Self::Value> {
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').context("write `key=value`, with commas between")?;
            Ok((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8_lossy().into_owned()))
        };
        text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
    }
}

/// A number, clamped to the range from 0 to 1.
pub struct Ratio;

impl Scalar for Ratio {
    type Value = f64;
    const TYPES: &[&str] = &["number", "string"];

    fn parse(text: &str) -> Result<f64> {
        let ratio = text.trim().parse::<f64>().ok().filter(|ratio| !ratio.is_nan());
        ratio.map(|ratio| ratio.clamp(0.0, 1.0)).context("write a number from 0 to 1")
    }
}
/// A glob for paths below the document root, in which `*` does not match a slash.
pub struct ScriptGlob;

impl Scalar for ScriptGlob {
    type Value = Glob;

    fn parse(text: &str) -> Result<Glob> {
        let glob = GlobBuilder::new(text.trim().trim_start_matches('/')).literal_separator(true).build();
        glob.map_err(|error| anyhow::anyhow!("{}", error.kind()))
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
    fn whatever_is_accepted_is_in_range() {
        property::check("[0-9]{0,22}[.:, ]?[0-9]{0,3}(|s|ms|h|y|M|GiB|EB|é|nan|inf)", |text| {
            prop_assert!(Time::parse(&text).ok().is_none_or(|time| !time.is_zero() && time <= MAX_TIME));
            prop_assert!(<Size>::parse(&text).ok().is_none_or(|size| size > 0));
            prop_assert!(Cores::parse(&text).ok().is_none_or(f64::is_normal));
            Ok(())
        });
    }
}
