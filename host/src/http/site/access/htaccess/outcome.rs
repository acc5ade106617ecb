//! What `.htaccess` files can do to a request: deny it, or rewrite its URL.

use super::unknown::Unknown;
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use hyper::StatusCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A request is denied, or else passes, with or without a rewrite.
pub type Outcome = Result<Option<Rewritten>, Denial>;

pub struct Denial {
    pub status: StatusCode,
    /// The directive that could not be evaluated, if that caused the denial.
    pub(super) unknown: Option<Arc<Unknown>>,
}

impl Denial {
    pub(super) fn forbidden(unknown: Option<Arc<Unknown>>) -> Self {
        Self { status: StatusCode::FORBIDDEN, unknown }
    }

    pub fn report(&self, path: &[u8], log: &TenantLog) {
        log.account.count(Counter::PathDenied);
        tenant_log!(log, DEBUG, path = text(path), "request denied by .htaccess");
        if let Some(unknown) = self.unknown.as_ref().filter(|unknown| !unknown.is_logged.swap(true, Relaxed)) {
            let Unknown { file, line, reason, .. } = &**unknown;
            let file = file.to_string_lossy();
            let event = "htaccess_not_evaluated";
            tenant_log!(
                log,
                WARN,
                event,
                file = &*file,
                line,
                "{file}, line {line}: {reason}; what it guards is denied"
            );
        }
    }
}

/// What the rules have made of a request's URL.
pub struct Rewritten {
    /// The percent-decoded path, with its leading slash.
    pub path: Vec<u8>,
    pub query: String,
    /// Whether the rule had the `END` flag, so that the result is not rewritten again.
    pub is_final: bool,
}

impl Rewritten {
    /// Whether the new path leads somewhere other than `file`.
    pub fn replaces(&self, file: &[u8]) -> bool {
        !self.path.strip_prefix(file).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
    }
}
