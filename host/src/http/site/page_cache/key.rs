//! What two requests must have in common to get the same page.

use super::wordpress;
use crate::config::PageCacheMode;
use crate::http::request::context::RequestContext;
use crate::http::site::php::Call;
use hyper::HeaderMap;
use hyper::header::{self, HeaderName};
use hyper::http::uri::Authority;
use percent_encoding::percent_decode_str;
use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;

/// The part that the client decides.
#[derive(Hash)]
pub struct Key {
    bytes: Vec<u8>,
    url_bytes: usize,
}

/// Appends a field with its length, so that no two lists of fields give the same bytes.
fn push(bytes: &mut Vec<u8>, field: impl AsRef<[u8]>) {
    bytes.extend(field.as_ref().len().to_ne_bytes());
    bytes.extend_from_slice(field.as_ref());
}

/// The host name that the visitor has asked for.
pub fn host_of(request: &RequestContext) -> &str {
    request.client.host.as_ref().or(request.authority.as_ref()).map_or("", Authority::host)
}

pub fn target_of(request: &RequestContext) -> &str {
    request.head.uri.path_and_query().map_or("/", |target| target.as_str())
}

/// Whether applications take this header for part of the URL, or echo it, without naming it in `Vary`. A client could
/// otherwise plant its own value in everyone's page.
fn is_keyed(name: &str) -> bool {
    match name {
        "x-forwarded-for" => false,
        "origin" | "x-host" | "x-original-url" | "x-original-host" | "x-rewrite-url" | "x-url-scheme" | "x-scheme" => {
            true
        }
        "front-end-https" | "cf-visitor" | "cloudfront-forwarded-proto" => true,
        _ => name.starts_with("x-forwarded-"),
    }
}

impl Key {
    pub fn of(request: &RequestContext, mode: PageCacheMode) -> Self {
        let RequestContext { head, authority, client, .. } = request;
        let target = target_of(request);
        let mut bytes = Vec::with_capacity(2 * target.len() + 192);
        bytes.extend_from_slice(&Cow::from(percent_decode_str(target)));
        bytes.push(0);
        bytes.extend(host_of(request).bytes().map(|byte| byte.to_ascii_lowercase()));
        let url_bytes = bytes.len();

        let kind = if mode == PageCacheMode::WordPress { wordpress::kind_of_client(&head.headers) } else { 0 };
        bytes.extend([client.is_secure.into(), kind, client.port.is_some().into()]);
        bytes.extend(client.port.unwrap_or(0).to_ne_bytes());
        push(&mut bytes, target);
        let hosts = [authority, &client.host].map(|host| host.as_ref().map_or("", Authority::as_str));
        hosts.iter().for_each(|host| push(&mut bytes, host));
        for (name, value) in &head.headers {
            if is_keyed(name.as_str()) || name == header::HOST && value != hosts[0] {
                push(&mut bytes, name);
                push(&mut bytes, value);
            } else if name == header::FORWARDED {
                let is_address = |pair: &[u8]| pair.get(..4).is_some_and(|start| start.eq_ignore_ascii_case(b"for="));
                let pairs = value.as_bytes().split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
                for pair in pairs.filter(|pair| !is_address(pair)) {
                    push(&mut bytes, name);
                    push(&mut bytes, pair);
                }
            }
        }
        Self { bytes, url_bytes }
    }

    /// The decoded target, a zero byte, and the host in lower case. Pages are sorted by it, so a purge finds a range.
    pub fn url(&self) -> &[u8] {
        &self.bytes[..self.url_bytes]
    }

    /// The exact URL, and the headers that are part of every key.
    pub fn details(&self) -> &[u8] {
        &self.bytes[self.url_bytes..]
    }
}

/// The part that the site's rules decide: which script runs, and what they tell it. Those rules can read any header, and
/// the client's address, so this keeps apart the visitors whom they treat differently.
pub fn route(call: &Call, sent: &HeaderMap) -> Vec<u8> {
    let mut bytes = Vec::new();
    let script = call.script;
    for field in [script.file.as_os_str().as_bytes(), &script.name, &script.path_info, call.query] {
        push(&mut bytes, field);
    }
    let Some(effects) = call.effects else { return bytes };
    let mut add = |kind: u8, name: &[u8], value: &[u8]| {
        bytes.push(kind);
        push(&mut bytes, name);
        push(&mut bytes, value);
    };
    effects.variables().for_each(|(name, value)| add(b'v', name, value));
    effects.directives().for_each(|(name, value)| add(b'd', name.as_bytes(), value));
    if let Some(edited) = effects.request_headers() {
        for name in edited.keys().filter(|name| edited.get_all(*name) != sent.get_all(*name)) {
            edited.get_all(name).iter().for_each(|value| add(b'+', name.as_ref(), value.as_bytes()));
        }
        sent.keys().filter(|name| !edited.contains_key(*name)).for_each(|name| add(b'-', name.as_ref(), b""));
    }
    bytes
}

/// A request's value of a header that `Vary` names. An admitted request has no cookie that PHP would get.
pub fn varied_value<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    crate::http::site::htaccess::joined(headers, name).filter(|_| name != header::COOKIE)
}
