//! Counts a tenant's requests from each address, in fixed windows.

use crate::config::Limit;
use crate::context::TenantContext;
use crate::http::{Response, status_response};
use crate::limits::quota::Permit;
use hyper::StatusCode;
use lru::LruCache;
use parking_lot::Mutex;
use std::net::IpAddr;
use std::time::Instant;

/// With more addresses than this, or when the tenant is out of memory, the oldest window is evicted.
const MAX_ADDRESSES: usize = 100_000;
const BYTES_PER_ADDRESS: u64 = 112;

pub struct RateLimit(Mutex<Windows>);

struct Windows {
    /// Each address's window: its start, and its requests so far. Entries are only peeked at, so they stay ordered by
    /// start.
    by_address: LruCache<IpAddr, (Instant, u32)>,
    charge: Permit,
}

impl RateLimit {
    pub fn new(context: &TenantContext) -> Option<Self> {
        let windows = || Windows { by_address: LruCache::unbounded(), charge: context.quotas.buffers.empty_permit() };
        (context.config.web.rate_limit > 0).then(|| Self(Mutex::new(windows())))
    }

    /// Counts a request, and returns a 429 response if it is over the limit.
    pub fn refusal(&self, client: IpAddr, context: &TenantContext) -> Option<Response> {
        let limit = context.config.web.rate_limit;
        let length = context.config.web.rate_window_seconds;
        let (start, requests) = {
            let Windows { by_address, charge } = &mut *self.0.lock();
            while by_address.peek_lru().is_some_and(|(_, (start, _))| start.elapsed() >= length) {
                by_address.pop_lru();
            }
            if !by_address.contains(&client) {
                charge.set(by_address.len() as u64 * BYTES_PER_ADDRESS);
                if by_address.len() == MAX_ADDRESSES || charge.grow(BYTES_PER_ADDRESS).is_err() {
                    by_address.pop_lru();
                }
                by_address.put(client, (Instant::now(), 0));
            }
            let window = by_address.peek_mut(&client)?;
            window.1 = window.1.saturating_add(1);
            *window
        };
        if requests <= limit {
            return None;
        }
        context.log.limit_reached(Limit::RequestRate, format_args!("refused a request from {client}"));
        let seconds_left = length.as_secs().saturating_sub(start.elapsed().as_secs()).max(1);
        let mut response = status_response(StatusCode::TOO_MANY_REQUESTS);
        for (name, number) in [
            ("retry-after", seconds_left),
            ("x-ratelimit-reset", seconds_left),
            ("x-ratelimit-limit", limit.into()),
            ("x-ratelimit-remaining", 0),
        ] {
            response.headers_mut().insert(name, number.into());
        }
        Some(response)
    }
}
