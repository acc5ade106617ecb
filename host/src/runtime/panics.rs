//! Keeps a bug of the host's from costing more than the instance that it has struck.

use super::Failure;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;

/// Turns a panic in `work` into a failure, so that whoever has counted the instance can give its place back.
pub async fn contain_panic<T, E: From<Failure>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Failure::Trapped("the host panicked".to_owned()).into()))
}
