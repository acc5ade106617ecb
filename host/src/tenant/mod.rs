//! A tenant at run time: what it is granted, the requests it has admitted, and its instances.

mod budget;
mod folders;
mod generation;
mod images;
mod jobs;
mod log_file;
mod member;
mod minimum;
mod pool;
mod queue;
mod reading;
mod reclaim;
mod shedding;
mod stall;
mod usage;

pub use images::{remove as remove_image, tidy as tidy_images};
pub use usage::Usage;

use crate::capability::http::{Exchange, Reply, Request};
use crate::config;
use crate::context::{ServerResources, TenantContext};
use crate::filesystem::Namespace;
use crate::limits::quota::{Permit, Quota};
use crate::runtime::{Executor, RunQueue, Runtime, Spares};
use crate::telemetry::Account;
use anyhow::Result;
use futures_util::future::OptionFuture;
use generation::{Generation, Generations};
use hyper::StatusCode;
use images::{Images, WarmupRequests};
use pool::Pool;
use reclaim::Awake;
use std::sync::{Arc, OnceLock};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

/// OxPHP's status for "Site is overloaded".
pub const OVERLOADED: StatusCode = match StatusCode::from_u16(529) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// What all tenants of a process share.
pub struct ProcessContext {
    runtime: Arc<Runtime>,
    pub resources: ServerResources,
    executor: Arc<Executor>,
    awake: Awake,
    generations: Generations,
    /// The image with PHP's modules started, and instances of it.
    base: OnceLock<Arc<Spares>>,
    /// The size of all stored images together.
    image_budget: u64,
    /// For making images ahead of any visitor.
    preparing: Semaphore,
    /// For starting instances ahead of any visitor.
    starting: Semaphore,
}

impl ProcessContext {
    /// Starts the threads that PHP runs on. They are not those of the current Tokio runtime, so that a busy tenant
    /// delays no accept and no probe.
    pub fn start(runtime: Arc<Runtime>, resources: ServerResources, image_budget: u64) -> Result<Arc<Self>> {
        runtime.start_ticking()?;
        let executor = Executor::start(config::cpus(), &Handle::current())?;
        let preparing = Semaphore::new(config::cpus());
        let shared = Arc::new(Self {
            runtime,
            resources,
            executor,
            awake: Awake::default(),
            generations: Generations::default(),
            base: OnceLock::new(),
            image_budget,
            preparing,
            starting: Semaphore::new(config::cpus() * 2),
        });
        tokio::spawn(reclaim::under_pressure(shared.clone()));
        tokio::spawn(reclaim::trim_heap(shared.clone()));
        tokio::spawn(stall::scan_each_second(shared.clone()));
        Ok(shared)
    }

    pub async fn make_base_image(&self) -> Result<()> {
        let base = self
            .runtime
            .make_base_image(&self.resources, self.executor.run_queue(Some(1.0), Account::of("(base image)")))
            .await?;
        self.base.get_or_init(|| base);
        Ok(())
    }
}

/// An idle one holds no instance, mapping or descriptor.
pub struct Tenant {
    pub context: Arc<TenantContext>,
    requests: Arc<Quota>,
    pool: Arc<Pool>,
}

/// The right to one request in flight, queued or running.
pub struct Admission([Permit; 2]);

fn admit(TenantContext { log, quotas, .. }: &TenantContext, requests: &Arc<Quota>) -> Result<Admission, StatusCode> {
    let request = requests.take_for(1, log, "a request").ok_or(OVERLOADED)?;
    Ok(Admission([request, quotas.stacks.take_for(1, log, "a native stack").ok_or(OVERLOADED)?]))
}

impl Tenant {
    /// Starts the least number of instances, and its jobs.
    pub fn start(config: config::Tenant, shared: &Arc<ProcessContext>, warmup_requests: WarmupRequests) -> Self {
        let generation = Generation::begin(config, shared);
        let context = generation.context.clone();
        let requests = generation.requests.clone();
        let pool = Pool::start(generation, shared.clone(), Images::new(warmup_requests));
        log_file::start(&pool);
        jobs::start(&pool);
        images::prepare(&pool);
        Self { pool, context, requests }
    }

    pub fn files(&self) -> Result<Arc<Namespace>> {
        self.pool.folders.open()
    }

    /// For other work that is done for the tenant, which then shares its CPU with PHP.
    pub fn run_queue(&self) -> &Arc<RunQueue> {
        &self.pool.run_queue
    }

    /// Its part of the connections that all tenants' clients have.
    pub fn part_of(&self, all_clients: &Arc<Quota>) -> Arc<Quota> {
        Quota::continued_part(all_clients, Some(&self.pool.generation.clients))
    }

    pub fn is_broken(&self) -> bool {
        self.pool.is_broken() || self.pool.folders.are_missing()
    }

    pub fn is_stalled(&self) -> bool {
        self.pool.stall.lock().is_stalled()
    }

    pub fn admit(&self) -> Result<Admission, StatusCode> {
        admit(&self.context, &self.requests)
    }

    pub async fn serve(&self, request: Request) -> Reply {
        let note_shed = |_: &_| request.trace.iter().for_each(|trace| trace.note_shed("concurrent_requests"));
        let (Admission(shares), body_bytes) = (self.admit().inspect_err(note_shed)?, request.body.length());
        let (exchange, mut reply) = Exchange::new(request, &self.context, shares);
        let mut ticket = self.pool.enqueue(exchange, body_bytes)?;
        let reply = tokio::select! {
            biased;
            reply = &mut reply => reply,
            Some(()) = OptionFuture::from(ticket.deadline.map(tokio::time::sleep_until)) => {
                ticket.expire();
                reply.await
            }
        };
        ticket.has_reply = true;
        reply.unwrap_or(Err(StatusCode::SERVICE_UNAVAILABLE))
    }

    /// Lets its instances go as they run out of requests. One that comes even so is still served.
    pub fn close(&self) {
        self.pool.close();
    }

    /// Starts no more jobs, and lets its daemons go. Its requests go on.
    pub fn end_jobs(&self) {
        self.pool.closed.cancel();
    }

    /// Starts no more requests, and answers 503 to those that wait.
    pub fn refuse_all(&self) {
        self.pool.refuse_all();
    }

    /// Ends its instances at once, whatever they are doing, and starts no more.
    pub fn halt(&self) {
        self.pool.halt();
    }

    /// Once it is closed, waits until its requests have ended and its worker scripts have run to their ends.
    pub async fn ended(&self) {
        self.pool.members.wait().await;
    }

    pub fn has_ended(&self) -> bool {
        self.pool.members.is_empty()
    }
}
