//! A request as Apache's directives see it.

use super::budget::Budget;
use crate::http::request::client::Client;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where a request's path comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Client,
    /// From routing or a rewrite: an internal redirect. After a final one, no rewrite rule is run.
    Server {
        is_final: bool,
    },
}

pub struct Request<'a> {
    pub head: &'a Parts,
    pub client: &'a Client,
    pub server_address: IpAddr,
    pub document_root: &'a Path,
    /// The percent-decoded path, with its leading slash.
    pub path: &'a [u8],
    /// The length of the start of `path` that names folders, with the slash after them if there is one.
    pub folder_bytes: usize,
    pub query: &'a str,
    pub origin: Origin,
    /// Whether a file or a script has the name that `file_path` gives.
    pub names_a_file: bool,
    pub runs_script: bool,
    pub budget: &'a Budget,
}

impl Request<'_> {
    /// The path up to its first segment that is not a folder. What follows that is `PATH_INFO`.
    pub fn file_path(&self) -> &[u8] {
        let rest = &self.path[self.folder_bytes..];
        &self.path[..self.folder_bytes + rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len())]
    }

    /// What `<Files>` is matched against.
    pub fn file_name(&self) -> &[u8] {
        last_segment(self.file_path())
    }

    pub fn root(&self) -> &[u8] {
        self.document_root.as_os_str().as_bytes()
    }

    /// A header's lines, joined. `host` falls back to the URL's authority, where HTTP/2 has it.
    pub fn header(&self, name: &str) -> Option<Vec<u8>> {
        let lines: Vec<_> = self.head.headers.get_all(name).iter().map(|line| line.as_bytes()).collect();
        match name {
            "host" if lines.is_empty() => self.head.uri.authority().map(|host| host.as_str().into()),
            _ if lines.is_empty() => None,
            "cookie" => Some(lines.join(&b"; "[..])),
            _ => Some(lines.join(&b", "[..])),
        }
    }

    /// A server variable, by its name in lower case. Apache gives an empty text for a name that it does not know.
    pub fn variable(&self, name: &str) -> Option<Vec<u8>> {
        let Self { head, client, .. } = self;
        let host = || client.host.clone().or_else(|| Authority::try_from(&self.header("host")?[..]).ok());
        let by_scheme = |plain: &str, secure: &str| if client.is_secure { secure.to_owned() } else { plain.to_owned() };
        let text = match name {
            "http_accept"
            | "http_cookie"
            | "http_forwarded"
            | "http_host"
            | "http_proxy_connection"
            | "http_referer"
            | "http_user_agent" => return self.header(&name["http_".len()..].replace('_', "-")),
            "request_uri" => return Some(self.path.to_vec()),
            "path_info" => return Some(self.path[self.file_path().len()..].to_vec()),
            "document_root" | "context_document_root" => return Some(self.root().to_vec()),
            "query_string" => self.query.to_owned(),
            "request_method" => head.method.to_string(),
            "the_request" => {
                let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
                format!("{} {target} {:?}", head.method, head.version)
            }
            "server_protocol" => format!("{:?}", head.version),
            "remote_addr" | "remote_host" | "conn_remote_addr" => client.address.ip().to_string(),
            "remote_port" => client.address.port().to_string(),
            "server_addr" => self.server_address.to_string(),
            "server_name" => host()?.host().to_owned(),
            "server_port" => client
                .port
                .or_else(|| host()?.port_u16())
                .map_or_else(|| by_scheme("80", "443"), |port| port.to_string()),
            "https" => by_scheme("off", "on"),
            "request_scheme" => by_scheme("http", "https"),
            "ipv6" => if client.address.is_ipv6() { "on" } else { "off" }.to_owned(),
            "is_subreq" => "false".to_owned(),
            _ => return None,
        };
        Some(text.into_bytes())
    }
}

pub fn last_segment(path: &[u8]) -> &[u8] {
    path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()
}
