//! What one pass over `.htaccess` files leaves for the next, and for the response.

use super::budget::{Budget, Exhausted};
use super::environment::Environment;
use super::request::Request;
use super::settings::Settings;
use crate::http::site::access::passwords::Attempt;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};

#[derive(Default)]
pub struct Visit {
    /// Those of the latest pass.
    pub settings: Settings,
    pub(super) environment: Environment,
    /// The request's headers, once `RequestHeader` has changed them.
    pub(super) request_headers: Option<HeaderMap>,
    /// What the rules add to the response, whatever its status.
    pub(super) response_headers: Vec<(HeaderName, HeaderValue)>,
    /// Who has given a password since the last internal redirect.
    pub(super) user: Option<Vec<u8>>,
    /// The CGI variables that describe the request before its last internal redirect. Rules cannot see them.
    pub(super) earlier: Vec<(&'static str, Vec<u8>)>,
    /// Set by the `END` flag.
    pub is_final: bool,
    /// The status for which an error document is being fetched.
    pub error: Option<StatusCode>,
    /// A password that has been taken as wrong, because hashing it here would take too long. If it turns out to be
    /// right, the request must be resolved again.
    pub unverified: Option<Attempt>,
}

impl Visit {
    pub fn add_header(&mut self, name: HeaderName, value: HeaderValue, budget: &Budget) -> Result<(), Exhausted> {
        budget.spend(128 + value.len() + 8 * self.response_headers.len())?;
        let header = (name, value);
        if !self.response_headers.contains(&header) {
            self.response_headers.push(header);
        }
        Ok(())
    }

    /// The size of what the rules have added to the response.
    pub fn header_bytes(&self) -> usize {
        self.response_headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
    }

    /// Leaves `request` by an internal redirect: for an error document if there is an `error`, and else for a rewrite.
    pub fn redirect(&mut self, request: &Request, error: Option<StatusCode>) -> Result<(), Exhausted> {
        if error.is_some() {
            let method = request.method(self).into_owned();
            self.environment.set(b"REQUEST_METHOD", Some(Ok(method)), request.budget)?;
        }
        self.error = self.error.or(error);
        self.environment.rename();
        let status = self.error.unwrap_or(StatusCode::OK);
        self.environment.set(b"REDIRECT_STATUS", Some(Ok(status.as_str().into())), request.budget)?;
        self.earlier.retain(|(name, _)| *name == "REDIRECT_REMOTE_USER" && self.user.is_none());
        self.earlier.extend(self.user.take().map(|user| ("REDIRECT_REMOTE_USER", user)));
        self.earlier.push(("REDIRECT_URL", request.path.to_vec()));
        let query = request.query();
        self.earlier.extend((!query.is_empty()).then(|| ("REDIRECT_QUERY_STRING", query.into_owned())));
        Ok(())
    }
}
