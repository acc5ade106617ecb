//! What happens when a running guest finds its preemption flag raised: it is checked against its limits, and yields.
//!
//! The guest calls out by asking for the flag's memory to grow, so this is the store's resource limiter.
//! `php-wasm-build/src/preemption/` adds the checks to the guest, and says why they work this way.

use super::Failure;
use super::state::State;
use crate::memory::FLAG_MEMORY_BYTES;
use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};
use wasmtime::{ResourceLimiter, ResourceLimiterAsync};

/// A guest that has just woken meets a tick that passed while it waited. It should not have to yield for that.
const MIN_TIME_SLICE: Duration = Duration::from_micros(250);

#[async_trait::async_trait]
impl ResourceLimiterAsync for State {
    async fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        if current == 0 || most != Some(FLAG_MEMORY_BYTES) {
            return self.memory.memory_growing(current, desired, most);
        }
        self.preempt().await?;
        Ok(false)
    }

    async fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        self.memory.table_growing(current, desired, most)
    }
}

impl State {
    async fn preempt(&mut self) -> Result<(), Failure> {
        let Some((flag, ticker)) = &self.preemption else { return Ok(()) };
        flag.set(false);
        self.memory.check().map_err(Failure::OutOfMemory)?;
        if self.memory.is_near_limit() {
            ticker.hurry();
        }
        self.enforce_deadlines(Instant::now(), Duration::ZERO)?;
        if self.meter.time_on_thread() >= MIN_TIME_SLICE {
            yield_once().await;
        }
        Ok(())
    }
}

/// Tokio's `yield_now` would hand the waker to Tokio's scheduler, which does not run PHP's threads.
async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
