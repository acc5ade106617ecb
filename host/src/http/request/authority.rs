//! The host and port that a request is addressed to.

use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{StatusCode, Version};

/// The longest name that DNS can carry, and a port.
const MAX_BYTES: usize = 260;

/// Requires exactly one valid authority, so that the server and the application cannot disagree about it. Only
/// HTTP/1.0 may name none.
///
/// In HTTP/1, a target in absolute form replaces `Host`, and is then reduced to its path and query. A proxy in front may
/// have routed by `Host`, so the two hosts must satisfy `is_same_site`.
pub fn parse(head: &mut Parts, is_same_site: impl Fn(&str, &str) -> bool) -> Result<Option<Authority>, StatusCode> {
    let mut values = head.headers.get_all(header::HOST).iter();
    let host = values.next().map(|value| Authority::try_from(value.as_bytes()).ok().filter(is_valid));
    let host = host.map(|host| host.ok_or(StatusCode::BAD_REQUEST)).transpose()?;
    let target = head.uri.authority().cloned();
    let is_accepted = match (&host, &target, head.version) {
        _ if values.next().is_some() || !target.iter().all(is_valid) => false,
        (Some(host), Some(target), Version::HTTP_2) => host == target,
        (Some(host), Some(target), _) => is_same_site(host.host(), target.host()),
        (Some(_), None, _) | (None, _, Version::HTTP_10) | (None, Some(_), Version::HTTP_2) => true,
        (None, ..) => false,
    };
    if !is_accepted {
        return Err(StatusCode::BAD_REQUEST);
    }
    if let Some(target) = target.as_ref().filter(|_| head.version != Version::HTTP_2) {
        to_origin_form(head, target).ok_or(StatusCode::BAD_REQUEST)?;
    }
    Ok(target.or(host))
}

fn is_valid(authority: &Authority) -> bool {
    let text = authority.as_str();
    let has_valid_port = authority.port().is_some() || text.strip_suffix(':').unwrap_or(text) == authority.host();
    has_valid_port && text.len() <= MAX_BYTES && !text.contains('@')
}

fn to_origin_form(head: &mut Parts, target: &Authority) -> Option<()> {
    head.uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))?;
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    head.uri = format!("{}{query}", head.uri.path()).parse().ok()?;
    head.headers.insert(header::HOST, HeaderValue::from_str(target.as_str()).ok()?);
    Some(())
}
