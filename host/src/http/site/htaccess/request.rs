//! A request as Apache's directives see it during one pass.

use super::budget::{Budget, Exhausted};
use super::files::Files;
use super::memo::Observed;
use super::unknown::Known;
use super::variable::{Fact, Variable, joined};
use super::visit::Visit;
use crate::http::request::context::RequestContext;
use hyper::{HeaderMap, StatusCode};
use std::borrow::Cow;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The budget that reading a variable costs, beside its length.
const VARIABLE_COST: usize = 32;

/// Where the path of a pass comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Client,
    /// An internal redirect: a rewrite, or an error document.
    Redirect,
    /// A file that stands for the path, such as a folder's index. Apache makes a subrequest for it.
    Index,
    /// The script to which Kraal's own routing leads. To the rules it is both a subrequest and a redirect.
    Routing,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Whatever is read from it must be noted in `observed`.
    pub context: &'a RequestContext,
    pub document_root: &'a Path,
    /// The percent-decoded path, with its leading slash.
    pub path: &'a [u8],
    /// The length of the start of `path` that names folders, with the slash after them if there is one.
    pub folder_bytes: usize,
    /// The query, if it is no longer the client's.
    pub query: Option<&'a [u8]>,
    /// `REQUEST_FILENAME`, if a rule has substituted something for the path.
    pub substituted: Option<&'a [u8]>,
    pub origin: Origin,
    /// Whether a file or a script has the name that `file_path` gives.
    pub names_a_file: bool,
    /// The response's head, once there is one.
    pub response: Option<(StatusCode, &'a HeaderMap)>,
    pub files: &'a dyn Files,
    pub observed: &'a Observed,
    pub budget: &'a Budget,
}

impl<'a> Request<'a> {
    /// The path up to its first segment that is not a folder.
    pub fn file_path(&self) -> &'a [u8] {
        let rest = &self.path[self.folder_bytes..];
        &self.path[..self.folder_bytes + rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len())]
    }

    pub fn path_info(&self) -> &'a [u8] {
        &self.path[self.file_path().len()..]
    }

    /// What `<Files>` is matched against.
    pub fn file_name(&self) -> &'a [u8] {
        self.file_path().rsplit(|byte| *byte == b'/').next().unwrap_or_default()
    }

    pub fn names_a_folder(&self) -> bool {
        self.folder_bytes == self.path.len()
    }

    pub(super) fn is_subrequest(&self) -> bool {
        matches!(self.origin, Origin::Index | Origin::Routing)
    }

    /// The document root, with no slash at its end.
    pub(super) fn root(&self) -> &'a [u8] {
        let root = self.document_root.as_os_str().as_bytes();
        root.strip_suffix(b"/").unwrap_or(root)
    }

    pub(super) fn fact(&self, fact: &Fact) -> Option<Cow<'a, [u8]>> {
        self.observed.note(fact);
        fact.of(self.context)
    }

    pub fn query(&self) -> Cow<'a, [u8]> {
        self.query.map(Cow::Borrowed).or_else(|| self.fact(&Fact::Query)).unwrap_or_default()
    }

    /// An error document is fetched with GET, whatever has failed.
    pub(super) fn method(&self, visit: &Visit) -> Cow<'a, [u8]> {
        self.fact(&Fact::Method).filter(|_| visit.error.is_none()).unwrap_or(Cow::Borrowed(b"GET"))
    }

    /// The addresses of the client and of the server.
    pub(super) fn addresses(&self) -> (IpAddr, IpAddr) {
        self.observed.note(&Fact::Address);
        self.observed.note(&Fact::ServerAddress);
        (self.context.client.address.ip(), self.context.connection.local.ip())
    }

    pub(super) fn is_secure(&self) -> bool {
        self.observed.note(&Fact::Https);
        self.context.client.is_secure
    }

    /// The scheme, the host and any unusual port, as the start of a URL.
    pub fn site_url(&self) -> Vec<u8> {
        let [scheme, host, port] =
            [Fact::Scheme, Fact::ServerName, Fact::ServerPort].map(|fact| self.fact(&fact).unwrap_or_default());
        let url = [&scheme[..], b"://", &host.to_ascii_lowercase()].concat();
        let usual: &[u8] = if self.is_secure() { b"443" } else { b"80" };
        if *port == *usual { url } else { [&url[..], b":", &port].concat() }
    }

    /// `None` for a header or an environment variable that is not set.
    pub(super) fn value(&self, variable: &Variable, visit: &Visit) -> Result<Known<Option<Vec<u8>>>, Exhausted> {
        let text = |text: &str| Some(text.as_bytes().to_vec());
        let value = match variable {
            Variable::Fact(Fact::Query) => Some(self.query().into_owned()),
            Variable::Fact(Fact::Method) => Some(self.method(visit).into_owned()),
            Variable::Fact(fact) => match (self.fact(fact), fact, &visit.request_headers) {
                (_, Fact::Header(name), Some(edited)) => joined(edited, name).map(Cow::into_owned),
                (sent, ..) => sent.map(Cow::into_owned),
            },
            Variable::Constant(constant) => text(constant),
            Variable::Path => Some(self.path.to_vec()),
            Variable::PathInfo => Some(self.path_info().to_vec()),
            Variable::FileName => {
                Some(self.substituted.map_or_else(|| [self.root(), self.file_path()].concat(), Vec::from))
            }
            Variable::DocumentRoot => Some(self.root().to_vec()),
            Variable::User => visit.user.clone(),
            Variable::AuthType => visit.user.as_ref().and(text("Basic")),
            Variable::IsSubrequest => text(if self.is_subrequest() { "true" } else { "false" }),
            Variable::Environment(name) => match visit.environment.get(name, self.budget)? {
                Err(unknown) => return Ok(Err(unknown)),
                Ok(Some(value)) => Some(value.to_vec()),
                Ok(None) if name == "https" && self.is_secure() => text("on"),
                Ok(None) if name == "redirect_status" && matches!(self.origin, Origin::Redirect | Origin::Routing) => {
                    text("200")
                }
                Ok(None) => None,
            },
            Variable::ResponseHeader(name) => {
                self.response.and_then(|(_, headers)| joined(headers, name)).map(Cow::into_owned)
            }
            Variable::ResponseStatus => {
                text(self.response.map(|(status, _)| status).or(visit.error).unwrap_or_default().as_str())
            }
        };
        self.budget.spend(VARIABLE_COST + value.as_ref().map_or(0, Vec::len))?;
        Ok(Ok(value))
    }
}
