//! Describes a request in CGI's variables, which become `$_SERVER`.

use crate::config;
use crate::http::request::context::RequestContext;
use crate::http::site::htaccess::Effects;
use crate::http::site::routing::Script;
use hyper::header::{self, HeaderName};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Version};
use opentelemetry::trace::SpanId;
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const SOFTWARE: &str = concat!("kraal/", env!("CARGO_PKG_VERSION"));

/// Applications look for this word before they write a `.htaccess` file, or offer the URLs that depend on one.
pub const SOFTWARE_WITH_HTACCESS: &str = concat!("kraal/", env!("CARGO_PKG_VERSION"), " (like Apache/2.4)");

/// What authorization has decided about a request for a script.
pub struct Call<'a> {
    pub script: &'a Script,
    /// The query string after any rewrite.
    pub query: &'a [u8],
    /// The user whom the manifest's `basic_auth` has let in.
    pub user: Option<&'a str>,
    pub effects: Option<&'a Effects>,
    /// The request's headers that the script does not get.
    pub withheld: &'a [HeaderName],
}

/// Names and values, each ended by a zero byte. None can contain one: hyper rejects it in a header, `UrlPath` in a
/// path, and the parsers of `.htaccess` and password files in theirs.
struct Variables(Vec<u8>);

impl Variables {
    fn add(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        for text in [name.as_ref(), value.as_ref()] {
            self.0.extend_from_slice(text);
            self.0.push(0);
        }
    }

    fn add_headers(&mut self, headers: &HeaderMap, withheld: &[HeaderName]) {
        for name in headers.keys().filter(|name| is_passed_on(name) && !withheld.contains(name)) {
            let prefix = if name == header::CONTENT_TYPE { "" } else { "HTTP_" };
            let variable = format!("{prefix}{name}").to_ascii_uppercase().replace('-', "_");
            let values: Vec<_> = headers.get_all(name).iter().map(|value| value.as_bytes()).collect();
            self.add(variable, values.join(if name == header::COOKIE { &b"; "[..] } else { b", " }));
        }
    }

    /// Adds what `.htaccess` has set. As in Apache, CGI's own variables win, and so do those of the operator.
    fn add_environment(&mut self, effects: &Effects, tenant: &config::Tenant) {
        let own = self.0.split(|byte| *byte == 0).step_by(2);
        let taken: HashSet<_> = own.chain(tenant.env.iter().map(|(name, _)| name.as_bytes())).collect();
        let is_free = |name: &[u8]| !taken.contains(name) && !matches!(name, b"CONTENT_LENGTH" | [b'=' | b':', ..]);
        for (name, value) in effects.variables().filter(|(name, _)| is_free(name)).collect::<Vec<_>>() {
            self.add(name, value);
        }
    }
}

/// Drops the headers that could mislead PHP: `X_Real_Ip` would pose as `X-Real-Ip`, and libraries take `HTTP_PROXY` for
/// the proxy to use.
fn is_passed_on(name: &HeaderName) -> bool {
    let is_plain = name.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    is_plain && name != "proxy" && name != header::CONTENT_LENGTH
}

/// `target` becomes `REQUEST_URI`.
pub fn variables(
    tenant: &config::Tenant,
    request: &RequestContext,
    target: &str,
    body_length: Option<u64>,
    &Call { script, query, user, effects, withheld }: &Call,
    document_root: &Path,
) -> Vec<u8> {
    let RequestContext { head, authority, client, connection, .. } = request;
    let mut variables = Variables(Vec::with_capacity(1024));
    let error = effects.and_then(Effects::error);
    if let Some(status) = error {
        variables.add(":status", status.as_str());
    }
    for (name, value) in effects.into_iter().flat_map(Effects::directives) {
        variables.add(format!("={name}"), value);
    }
    // The guest looks these up in order, so those that it needs for each request come first.
    variables.add("REQUEST_METHOD", if error.is_some() { "GET" } else { head.method.as_str() });
    variables.add("SCRIPT_NAME", &script.name);
    variables.add("SCRIPT_FILENAME", script.file.as_os_str().as_bytes());
    variables.add("QUERY_STRING", query);
    if let Some(length) = body_length {
        variables.add("CONTENT_LENGTH", length.to_string());
    }
    let headers = effects.and_then(Effects::request_headers).unwrap_or(&head.headers);
    variables.add_headers(headers, withheld);
    if let Some(authority) = authority.as_ref().filter(|_| !headers.contains_key(header::HOST)) {
        variables.add("HTTP_HOST", authority.as_str());
    }

    variables.add("REQUEST_URI", target);
    variables.add("DOCUMENT_URI", &script.name);
    variables.add("DOCUMENT_ROOT", document_root.as_os_str().as_bytes());
    variables.add("PHP_SELF", [&script.name[..], &script.path_info].concat());
    if !script.path_info.is_empty() {
        variables.add("PATH_INFO", &script.path_info);
    }
    if let Some((path, pattern)) = &script.denied {
        variables.add("OXPHP_DENIED_PATH", path);
        variables.add("OXPHP_DENIED_PATTERN", pattern);
    }
    if let Some(trace) = &request.trace {
        variables.add("OXPHP_TRACE_ID", trace.context.trace_id().to_string());
        variables.add("OXPHP_SPAN_ID", trace.context.span_id().to_string());
        let parent = (trace.parent != SpanId::INVALID).then(|| trace.parent.to_string());
        variables.add("OXPHP_PARENT_SPAN_ID", parent.unwrap_or_default());
    }
    let (scheme, default_port) = if client.is_secure { ("https", 443) } else { ("http", 80) };
    if client.is_secure {
        variables.add("HTTPS", "on");
    }
    variables.add("REQUEST_SCHEME", scheme);
    variables.add("REMOTE_ADDR", client.address.ip().to_string());
    variables.add("REMOTE_PORT", client.address.port().to_string());
    let host = client.host.as_ref().or(authority.as_ref());
    variables.add("SERVER_ADDR", connection.local.ip().to_string());
    variables.add("SERVER_NAME", host.map_or("localhost", Authority::host));
    variables
        .add("SERVER_PORT", client.port.or(host.and_then(Authority::port_u16)).unwrap_or(default_port).to_string());
    let protocol = match head.version {
        Version::HTTP_10 => "HTTP/1.0",
        Version::HTTP_2 => "HTTP/2",
        _ => "HTTP/1.1",
    };
    variables.add("SERVER_PROTOCOL", protocol);
    variables.add("SERVER_SOFTWARE", if tenant.web.htaccess { SOFTWARE_WITH_HTACCESS } else { SOFTWARE });
    variables.add("GATEWAY_INTERFACE", "CGI/1.1");
    if let Some(user) = user.map(str::as_bytes).or_else(|| effects?.user()) {
        variables.add("REMOTE_USER", user);
        variables.add("AUTH_TYPE", "Basic");
    }
    if let Some(effects) = effects {
        variables.add_environment(effects, tenant);
    }
    variables.0
}
