//! A tenant at run time: one site's PHP requests, the instances that serve them, and its jobs.
//!
//! [`Tenant`] joins these parts, each of which uses only those listed after it:
//!
//! - [`pool`] starts and retires instances, and hands them requests.
//! - [`images`] keeps the memory image that instances start from, and [`jobs`] and [`log_file`] run in the background.
//! - [`admission`] decides whether a request may wait for an instance, and for how long.
//! - [`generation`] holds what all of these work with: the tenant's limits, run queue, [`folders`] and tasks.
//!
//! [`ProcessContext`] holds what all tenants share, and gives each part its own piece of that.

mod admission;
mod folders;
mod generation;
mod images;
mod job_gate;
mod job_lease;
mod jobs;
mod log_file;
mod pool;
mod process;
mod shared_runtime;
mod site_logs;
mod usage;

pub use admission::OVERLOADED;
pub use folders::ReplacedFolders;
pub use images::{remove as remove_image, tidy as tidy_images};
pub use jobs::{Schedules, continue_schedules, schedules};
pub use process::ProcessContext;
pub use usage::Usage;

use crate::config;
use crate::context::TenantContext;
use crate::exchange::{Exchange, Reply, Request};
use crate::filesystem::Namespace;
use crate::limits::quota::Quota;
use crate::runtime::RunQueue;
use admission::RequestPermits;
use anyhow::Result;
use futures_util::future::OptionFuture;
use generation::Generation;
use hyper::StatusCode;
use images::{Images, WarmupRequests};
use pool::Pool;
use std::sync::Arc;

/// A site's PHP, from its start until a reload or a restart replaces it. An idle tenant holds no instance, memory
/// mapping or file descriptor.
pub struct Tenant {
    pub context: Arc<TenantContext>,
    generation: Arc<Generation>,
    pool: Arc<Pool>,
}

impl Tenant {
    /// Starts the tenant's minimum of instances, its jobs and its warm-up, all in the background.
    pub fn start(config: config::Tenant, process: &Arc<ProcessContext>, warmup_requests: WarmupRequests) -> Self {
        let generation = Generation::begin(config, &process.generations, &process.runtime, &process.resources);
        site_logs::start(&generation.context);
        let images = Images::new(generation.clone(), process.image_store.clone(), warmup_requests);
        let pool = pool::start(generation.clone(), images.clone(), process.pools.clone());
        log_file::start(&generation);
        jobs::start(&generation, &process.job_gate, process.resources.cluster.as_deref());
        images.prebuild();
        Self { context: generation.context.clone(), generation, pool }
    }

    /// The tenant's file system. This may block on the disk, if its folders have to be opened.
    pub fn files(&self) -> Result<Arc<Namespace>> {
        self.generation.folders.open_when_room()
    }

    /// Work that is spawned here, such as compression, shares the tenant's CPU time with its PHP.
    pub fn run_queue(&self) -> &Arc<RunQueue> {
        &self.generation.run_queue
    }

    /// The tenant's part of `all_clients`, the server's quota of client connections.
    pub fn connection_quota(&self, all_clients: &Arc<Quota>) -> Arc<Quota> {
        Quota::continued_part(all_clients, Some(&self.generation.clients))
    }

    /// Whether PHP cannot run, because its instances fail to start or one of its folders is missing.
    pub fn is_broken(&self) -> bool {
        self.pool.is_broken() || self.generation.folders.are_missing()
    }

    /// Whether requests have waited for a minute beside an idle worker.
    pub fn is_stalled(&self) -> bool {
        self.pool.is_stalled()
    }

    /// Counts one request against the tenant's limits, for as long as the permits are held.
    pub fn admit(&self) -> Result<RequestPermits, StatusCode> {
        admission::admit(&self.context, &self.generation.requests)
    }

    /// Queues a request and waits for the head of PHP's response. Dropping the future takes it out of the queue.
    pub async fn serve(&self, request: Request) -> Reply {
        let permits = self.admit().inspect_err(|_| {
            if let Some(trace) = &request.trace {
                trace.set_shed_reason("concurrent_requests");
            }
        })?;
        let body_bytes = request.body.length();
        let (exchange, mut reply) = Exchange::open(request, &self.context.quotas, permits);
        let mut queued = self.pool.enqueue(exchange, body_bytes)?;
        let reply = tokio::select! {
            biased;
            reply = &mut reply => reply,
            Some(()) = OptionFuture::from(queued.deadline().map(tokio::time::sleep_until)) => {
                queued.expire();
                reply.await
            }
        };
        queued.mark_answered();
        reply.unwrap_or(Err(StatusCode::SERVICE_UNAVAILABLE))
    }

    /// Begins a graceful shutdown: instances retire as they run out of requests. A late request is still served.
    pub fn close(&self) {
        self.pool.close();
        self.generation.close();
    }

    /// Starts no more jobs, and tells the daemons to stop. Requests are still served.
    pub fn stop_jobs(&self) {
        self.generation.closed.cancel();
    }

    /// Answers 503 to the requests in the queue, and to any that arrive later.
    pub fn refuse_all(&self) {
        self.pool.refuse_all();
    }

    /// Ends all instances at once, whatever they are doing, and starts no more.
    pub fn halt(&self) {
        self.generation.halted.cancel();
        self.close();
    }

    pub fn is_halted(&self) -> bool {
        self.generation.halted.is_cancelled()
    }

    /// Waits until the tenant is being replaced, removed or halted, or the server is stopping.
    pub async fn closed(&self) {
        self.generation.closed.cancelled().await;
    }

    /// Waits until the tenant has been closed, and its requests, worker scripts and jobs have all ended.
    pub async fn ended(&self) {
        self.generation.tasks.wait().await;
    }

    /// Whether nothing of the tenant is running.
    pub fn has_ended(&self) -> bool {
        self.generation.tasks.is_empty()
    }
}
