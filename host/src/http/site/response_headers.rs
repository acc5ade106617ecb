//! Finishes every response of a site, whether PHP or the server made it: error pages, security headers and empty
//! bodies.

use crate::config::{ErrorPages, Framing};
use crate::exchange::Body;
use crate::http::Response;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, StatusCode};

pub fn use_error_page(response: &mut Response, pages: &ErrorPages) {
    let Some(page) = pages.get(response.status().as_u16()) else { return };
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/html; charset=utf-8"));
    for name in [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::ETAG, header::LAST_MODIFIED] {
        headers.remove(name);
    }
    *response.body_mut() = Body::Whole(page.clone());
}

/// The application's own headers win. If it has set either `X-Frame-Options` or `frame-ancestors`, neither is added.
pub fn add_security_headers(headers: &mut HeaderMap, framing: Framing) {
    headers.entry(header::X_CONTENT_TYPE_OPTIONS).or_insert(HeaderValue::from_static("nosniff"));
    let (option, policy) = match framing {
        Framing::SameOrigin => ("SAMEORIGIN", "frame-ancestors 'self'"),
        Framing::Deny => ("DENY", "frame-ancestors 'none'"),
        Framing::Off => return,
    };
    let policies = headers.get_all(header::CONTENT_SECURITY_POLICY).iter();
    let mut directives = policies.flat_map(|line| line.as_bytes().split(|byte| b";,".contains(byte)));
    let has_ancestors = directives.any(|directive| {
        directive
            .trim_ascii()
            .split(u8::is_ascii_whitespace)
            .next()
            .is_some_and(|name| name.eq_ignore_ascii_case(b"frame-ancestors"))
    });
    if !has_ancestors && !headers.contains_key(header::X_FRAME_OPTIONS) {
        headers.insert(header::X_FRAME_OPTIONS, HeaderValue::from_static(option));
        headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(HeaderValue::from_static(policy));
    }
}

/// Removes the body from a response that must not have one: a 204, a 304, or the response to a HEAD.
pub fn fit_to_request(response: &mut Response, is_head: bool) {
    if matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED) {
        *response.body_mut() = Body::default();
        response.headers_mut().remove(header::CONTENT_LENGTH);
    } else if is_head
        && let Body::Whole(bytes) = std::mem::take(response.body_mut())
        && !bytes.is_empty()
    {
        response.headers_mut().insert(header::CONTENT_LENGTH, bytes.len().into());
    }
}
