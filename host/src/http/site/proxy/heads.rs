//! Rewrites a request's head for the upstream, and its response's head for the client. Only the server decides how either
//! is framed, and what the upstream is told about the client.

use super::route::Matched;
use crate::exchange::head::HOP_BY_HOP;
use crate::http::Response;
use crate::http::request::context::RequestContext;
use crate::http::request::id;
use crate::http::site::sendfile;
use hyper::body::Body;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Request, StatusCode};
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// The header of RFC 8586, in which each proxy leaves its mark.
const CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");

/// Applications take these for a proxy's word on who the client is, or on which URL it has asked for.
const CLAIMS: [&str; 17] = [
    "cf-connecting-ip",
    "client-ip",
    "fastly-client-ip",
    "forwarded",
    "front-end-https",
    "true-client-ip",
    "x-client-ip",
    "x-cluster-client-ip",
    "x-host",
    "x-original-forwarded-for",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-real-ip",
    "x-rewrite-url",
    "x-scheme",
    "x-url-scheme",
];

/// The items of a header that is a list.
pub fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii)
}

/// A copy of the headers that are meant for the other end, apart from the body's length.
fn end_to_end(headers: &HeaderMap, is_wanted: impl Fn(&str) -> bool) -> HeaderMap {
    let is_passed_on = |name: &HeaderName| {
        let is_for_this_hop = HOP_BY_HOP.contains(name) || name == header::TE || name.as_str().starts_with("proxy-");
        !is_for_this_hop && name != header::CONTENT_LENGTH && is_wanted(name.as_str())
    };
    let kept = headers.iter().filter(|(name, _)| is_passed_on(name));
    let mut kept: HeaderMap = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    for name in items(headers, header::CONNECTION).filter_map(|name| str::from_utf8(name).ok()) {
        kept.remove(name);
    }
    kept
}

/// Whether the body has a transfer coding that hyper has not undone.
fn has_other_coding(headers: &HeaderMap) -> bool {
    let mut codings = items(headers, header::TRANSFER_ENCODING);
    codings.next().is_some_and(|first| !first.eq_ignore_ascii_case(b"chunked")) || codings.next().is_some()
}

/// As for PHP, `X_Real_Ip` is dropped because it could pose as `X-Real-Ip`, and `Proxy` as `HTTP_PROXY`.
fn may_come_from_client(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_plain && !name.starts_with("x-forwarded") && !CLAIMS.contains(&name) && !matches!(name, "proxy" | "expect")
}

/// It differs between processes, so that one server may pass a request on to the same tenant of another.
fn mark_of(tenant: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("kraal-{:016x}", KEY.hash_one(tenant))
}

/// Whether this tenant has already passed the request on.
pub fn has_looped(headers: &HeaderMap, tenant: &str) -> bool {
    items(headers, CDN_LOOP).any(|mark| mark == mark_of(tenant).as_bytes())
}

pub fn mark_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// `length` is that of the body, if it is known.
pub fn for_upstream(
    request: &RequestContext,
    matched: &Matched,
    tenant: &str,
    length: Option<u64>,
    is_websocket: bool,
) -> Result<Request<()>, StatusCode> {
    let RequestContext { head, authority, client, .. } = request;
    if has_other_coding(&head.headers) {
        return Err(StatusCode::NOT_IMPLEMENTED);
    }
    let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut outgoing = Request::new(());
    *outgoing.method_mut() = head.method.clone();
    *outgoing.uri_mut() = (matched.upstream_path()? + &query).try_into().map_err(|_| StatusCode::URI_TOO_LONG)?;
    let headers = outgoing.headers_mut();
    *headers = end_to_end(&head.headers, may_come_from_client);

    // HTTP/2 sends each cookie by itself, which HTTP/1.1 does not allow.
    let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if let (2.., Ok(joined)) = (cookies.len(), HeaderValue::from_bytes(&cookies.join(&b"; "[..]))) {
        headers.insert(header::COOKIE, joined);
    }
    let asked = client.host.as_ref().or(authority.as_ref());
    let (scheme, usual_port) = if client.is_secure { ("https", 443) } else { ("http", 80) };
    let port = client.port.or(asked.and_then(Authority::port_u16)).unwrap_or(usual_port);
    let host = matched.route.host.as_ref().or(authority.as_ref()).map_or("localhost", Authority::as_str);
    for (name, value) in [
        ("host", Some(host.to_owned())),
        ("x-forwarded-for", Some(client.address.ip().to_string())),
        ("x-forwarded-proto", Some(scheme.to_owned())),
        ("x-forwarded-host", asked.map(Authority::to_string)),
        ("x-forwarded-port", Some(port.to_string())),
        ("x-forwarded-prefix", matched.stripped_prefix()),
        ("x-real-ip", Some(client.address.ip().to_string())),
        ("traceparent", request.trace.as_ref().map(|trace| trace.header(trace.context.span_id()))),
    ] {
        if let Some(Ok(value)) = value.map(HeaderValue::try_from) {
            headers.insert(name, value);
        }
    }
    headers.extend(HeaderValue::try_from(&request.id).map(|value| (id::HEADER, value)));
    if let Ok(mark) = mark_of(tenant).try_into() {
        headers.append(CDN_LOOP, mark);
    }

    match length {
        Some(0) if !head.headers.contains_key(header::CONTENT_LENGTH) && head.method.is_safe() => None,
        Some(length) => headers.insert(header::CONTENT_LENGTH, length.into()),
        None => headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked")),
    };
    if is_websocket {
        mark_upgrade(headers);
    } else {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(outgoing)
}

/// Returns a response that has no body yet. `method` is the request's.
pub fn for_client(answer: &hyper::Response<impl Body>, method: &Method) -> anyhow::Result<Response> {
    anyhow::ensure!(!has_other_coding(answer.headers()), "its Transfer-Encoding is not `chunked`");
    let mut response = Response::default();
    *response.status_mut() = answer.status();
    let headers = response.headers_mut();
    *headers = end_to_end(answer.headers(), |_| true);
    sendfile::remove_headers(headers);
    let length = match answer.status() {
        StatusCode::SWITCHING_PROTOCOLS => None,
        _ if method == Method::HEAD => {
            answer.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok())
        }
        _ => answer.body().size_hint().exact(),
    };
    headers.extend(length.map(|length| (header::CONTENT_LENGTH, HeaderValue::from(length))));
    Ok(response)
}

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    let essence = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    essence.is_some_and(|essence| essence.trim().eq_ignore_ascii_case("text/event-stream"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use http_body_util::Full;
    use proptest::prelude::*;

    #[test]
    fn no_header_of_an_upstream_decides_the_framing_or_names_a_file() {
        let name = "connection|keep-alive|upgrade|te|trailer|content-length|transfer-encoding|x-sendfile|x-a|x-b";
        let lines = prop::collection::vec((name, "chunked|7|close, X-B|content-length"), 0..8);
        property::check(lines, |lines| {
            let mut answer = hyper::Response::new(Full::new(&b"abc"[..]));
            for (name, value) in &lines {
                answer.headers_mut().append(HeaderName::try_from(name)?, value.parse()?);
            }
            let Ok(response) = for_client(&answer, &Method::GET) else { return Ok(()) };
            let is_named = lines.iter().any(|(name, value)| name == "connection" && value.contains("X-B"));
            for (name, value) in response.headers() {
                prop_assert!(name == "x-a" || name == "x-b" && !is_named || name == "content-length" && value == "3");
            }
            prop_assert_eq!(response.headers().contains_key("x-a"), answer.headers().contains_key("x-a"));
            Ok(())
        });
    }
}
