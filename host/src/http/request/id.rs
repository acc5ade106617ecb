//! Gives each request an ID, for its response and its log lines.

use super::span::RequestSpan;
use hyper::HeaderMap;
use hyper::header::HeaderName;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::UNIX_EPOCH;

pub const HEADER: HeaderName = HeaderName::from_static("x-request-id");

/// Uses the client's `X-Request-ID` if that is safe to log. Otherwise the ID is made from the span's IDs or, with no
/// span, from the time, a random value for this process, and a counter.
pub fn choose(headers: &HeaderMap, span: Option<&RequestSpan>) -> String {
    static PROCESS: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()) & 0xffff);
    static COUNTER: AtomicU32 = AtomicU32::new(0);
    let is_safe = |id: &&str| {
        (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    match headers.get(HEADER).and_then(|id| id.to_str().ok()).filter(is_safe) {
        Some(id) => id.to_owned(),
        None if let Some(span) = span => span.request_id(),
        None => {
            let seconds = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
            format!("{seconds:08x}{:04x}{:08x}", *PROCESS, COUNTER.fetch_add(1, Relaxed))
        }
    }
}
