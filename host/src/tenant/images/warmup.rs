//! Runs a tenant's `warmup` in an instance that is then thrown away, and keeps only the names of the code that it needed.
//!
//! The instance has an APCu, shared objects and async workers of its own, which go with it.

use super::making::{Scripts, started};
use crate::capability::http::{Body, Exchange, Reply};
use crate::capability::sources::{Code, Preloading};
use crate::config::Mode;
use crate::context::TenantContext;
use crate::runtime::{Instance, Intake};
use crate::tenant::admit;
use crate::tenant::pool::Pool;
use anyhow::{Result, anyhow, bail};
use futures_util::TryStreamExt;
use futures_util::future::join;
use hyper::StatusCode;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// Lets the warm-up's async workers go, however it ends.
struct OwnContext(Arc<TenantContext>);

impl Drop for OwnContext {
    fn drop(&mut self) {
        self.0.calls.dismiss(true);
    }
}

/// Adds to `scripts` those that it has compiled, even if it fails. Gives what a snapshot can load ahead of its requests.
pub async fn run(pool: &Arc<Pool>, scripts: &mut Scripts) -> Result<Vec<Code>> {
    let context = OwnContext(pool.context.for_warmup());
    let mut instance = started(pool, &context.0, scripts, Preloading::for_warm_up()).await?;
    let mut served = serve_all(pool, &context.0, &mut instance).await;
    if served.is_ok() && pool.context.config.site.mode == Mode::Snapshot {
        served = instance.report_code().await.map_err(Into::into);
    }
    let Some(recording) = instance.end_recording() else { return served.map(|()| Vec::new()) };
    scripts.extend(recording.reusable_scripts().cloned());
    served.map(|()| recording.preloading.code)
}

struct Listed(std::vec::IntoIter<Exchange>);

impl Intake for Listed {
    type Work = Exchange;

    fn poll_next(&mut self, _: &mut Context, _: bool) -> Poll<Option<Exchange>> {
        Poll::Ready(self.0.next())
    }

    fn withdraw(&mut self) {}

    fn leave(&mut self) {}
}

async fn serve_all(pool: &Arc<Pool>, context: &Arc<TenantContext>, instance: &mut Instance) -> Result<()> {
    let config = &context.config;
    instance.boot().await?;
    let requests = (pool.images.warmup_requests)(config, &*pool.folders.open()?)?;
    for (url, request) in config.site.warmup.iter().zip(requests) {
        let admission = admit(context, &pool.images.warmups).map_err(|_| anyhow!("no room for {url}"))?;
        let (exchange, reply) = Exchange::new(request, context, admission.0);
        let serve = async { instance.serve(&mut Listed(vec![exchange].into_iter()), 1).await };
        let read = timeout(config.limits.request_time.unwrap_or(Duration::MAX), read_whole(reply));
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

/// A reader that left early would have PHP stop halfway.
async fn read_whole(reply: oneshot::Receiver<Reply>) -> Option<StatusCode> {
    let (head, body) = match reply.await.ok()? {
        Ok(page) => page.into_parts(),
        Err(status) => return Some(status),
    };
    if let Body::Stream(parts) = body {
        parts.try_for_each(async |_| Ok(())).await.ok()?;
    }
    Some(head.status)
}
