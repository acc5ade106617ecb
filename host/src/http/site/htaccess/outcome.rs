//! What one pass over `.htaccess` files can do to a request: let it pass, rewrite it, or answer it.

use super::unknown::Unknown;
use super::url;
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub enum Outcome {
    /// What is `None` is unchanged. A path is percent-encoded, and has its leading slash.
    Passed {
        path: Option<Vec<u8>>,
        query: Option<Vec<u8>>,
    },
    Answered(Answer),
}

impl Outcome {
    pub const UNCHANGED: Self = Self::Passed { path: None, query: None };
}

/// A response that the server makes itself.
#[derive(Clone)]
pub struct Answer {
    pub status: StatusCode,
    /// `Location`, or `WWW-Authenticate`.
    pub header: Option<(HeaderName, HeaderValue)>,
    /// The directive that could not be evaluated, if that has caused a denial.
    pub(super) unknown: Option<Arc<Unknown>>,
}

impl From<StatusCode> for Answer {
    fn from(status: StatusCode) -> Self {
        Self { status, header: None, unknown: None }
    }
}

impl Answer {
    pub(super) fn forbidden(unknown: Option<Arc<Unknown>>) -> Self {
        Self { unknown, ..StatusCode::FORBIDDEN.into() }
    }

    pub fn redirect(status: StatusCode, to: &[u8]) -> Self {
        match url::location(to) {
            Some(location) => Self { header: Some((header::LOCATION, location)), ..status.into() },
            None => StatusCode::URI_TOO_LONG.into(),
        }
    }

    /// Counts and logs a denial. A request for a password is not one.
    pub fn report(&self, path: &[u8], log: &TenantLog) {
        if self.status.as_u16() < 400 || self.header.is_some() {
            return;
        }
        log.account.count(Counter::PathDenied);
        tenant_log!(log, DEBUG, path = text(path), "request denied by .htaccess");
        if let Some(unknown) = self.unknown.as_ref().filter(|unknown| !unknown.is_logged.swap(true, Relaxed)) {
            unknown.log("htaccess_not_evaluated", "what it guards is denied", log);
        }
    }
}
