//! Queues the lines of a site's own access log and error log, and writes them in batches on threads that may block.
//!
//! A log that has nothing to write has no task, no buffer and no descriptor.

use super::journal::OPERATOR_ONLY;
use parking_lot::Mutex;
use std::mem;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Lines are gathered for this long, and then written together.
pub const BATCH_DELAY: Duration = Duration::from_millis(200);

/// Past this, a log's lines are dropped and counted. It is a batch of 200,000 requests a second.
const MAX_QUEUED_BYTES: usize = 8 << 20;

/// The same for all logs together. Each may still queue `RESERVED_BYTES`, so that a stalled disk silences no other.
const MAX_BYTES_OF_ALL: usize = 64 << 20;
const RESERVED_BYTES: usize = 16 << 10;

/// The bytes that are queued or being written, of all logs.
static BYTES_OF_ALL: AtomicUsize = AtomicUsize::new(0);

static WRITERS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
static FLUSHING: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

pub struct SiteLogs {
    pub access: Arc<QueuedLog>,
    pub errors: Arc<QueuedLog>,
}

type Append = Box<dyn Fn(&[u8]) -> anyhow::Result<()> + Send + Sync>;

pub struct QueuedLog {
    tenant: String,
    append: Append,
    /// Bounds the threads and descriptors of the logs that share it.
    turns: Arc<Semaphore>,
    runtime: Handle,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    dropped: u64,
    has_writer: bool,
    is_failing: bool,
}

impl QueuedLog {
    /// `append` is given whole lines, and may block.
    pub fn new(tenant: &str, turns: Arc<Semaphore>, append: Append) -> Arc<Self> {
        Arc::new(Self { tenant: tenant.to_owned(), append, turns, runtime: Handle::current(), queue: Mutex::default() })
    }

    /// Adds a line that has no line break. This never waits, and logs nothing, so the logger itself may call it.
    pub fn add(self: &Arc<Self>, line: &str) {
        let mut queue = self.queue.lock();
        let most = if BYTES_OF_ALL.load(Relaxed) < MAX_BYTES_OF_ALL { MAX_QUEUED_BYTES } else { RESERVED_BYTES };
        if queue.bytes.len() + line.len() < most {
            BYTES_OF_ALL.fetch_add(line.len() + 1, Relaxed);
            queue.bytes.extend_from_slice(line.as_bytes());
            queue.bytes.push(b'\n');
        } else {
            queue.dropped += 1;
        }
        if !mem::replace(&mut queue.has_writer, true) {
            drop(queue);
            WRITERS.spawn_on(self.clone().write_until_empty(), &self.runtime);
        }
    }

    async fn write_until_empty(self: Arc<Self>) {
        loop {
            FLUSHING.run_until_cancelled(tokio::time::sleep(BATCH_DELAY)).await;
            let turn = self.turns.acquire().await;
            let log = self.clone();
            let _ = tokio::task::spawn_blocking(move || log.write_batch()).await;
            drop(turn);
            let queue = &mut *self.queue.lock();
            queue.has_writer = !queue.bytes.is_empty();
            if !queue.has_writer {
                return;
            }
        }
    }

    /// A run of failures is logged once, and not to the log that has failed.
    fn write_batch(&self) {
        let bytes = mem::take(&mut self.queue.lock().bytes);
        let written = (self.append)(&bytes);
        BYTES_OF_ALL.fetch_sub(bytes.len(), Relaxed);
        let (lines, was_failing) = {
            let queue = &mut *self.queue.lock();
            (mem::take(&mut queue.dropped), mem::replace(&mut queue.is_failing, written.is_err()))
        };
        let tenant = self.tenant.as_str();
        if let (Err(error), false) = (written, was_failing) {
            tracing::warn!(target: OPERATOR_ONLY, tenant, event = "log_file_failed", "{error:#}");
        }
        if lines > 0 {
            let message = "dropped log lines: the disk of `log_dir` is too slow";
            tracing::warn!(target: OPERATOR_ONLY, tenant, event = "log_dropped", lines, "{message}");
        }
    }
}

/// Waits until every queued line has been written. Call it at the end of the process, since it ends the batching.
pub async fn flush_site_logs() {
    FLUSHING.cancel();
    WRITERS.close();
    WRITERS.wait().await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::sync::mpsc::unbounded_channel;

    #[test]
    fn a_stalled_log_keeps_a_bounded_queue_and_delays_no_other() -> anyhow::Result<()> {
        tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
            // Each write reports its length, and then waits until the sender is dropped.
            let log = || {
                let (written, lengths) = unbounded_channel();
                let (stall, stalled) = std::sync::mpsc::channel::<()>();
                let stalled = Mutex::new(stalled);
                let append = move |bytes: &[u8]| {
                    written.send(bytes.len())?;
                    let _ = stalled.lock().recv();
                    Ok(())
                };
                (QueuedLog::new("test", Arc::new(Semaphore::new(1)), Box::new(append)), stall, lengths)
            };
            let (stalled, stall, mut batches) = log();
            stalled.add("first");
            assert_eq!(batches.recv().await, Some(6));
            let line = "x".repeat(1023);
            (0..10_000).for_each(|_| stalled.add(&line));

            let (other, other_stall, mut other_batches) = log();
            drop(other_stall);
            other.add("other");
            assert_eq!(other_batches.recv().await, Some(6));

            drop(stall);
            assert_eq!(batches.recv().await, Some(MAX_QUEUED_BYTES));
            stalled.add("last");
            assert_eq!(batches.recv().await, Some(5));
            Ok(())
        })
    }
}
