//! Confines a panic in the host to the instance that it happened for.

use super::Failure;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;

/// Turns a panic in `work` into a failure, so that the caller can still free the instance's slot in its pool.
pub async fn contain_panic<T, E: From<Failure>>(work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Failure::Trapped("the host panicked".to_owned()).into()))
}
