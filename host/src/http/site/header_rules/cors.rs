//! Cross-origin resource sharing, as the Fetch standard defines it.

use super::Path;
use crate::config::{self, CorsRule};
use crate::http::request::context::RequestContext;
use crate::http::{Response, status_response};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};

const GRANTS: [HeaderName; 6] = [
    header::ACCESS_CONTROL_ALLOW_ORIGIN,
    header::ACCESS_CONTROL_ALLOW_CREDENTIALS,
    header::ACCESS_CONTROL_ALLOW_METHODS,
    header::ACCESS_CONTROL_ALLOW_HEADERS,
    header::ACCESS_CONTROL_EXPOSE_HEADERS,
    header::ACCESS_CONTROL_MAX_AGE,
];

fn is_preflight(head: &Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(header::ORIGIN)
        && head.headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD)
}

/// The value of `Access-Control-Allow-Origin`, if the request is allowed.
fn allowed_origin(rule: &CorsRule, head: &Parts) -> Option<HeaderValue> {
    if rule.is_for_anyone() {
        return Some(HeaderValue::from_static("*"));
    }
    head.headers.get(header::ORIGIN).filter(|origin| origin.to_str().is_ok_and(|origin| rule.allows(origin))).cloned()
}

/// Answers a preflight request on a path that has a rule. [`apply`] adds the headers later.
///
/// A browser sends no password with it and follows no redirect, so this comes before both.
pub fn preflight(config: &config::Tenant, request: &RequestContext) -> Option<Response> {
    if config.site.cors.is_empty() || !is_preflight(&request.head) {
        return None;
    }
    let path = Path::of(request);
    let rule = config.site.cors.iter().find(|rule| path.is_among(&rule.paths))?;
    if allowed_origin(rule, &request.head).is_none() {
        return Some(status_response(StatusCode::FORBIDDEN));
    }
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    Some(response)
}

/// Replaces whatever the site itself has granted with what the rule grants.
pub(super) fn apply(rule: &CorsRule, head: &Parts, headers: &mut HeaderMap) {
    for name in GRANTS {
        headers.remove(name);
    }
    // A response that grants nothing varies too, or else a cache would give it to an origin that is allowed.
    if !rule.is_for_anyone() {
        vary(headers, "Origin");
    }
    let Some(origin) = allowed_origin(rule, head) else { return };
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    if rule.credentials {
        headers.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    if !is_preflight(head) {
        headers.extend(list(&rule.expose_headers).map(|names| (header::ACCESS_CONTROL_EXPOSE_HEADERS, names)));
        return;
    }
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, rule.max_age.as_secs().into());
    // A `*` would not hold with credentials, or for `Authorization`. So to allow anything, the question is repeated.
    for (grant, listed, question) in [
        (header::ACCESS_CONTROL_ALLOW_METHODS, list(&rule.methods), "Access-Control-Request-Method"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, list(&rule.request_headers), "Access-Control-Request-Headers"),
    ] {
        let listed = listed.filter(|listed| listed != "*");
        if listed.is_none() {
            vary(headers, question);
        }
        headers.extend(listed.or_else(|| head.headers.get(question).cloned()).map(|value| (grant, value)));
    }
}

/// None if there are no items.
fn list(items: &[impl AsRef<str>]) -> Option<HeaderValue> {
    let items: Vec<_> = items.iter().map(AsRef::as_ref).collect();
    items.join(", ").try_into().ok().filter(|_| !items.is_empty())
}

fn vary(headers: &mut HeaderMap, name: &'static str) {
    let mut listed = headers.get_all(header::VARY).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    if !listed.any(|other| other.trim_ascii().eq_ignore_ascii_case(name.as_bytes())) {
        headers.append(header::VARY, HeaderValue::from_static(name));
    }
}
