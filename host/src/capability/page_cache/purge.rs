//! Which pages a purge is for.

use anyhow::{Context, Result, ensure};
use hyper::http::uri::Authority;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};
use std::fmt;

/// The longest target that a request may have, with each byte percent-encoded.
const MAX_PATTERN_BYTES: usize = 24 << 10;

/// What cannot stand for itself in a pattern of one word.
const ENCODED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'*').add(b'#');

/// A purge ignores the scheme, the port, and how a URL is percent-encoded, so that no spelling of a page outlives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Purge {
    /// In lower case. `None` stands for all of the tenant's hosts.
    pub host: Option<String>,
    /// The path and the query, percent-decoded.
    pub target: Vec<u8>,
    pub is_prefix: bool,
}

impl Purge {
    pub const ALL: Self = Self { host: None, target: Vec::new(), is_prefix: true };

    /// The purge of one URL. `target` is percent-encoded.
    pub fn of_url(host: &str, target: &[u8]) -> Self {
        Self { host: Some(host.to_ascii_lowercase()), target: percent_decode(target).collect(), is_prefix: false }
    }

    /// Parses a path or a URL, either of which may end in `*`, or else `*` alone.
    pub fn parse(pattern: &[u8]) -> Result<Self> {
        const FIX: &str = "write a path such as `/about`, a URL, or either with `*` at its end for all that start so";
        ensure!(pattern.len() <= MAX_PATTERN_BYTES, "a pattern may have {MAX_PATTERN_BYTES} bytes");
        let pattern = pattern.trim_ascii().split(|byte| *byte == b'#').next().unwrap_or_default();
        let (url, is_prefix) = pattern.strip_suffix(b"*").map_or((pattern, false), |url| (url, true));
        if url.starts_with(b"/") || url.is_empty() && is_prefix {
            return Ok(Self { host: None, target: percent_decode(url).collect(), is_prefix });
        }
        let after = |scheme: &[u8]| url.split_at_checked(scheme.len()).filter(|it| it.0.eq_ignore_ascii_case(scheme));
        let (_, rest) = after(b"http://").or(after(b"https://")).context(FIX)?;
        let (authority, target) =
            rest.split_at(rest.iter().position(|byte| b"/?".contains(byte)).unwrap_or(rest.len()));
        let authority = Authority::try_from(authority).ok().filter(|it| !it.host().is_empty()).context(FIX)?;
        let slash: &[u8] = if target.starts_with(b"/") { b"" } else { b"/" };
        Ok(Self { is_prefix, ..Self::of_url(authority.host(), &[slash, target].concat()) })
    }
}

/// Writes the pattern as one word of ASCII.
impl fmt::Display for Purge {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(host) = &self.host {
            write!(formatter, "http://{host}")?;
        }
        write!(formatter, "{}{}", percent_encode(&self.target, ENCODED), if self.is_prefix { "*" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn patterns_name_a_host_and_a_decoded_target() {
        let parse = |text: &str| Purge::parse(text.as_bytes()).ok().map(|purge| purge.to_string());
        for (pattern, expected) in [
            ("*", Some("*")),
            (" /caf%c3%a9?a=b#top\r\n", Some("/caf%C3%A9?a=b")),
            ("/café/*", Some("/caf%C3%A9/*")),
            ("HTTPS://Shop.Example:8443", Some("http://shop.example/")),
            ("http://shop.example?a*", Some("http://shop.example/?a*")),
            ("", None),
            ("about", None),
            ("ftp://shop.example/", None),
            ("http:///about", None),
        ] {
            assert_eq!(parse(pattern).as_deref(), expected, "{pattern}");
        }
    }

    #[test]
    fn a_purge_is_written_as_one_word_that_means_the_same() {
        property::check("(http://[aA:1]{0,3})?(/|a|\\*|%2a|%25|%0a|%23|\\?|#| |\n|é){0,8}", |pattern| {
            let Ok(purge) = Purge::parse(pattern.as_bytes()) else { return Ok(()) };
            let word = purge.to_string();
            prop_assert!(word.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(Purge::parse(word.as_bytes()).ok(), Some(purge));
            Ok(())
        });
    }
}
