//! Applies the manifest's `headers` and `cors` to a response. This is the last step, so they win over all other headers.

pub(super) mod cors;

use super::cache_control::{for_browsers, has_directive, is_control, is_private};
use crate::config::{self, PathPattern};
use crate::http::Response;
use crate::http::request::context::RequestContext;
use hyper::header::{self, HeaderName, HeaderValue};
use percent_encoding::percent_decode_str;

/// A request's path in the form that patterns match. Even a path that the site refuses has one, since an error gets
/// the headers too.
struct Path(Vec<u8>);

impl Path {
    fn of(request: &RequestContext) -> Self {
        let decoded: Vec<_> = percent_decode_str(request.head.uri.path()).collect();
        let segments: Vec<_> = decoded.split(|byte| *byte == b'/').filter(|segment| !segment.is_empty()).collect();
        Self(segments.join(&b'/').to_ascii_lowercase())
    }

    fn is_among(&self, patterns: &[PathPattern]) -> bool {
        patterns.iter().any(|pattern| pattern.matches(&self.0))
    }
}

pub fn apply(config: &config::Tenant, request: &RequestContext, response: &mut Response) {
    let site = &config.site;
    if site.headers.is_empty() && site.cors.is_empty() {
        return;
    }
    let path = Path::of(request);
    let is_error = response.status().as_u16() >= 400;
    let fits = |(name, value): &&(HeaderName, HeaderValue)| {
        if name == header::STRICT_TRANSPORT_SECURITY {
            request.client.is_secure
        } else {
            !(is_error && gives_lifetime(name, value))
        }
    };
    let headers = response.headers_mut();
    let mut is_marked_private = is_private(headers);
    for rule in site.headers.iter().filter(|rule| path.is_among(&rule.paths)) {
        for name in &rule.remove {
            headers.remove(name);
        }
        is_marked_private &= !rule.remove.contains(&header::CACHE_CONTROL);
        let is_personal = is_marked_private
            || headers.contains_key(header::SET_COOKIE)
            || request.head.headers.contains_key(header::AUTHORIZATION);
        // A rule for `*.css` also matches `/account/a.css`, which an application may answer with the visitor's own page.
        let adapt = |name: &HeaderName, value: &HeaderValue| {
            if is_personal && is_control(name) { for_browsers(value) } else { value.clone() }
        };
        for (name, value) in rule.set.iter().filter(fits) {
            headers.insert(name, adapt(name, value));
        }
        for (name, value) in rule.add.iter().filter(fits) {
            headers.append(name, adapt(name, value));
        }
    }
    if let Some(rule) = site.cors.iter().find(|rule| path.is_among(&rule.paths)) {
        cors::apply(rule, &request.head, headers);
    }
}

/// Whether the header lets a cache keep the response. A rule that is meant for a site's assets must not make a browser
/// remember an outage for a year.
fn gives_lifetime(name: &HeaderName, value: &HeaderValue) -> bool {
    name == header::EXPIRES || is_control(name) && has_directive(value, &["max-age", "s-maxage"])
}
