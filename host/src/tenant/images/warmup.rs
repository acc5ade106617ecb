//! Runs a tenant's `warmup` requests in an instance that is then thrown away, to learn the names of the code they need.
//!
//! The instance has an APCu, shared objects and async workers of its own, which are dropped with it.

use super::precompile::{Scripts, start_recording_instance};
use crate::config::{self, Limit, Mode};
use crate::context::TenantContext;
use crate::exchange::{Body, Exchange, Reply, Request};
use crate::filesystem::Namespace;
use crate::limits::quota::Quota;
use crate::runtime::{Instance, Intake};
use crate::sources::{Code, Preloading};
use crate::tenant::admission::admit;
use crate::tenant::generation::Generation;
use anyhow::{Result, anyhow, bail};
use futures_util::TryStreamExt;
use futures_util::future::join;
use hyper::StatusCode;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Turns the URLs of `warmup` into requests, in order. The HTTP layer supplies this, since it takes routing.
pub type WarmupRequests = fn(&config::Tenant, &Namespace) -> Result<Vec<Request>>;

pub struct Warmup {
    make_requests: WarmupRequests,
    /// Used in place of `limits.concurrent_requests`, which the visitors who wait for the image may have used up.
    in_flight: Arc<Quota>,
}

impl Warmup {
    pub fn new(make_requests: WarmupRequests) -> Self {
        Self { make_requests, in_flight: Quota::new(Limit::Warmup, None::<u64>).into() }
    }

    /// Adds the scripts that the requests compile to `scripts`, even if one fails. Returns the code that a snapshot
    /// can preload.
    pub async fn run(&self, generation: &Generation, scripts: &mut Scripts) -> Result<Vec<Code>> {
        let scratch = ScratchContext(generation.context.for_warmup());
        let context = &scratch.0;
        let mut instance = start_recording_instance(generation, context, scripts, Preloading::for_warm_up()).await?;
        let mut served = self.serve_all(generation, context, &mut instance).await;
        if served.is_ok() && context.config.site.mode == Mode::Snapshot {
            served = instance.report_code().await.map_err(Into::into);
        }
        let Some(recording) = instance.end_recording() else { return served.map(|()| Vec::new()) };
        scripts.extend(recording.reusable_scripts().cloned());
        served.map(|()| recording.preloading.code)
    }

    async fn serve_all(&self, generation: &Generation, context: &TenantContext, instance: &mut Instance) -> Result<()> {
        let config = &context.config;
        instance.boot().await?;
        let requests = (self.make_requests)(config, &*generation.folders.open()?)?;
        for (url, request) in config.site.warmup.iter().zip(requests) {
            let permits = admit(context, &self.in_flight).map_err(|_| anyhow!("no room for {url}"))?;
            let (exchange, reply) = Exchange::open(request, &context.quotas, permits);
            let serve = async { instance.serve(&mut SingleRequest(Some(exchange)), 1).await };
            let read = timeout(config.limits.request_time.unwrap_or(Duration::MAX), read_to_end(reply));
            match join(serve, read).await {
                (Ok(None), Ok(Some(status))) if !status.is_server_error() => {}
                (Ok(None), Ok(Some(status))) => bail!("{url} has answered {status}"),
                (Ok(None), _) => bail!("{url} has not answered in full"),
                (Ok(_), _) => bail!("{url} has ended the worker"),
                (Err(failure), _) => bail!("at {url}, {failure}"),
            }
        }
        Ok(())
    }
}

/// The warm-up's own context. Dropping it retires the async workers that the warm-up has started.
struct ScratchContext(Arc<TenantContext>);

impl Drop for ScratchContext {
    fn drop(&mut self) {
        self.0.capabilities.calls.close();
    }
}

struct SingleRequest(Option<Exchange>);

impl Intake for SingleRequest {
    type Work = Exchange;

    fn poll_next(&mut self, _: &mut Context, _: bool) -> Poll<Option<Exchange>> {
        Poll::Ready(self.0.take())
    }

    fn withdraw(&mut self) {}

    fn leave(&mut self) {}
}

/// Returns the status of a complete response. The body is read too, or PHP would see a disconnect and stop halfway.
async fn read_to_end(reply: oneshot::Receiver<Reply>) -> Option<StatusCode> {
    let (head, body) = match reply.await.ok()? {
        Ok(response) => response.into_parts(),
        Err(status) => return Some(status),
    };
    if let Body::Stream(parts) = body {
        parts.try_for_each(async |_| Ok(())).await.ok()?;
    }
    Some(head.status)
}
