//! A request's head, and what the server has found out about the request.

use super::client::Client;
use crate::http::transport::connection::ConnectionInfo;
use crate::telemetry::profiles::Source;
use crate::telemetry::traces::Trace;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode};
use std::sync::Arc;

#[derive(Clone)]
pub struct RequestContext {
    pub head: Parts,
    pub id: String,
    /// None only for an HTTP/1.0 request without `Host`.
    pub authority: Option<Authority>,
    pub client: Client,
    pub connection: Arc<ConnectionInfo>,
    pub https_port: Option<u16>,
    pub trace: Option<Arc<Trace>>,
    /// Set if the request is to be profiled: what has triggered that.
    pub wants_profile: Option<Source>,
}

impl RequestContext {
    /// Returns the status and the URL of a redirect to HTTPS, or None if the request is secure already.
    ///
    /// A client that came through port 80, perhaps forwarded, is sent to port 443, whichever port the server has bound.
    pub fn to_https(&self) -> Option<(StatusCode, String)> {
        let host = self.client.host.as_ref().or(self.authority.as_ref()).filter(|_| !self.client.is_secure)?;
        let port = self.https_port.filter(|port| *port != 443 && host.port_u16().is_some_and(|asked| asked != 80));
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let keeps_method = self.head.method != Method::GET && self.head.method != Method::HEAD;
        let status = if keeps_method { StatusCode::PERMANENT_REDIRECT } else { StatusCode::MOVED_PERMANENTLY };
        Some((status, format!("https://{}{port}{}", host.host(), self.head.uri.path_and_query()?)))
    }
}
