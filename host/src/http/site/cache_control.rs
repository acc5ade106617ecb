//! Rewrites `Cache-Control` so that a shared cache, such as a CDN, does not show one visitor's response to another.

use hyper::HeaderMap;
use hyper::header::{self, HeaderName, HeaderValue};

/// `Cache-Control`, or a form of it for CDNs such as `CDN-Cache-Control`.
pub fn is_control(name: &HeaderName) -> bool {
    name.as_str().ends_with("cache-control")
}

fn directives(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

fn is_one_of(directive: &[u8], names: &[&str]) -> bool {
    let name = directive.split(|byte| *byte == b'=').next().unwrap_or_default();
    names.iter().any(|wanted| name.eq_ignore_ascii_case(wanted.as_bytes()))
}

pub fn has_directive(value: &HeaderValue, names: &[&str]) -> bool {
    directives(value).any(|directive| is_one_of(directive, names))
}

pub fn is_private(headers: &HeaderMap) -> bool {
    headers.get_all(header::CACHE_CONTROL).iter().any(|line| has_directive(line, &["private", "no-store"]))
}

/// The same `Cache-Control` for the visitor's browser alone. `must-revalidate` counts, since it lets a shared cache
/// reuse the answer to a request with credentials (RFC 9111, section 3.5).
pub fn for_browsers(value: &HeaderValue) -> HeaderValue {
    if !has_directive(value, &["public", "max-age", "s-maxage", "must-revalidate"]) {
        return value.clone();
    }
    let others = directives(value).filter(|directive| !is_one_of(directive, &["public", "private", "s-maxage"]));
    let all = Vec::from_iter([&b"private"[..]].into_iter().chain(others));
    HeaderValue::from_bytes(&all.join(&b", "[..])).unwrap_or(HeaderValue::from_static("private"))
}

/// For a response that took a password, which the site's own headers know nothing of.
pub fn keep_private(headers: &mut HeaderMap) {
    for (_, value) in headers.iter_mut().filter(|(name, _)| is_control(name)) {
        *value = for_browsers(value);
    }
    headers.remove("surrogate-control");
    // A CDN may give a response without it a default lifetime.
    if !is_private(headers) {
        headers.append(header::CACHE_CONTROL, HeaderValue::from_static("private"));
    }
}
