//! What `.htaccess` files can do to a request: deny it, or rewrite its URL.

use super::unknown::Doubt;
use crate::telemetry::{Counter, TenantLog, tenant_log, text};
use hyper::StatusCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub struct Denial {
    pub status: StatusCode,
    /// What could not be evaluated, if that has decided it.
    pub(super) doubt: Option<Arc<Doubt>>,
}

impl Denial {
    pub(super) fn forbidden(doubt: Option<Arc<Doubt>>) -> Self {
        Self { status: StatusCode::FORBIDDEN, doubt }
    }

    pub fn report(&self, path: &[u8], log: &TenantLog) {
        log.account.count(Counter::PathDenied);
        tenant_log!(log, DEBUG, path = text(path), "request denied by .htaccess");
        if let Some(doubt) = self.doubt.as_ref().filter(|doubt| !doubt.is_logged.swap(true, Relaxed)) {
            let Doubt { file, line, reason, .. } = &**doubt;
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
    /// Decoded, and with its leading slash.
    pub path: Vec<u8>,
    pub query: String,
    /// Whether the rules are not to be run on it again.
    pub is_final: bool,
}

impl Rewritten {
    /// Whether it leads elsewhere than to the file with this path.
    pub fn replaces(&self, file: &[u8]) -> bool {
        !self.path.strip_prefix(file).is_some_and(|rest| rest.is_empty() || rest.starts_with(b"/"))
    }
}
