//! Counts a request in its tenant's metrics: its method, status, duration and response size.

use super::combined_log;
use crate::exchange::Body;
use crate::exchange::body::PART_BYTES;
use crate::http::Response;
use crate::telemetry::{Account, Counter, Latency};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::{Method, header};
use std::sync::Arc;
use std::time::Instant;

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "QUERY"];
const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// A body of up to this size counts as sent at once, as a socket's buffer would take it. A larger one is counted in
/// parts, so that a client that leaves is not taken to have received it.
const MAX_BYTES_COUNTED_WHOLE: usize = 256 << 10;

/// If this is dropped before [`Self::end`], the request counts as cancelled by its client.
pub struct RequestMetrics {
    account: Arc<Account>,
    start: Instant,
    is_answered: bool,
    /// The line for the site's own access log, which needs the same status and size.
    pub log_entry: Option<Box<combined_log::Entry>>,
}

impl RequestMetrics {
    pub fn begin(account: Arc<Account>, method: &Method) -> Self {
        let start = Instant::now();
        account.count_request(METHODS.into_iter().find(|known| method == *known).unwrap_or("OTHER"), start);
        Self { account, start, is_answered: false, log_entry: None }
    }

    /// The bytes of a streamed body are counted later, as they are sent.
    pub fn end(mut self, response: &mut Response) {
        self.is_answered = true;
        let class = CLASSES[usize::from(response.status().as_u16() / 100).clamp(1, CLASSES.len()) - 1];
        self.account.add(Counter::ByStatus, class, 1);
        self.account.observe(Latency::Request, self.start.elapsed());
        let account = self.account.clone();
        let mut log_entry = self.log_entry.take();
        if let Some(entry) = &mut log_entry {
            entry.status = response.status().as_u16();
        }
        let mut count = move |bytes: &Bytes| {
            account.add(Counter::Network, "responses", bytes.len() as u64);
            if let Some(entry) = &mut log_entry {
                entry.body_bytes += bytes.len() as u64;
            }
        };
        *response.body_mut() = match std::mem::take(response.body_mut()) {
            Body::Whole(mut bytes) if bytes.len() > MAX_BYTES_COUNTED_WHOLE => {
                response.headers_mut().insert(header::CONTENT_LENGTH, bytes.len().into());
                let next_part = move || (!bytes.is_empty()).then(|| Ok(bytes.split_to(bytes.len().min(PART_BYTES))));
                Body::Stream(stream::iter(std::iter::from_fn(next_part)).inspect_ok(count).boxed())
            }
            Body::Whole(bytes) => {
                count(&bytes);
                Body::Whole(bytes)
            }
            Body::Stream(parts) => Body::Stream(parts.inspect_ok(count).boxed()),
        };
    }
}

impl Drop for RequestMetrics {
    fn drop(&mut self) {
        if !self.is_answered {
            self.account.add(Counter::Cancelled, "client_abort", 1);
        }
    }
}
