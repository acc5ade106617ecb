//! Counts a request in its tenant's metrics: its method, status, duration and response size.

use crate::exchange::Body;
use crate::http::Response;
use crate::telemetry::{Account, Counter, Latency};
use futures_util::{StreamExt, TryStreamExt};
use hyper::Method;
use std::sync::Arc;
use std::time::Instant;

const METHODS: [&str; 9] = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "CONNECT", "QUERY"];
const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];

/// If this is dropped before [`Self::end`], the request counts as cancelled by its client.
pub struct RequestMetrics {
    account: Arc<Account>,
    start: Instant,
    is_answered: bool,
}

impl RequestMetrics {
    pub fn begin(account: Arc<Account>, method: &Method) -> Self {
        let start = Instant::now();
        account.count_request(METHODS.into_iter().find(|known| method == *known).unwrap_or("OTHER"), start);
        Self { account, start, is_answered: false }
    }

    /// The bytes of a streamed body are counted later, as they are sent.
    pub fn end(mut self, response: &mut Response) {
        self.is_answered = true;
        let class = CLASSES[usize::from(response.status().as_u16() / 100).clamp(1, CLASSES.len()) - 1];
        self.account.add(Counter::ByStatus, class, 1);
        self.account.observe(Latency::Request, self.start.elapsed());
        let account = self.account.clone();
        let count = move |bytes: &bytes::Bytes| {
            account.add(Counter::Network, "responses", bytes.len() as u64);
        };
        *response.body_mut() = match std::mem::take(response.body_mut()) {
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
