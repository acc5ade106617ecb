//! Finds the route of a path, and the path that its upstream is sent.

use crate::config::{PathPrefix, ProxyRoute};
use crate::http::request::url_path::UrlPath;
use hyper::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use std::os::unix::ffi::OsStrExt;

/// All but what RFC 3986 allows in a path, and also `;`, at which some servers cut a segment short.
const ESCAPED: &AsciiSet = &{
    let (mut set, mut plain) = (NON_ALPHANUMERIC.remove(b'/'), b"-._~!$&'()*+,=:@".as_slice());
    while let [byte, rest @ ..] = plain {
        (set, plain) = (set.remove(*byte), rest);
    }
    set
};

#[derive(Clone, Copy)]
pub struct Matched<'a> {
    pub route: &'a ProxyRoute,
    prefix: &'a PathPrefix,
    path: &'a UrlPath,
}

impl<'a> Matched<'a> {
    /// The longest prefix wins.
    pub fn find(routes: &'a [ProxyRoute], path: &'a UrlPath) -> Option<Self> {
        let all = routes.iter().flat_map(|route| route.paths.iter().map(move |prefix| Self { route, prefix, path }));
        all.filter(|one| one.prefix.covers(path.segments.as_os_str().as_bytes()))
            .max_by_key(|one| one.prefix.as_str().len())
    }

    /// The path for the upstream. It is made from the one that the site's rules have seen, never from the client's
    /// spelling, which another server might read differently.
    pub(super) fn upstream_path(&self) -> Result<String, StatusCode> {
        let whole = self.path.absolute();
        // A dot after a script's name, or after a backslash, is harmless to PHP. Elsewhere it may lead upwards.
        if self.path.has_hidden_name() || whole.windows(2).any(|pair| pair == b"\\.") {
            return Err(StatusCode::NOT_FOUND);
        }
        let stripped = if self.is_stripping() { 1 + self.prefix.as_str().len() } else { 0 };
        let rest = whole.get(stripped..).filter(|rest| !rest.is_empty()).unwrap_or(b"/");
        Ok(percent_encode(rest, ESCAPED).to_string())
    }

    /// What [`Self::upstream_path`] has left out.
    pub(super) fn stripped_prefix(&self) -> Option<String> {
        self.is_stripping().then(|| format!("/{}", percent_encode(self.prefix.as_str().as_bytes(), ESCAPED)))
    }

    fn is_stripping(&self) -> bool {
        self.route.strips_prefix && !self.prefix.as_str().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Upstream;
    use crate::property;
    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;

    #[test]
    fn however_an_upstream_reads_its_path_it_finds_the_one_that_was_checked() {
        let raw = "/app(/{1,2}(a|b\\.php|\\.|%2e|%2f|%5c|\\\\|;|%3b|%25|%3f|%23|%0a|%20|%e9|é){0,3}){0,4}";
        property::check((raw, any::<bool>()), |(raw, strips_prefix)| {
            let paths = vec![PathPrefix::of("/app")];
            let routes = [ProxyRoute { paths, upstream: Upstream::Daemon(80), strips_prefix, host: None }];
            let Ok(path) = UrlPath::parse(&raw) else { return Ok(()) };
            let matched = Matched::find(&routes, &path).expect("it is below the prefix");
            let Ok(sent) = matched.upstream_path() else { return Ok(()) };

            let normalized = url::Url::parse("http://upstream.test")?.join(&sent)?;
            prop_assert_eq!(normalized.path(), &sent);
            prop_assert!(!sent.contains("//") && !sent.contains(';'));
            let whole = matched.stripped_prefix().unwrap_or_default() + &sent;
            let decoded: Vec<_> = percent_decode_str(&whole).collect();
            prop_assert!(decoded == path.absolute() || decoded == b"/app/" && path.absolute() == b"/app");
            prop_assert!(!decoded.split(|byte| b"/\\".contains(byte)).any(|segment| segment.starts_with(b".")));
            Ok(())
        });
    }
}
