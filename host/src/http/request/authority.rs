//! The host and port that a request is addressed to.

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{StatusCode, Version, header};

/// The longest name that DNS can carry, and a port.
const MAX_BYTES: usize = 260;

/// Requires exactly one valid authority, so that the server and the application cannot disagree about it. Only
/// HTTP/1.0 may name none.
pub fn parse(head: &Parts) -> Result<Option<Authority>, StatusCode> {
    let mut headers = head.headers.get_all(header::HOST).iter();
    let authority = match (headers.next(), headers.next(), head.version) {
        (None, _, Version::HTTP_10) => return Ok(None),
        (None, _, Version::HTTP_2) => head.uri.authority().cloned(),
        (Some(value), None, _) => Authority::try_from(value.as_bytes()).ok(),
        _ => None,
    };
    let is_valid = |authority: &Authority| {
        let text = authority.as_str();
        let has_valid_port = authority.port().is_some() || text.strip_suffix(':').unwrap_or(text) == authority.host();
        let agrees_with_target = head.uri.authority().is_none_or(|target| target == authority);
        has_valid_port && agrees_with_target && text.len() <= MAX_BYTES && !text.contains('@')
    };
    authority.filter(is_valid).map(Some).ok_or(StatusCode::BAD_REQUEST)
}
