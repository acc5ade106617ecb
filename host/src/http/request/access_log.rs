//! The access log: one line for each request, written when its response's head is ready or its client disconnects.

use crate::config::AccessLog;
use crate::telemetry::traces::Trace;
use crate::telemetry::{Account, shortened};
use hyper::{Method, Request, StatusCode, Uri, header};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

/// nginx's status for a client that has closed the connection first.
pub(super) const CLIENT_CLOSED: u16 = 499;

const MAX_AGENT_BYTES: usize = 512;
const MAX_PATH_BYTES: usize = 2048;

/// The line is logged when the entry is dropped, so that a cancelled request gets one too.
pub struct Entry {
    level: AccessLog,
    start: Instant,
    request_id: String,
    method: Method,
    target: Uri,
    client: IpAddr,
    agent: Option<String>,
    pub tenant: Option<String>,
    pub status: Option<StatusCode>,
    trace: Option<Arc<Trace>>,
}

impl Entry {
    /// Returns None if the access log is off.
    pub fn begin<B>(
        level: AccessLog,
        request: &Request<B>,
        request_id: &str,
        client: IpAddr,
        trace: Option<&Arc<Trace>>,
    ) -> Option<Box<Self>> {
        let agent = || request.headers().get(header::USER_AGENT).map(|agent| String::from_utf8_lossy(agent.as_bytes()));
        (level != AccessLog::Off).then(|| {
            Box::new(Self {
                level,
                start: Instant::now(),
                request_id: request_id.to_owned(),
                method: request.method().clone(),
                target: request.uri().clone(),
                client,
                agent: agent().map(|agent| shortened(&agent, MAX_AGENT_BYTES)),
                tenant: None,
                status: None,
                trace: trace.cloned(),
            })
        })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let status = self.status.map_or(CLIENT_CLOSED, |status| status.as_u16());
        if self.level == AccessLog::All || status >= 400 {
            tracing::info!(
                target: "access_log",
                tenant = self.tenant,
                site_removed = self.tenant.as_ref().and_then(|name| Account::removal_mark_of(name, self.start)),
                request_id = self.request_id,
                method = shortened(self.method.as_str(), MAX_AGENT_BYTES),
                path = shortened(self.target.path(), MAX_PATH_BYTES),
                status,
                duration_us = u64::try_from(self.start.elapsed().as_micros()).unwrap_or(u64::MAX),
                remote_ip = %self.client,
                user_agent = self.agent,
                trace_id = self.trace.as_ref().map(|trace| trace.context.trace_id().to_string()),
                span_id = self.trace.as_ref().map(|trace| trace.context.span_id().to_string()),
                "request completed"
            );
        }
    }
}
