//! The variables that directives can read, such as `%{HTTP_HOST}`.

use crate::http::request::context::RequestContext;
use hyper::header::{self, HeaderName};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Version};
use std::borrow::Cow;

#[derive(Clone)]
pub enum Variable {
    Fact(Fact),
    Constant(&'static str),
    /// The percent-decoded path.
    Path,
    PathInfo,
    FileName,
    DocumentRoot,
    User,
    AuthType,
    IsSubrequest,
    Environment(String),
    ResponseHeader(HeaderName),
    ResponseStatus,
}

/// Something that can differ between two requests for the same path.
#[derive(Clone, PartialEq)]
pub enum Fact {
    Header(HeaderName),
    Method,
    Query,
    RequestLine,
    Protocol,
    IsHttp2,
    Address,
    IsIpv6,
    Port,
    ServerAddress,
    ServerName,
    ServerPort,
    Https,
    Scheme,
    /// The time in UTC, in this format.
    Time(&'static str),
}

impl Variable {
    /// `name` is in lower case. `None` for a variable that Kraal does not have.
    pub fn named(name: &str) -> Option<Self> {
        let fact = match name {
            "http_accept"
            | "http_cookie"
            | "http_forwarded"
            | "http_host"
            | "http_proxy_connection"
            | "http_referer"
            | "http_user_agent" => return Self::header(&name["http_".len()..].replace('_', "-")),
            "request_uri" | "document_uri" => return Some(Self::Path),
            "path_info" => return Some(Self::PathInfo),
            "request_filename" | "script_filename" => return Some(Self::FileName),
            "document_root" | "context_document_root" => return Some(Self::DocumentRoot),
            "remote_user" => return Some(Self::User),
            "auth_type" => return Some(Self::AuthType),
            "is_subreq" => return Some(Self::IsSubrequest),
            "content_type" => return Some(Self::ResponseHeader(header::CONTENT_TYPE)),
            "request_status" => return Some(Self::ResponseStatus),
            "server_software" => return Some(Self::Constant(crate::http::site::php::SOFTWARE_WITH_HTACCESS)),
            "context_prefix" | "remote_ident" => return Some(Self::Constant("")),
            "query_string" => Fact::Query,
            "request_method" => Fact::Method,
            "the_request" => Fact::RequestLine,
            "server_protocol" => Fact::Protocol,
            "http2" => Fact::IsHttp2,
            "remote_addr" | "remote_host" | "conn_remote_addr" => Fact::Address,
            "ipv6" => Fact::IsIpv6,
            "remote_port" => Fact::Port,
            "server_addr" => Fact::ServerAddress,
            "server_name" => Fact::ServerName,
            "server_port" => Fact::ServerPort,
            "https" => Fact::Https,
            "request_scheme" => Fact::Scheme,
            "time" => Fact::Time("%Y%m%d%H%M%S"),
            "time_year" => Fact::Time("%Y"),
            "time_mon" => Fact::Time("%m"),
            "time_day" => Fact::Time("%d"),
            "time_hour" => Fact::Time("%H"),
            "time_min" => Fact::Time("%M"),
            "time_sec" => Fact::Time("%S"),
            "time_wday" => Fact::Time("%w"),
            _ => return name.split_once(':').and_then(|(function, argument)| Self::looked_up(function, argument)),
        };
        Some(Self::Fact(fact))
    }

    /// Both are in lower case.
    pub fn looked_up(function: &str, argument: &str) -> Option<Self> {
        match function {
            _ if argument.contains(['%', '$', '{']) => None,
            "http" | "req" | "req_novary" => Self::header(argument),
            "env" | "reqenv" | "v" => Some(Self::Environment(argument.to_owned())),
            "resp" => argument.parse().ok().map(Self::ResponseHeader),
            // By the time that a folder's rules run, there is nothing left to look ahead for.
            "la-u" | "la-f" if !argument.contains(':') => Self::named(argument),
            _ => None,
        }
    }

    fn header(name: &str) -> Option<Self> {
        name.parse().ok().map(|name| Self::Fact(Fact::Header(name)))
    }
}

/// A header's lines, joined.
pub fn joined<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<Cow<'a, [u8]>> {
    let mut lines = headers.get_all(name).iter();
    let mut text = Cow::Borrowed(lines.next()?.as_bytes());
    for line in lines {
        text.to_mut().extend(if name == header::COOKIE { b"; " } else { b", " }.iter().chain(line.as_bytes()));
    }
    Some(text)
}

impl Fact {
    /// Its value as the client has sent it. `None` for a header that is absent.
    pub fn of<'a>(&self, request: &'a RequestContext) -> Option<Cow<'a, [u8]>> {
        let RequestContext { head, client, authority, connection, .. } = request;
        let host = || client.host.as_ref().or(authority.as_ref());
        let switch = |is_on| if is_on { "on" } else { "off" };
        let text: Cow<str> = match self {
            // HTTP/2 has the host in the URL.
            Self::Header(name) if name == header::HOST && !head.headers.contains_key(name) => {
                authority.as_ref()?.as_str().into()
            }
            Self::Header(name) => return joined(&head.headers, name),
            Self::Method => head.method.as_str().into(),
            Self::Query => head.uri.query().unwrap_or_default().into(),
            Self::RequestLine => {
                let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
                format!("{} {target} {:?}", head.method, head.version).into()
            }
            Self::Protocol => format!("{:?}", head.version).into(),
            Self::IsHttp2 => switch(head.version == Version::HTTP_2).into(),
            Self::Address => client.address.ip().to_string().into(),
            Self::IsIpv6 => switch(client.address.is_ipv6()).into(),
            Self::Port => client.address.port().to_string().into(),
            Self::ServerAddress => connection.local.ip().to_string().into(),
            Self::ServerName => host().map_or("localhost", Authority::host).into(),
            Self::ServerPort => match client.port.or_else(|| host()?.port_u16()) {
                Some(port) => port.to_string().into(),
                None => if client.is_secure { "443" } else { "80" }.into(),
            },
            Self::Https => switch(client.is_secure).into(),
            Self::Scheme => if client.is_secure { "https" } else { "http" }.into(),
            Self::Time(format) => chrono::Utc::now().format(format).to_string().into(),
        };
        Some(match text {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }
}
