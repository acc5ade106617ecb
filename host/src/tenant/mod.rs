//! A tenant at run time: what it is granted, the requests it has admitted, and its instances.

mod member;
mod pool;

use crate::capability::Grants;
use crate::capability::http::{Exchange, Reply, Request};
use crate::capability::quota::{Quota, Share};
use crate::capability::sockets::Network;
use crate::config;
use crate::runtime::Runtime;
use anyhow::Result;
use hyper::StatusCode;
use pool::Pool;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Handle;

/// How long a request waits for an instance before it is refused.
const QUEUE_TIME: Duration = Duration::from_secs(10);

/// OxPHP's status for "Site is overloaded".
pub const OVERLOADED: StatusCode = match StatusCode::from_u16(529) {
    Ok(status) => status,
    Err(_) => unreachable!(),
};

/// What all tenants of a process share.
pub struct Shared {
    pub runtime: Arc<Runtime>,
    pub network: Arc<Network>,
    /// The threads that PHP runs on.
    pub threads: Handle,
}

pub struct Tenant {
    pub grants: Arc<Grants>,
    requests: Arc<Quota>,
    pool: Arc<Pool>,
}

/// The right to one request in flight, queued or running.
pub struct Admission([Share; 2]);

impl Tenant {
    pub fn open(config: config::Tenant, shared: &Shared) -> Result<Self> {
        let requests = Quota::new("limits.concurrent_requests", config.limits.concurrent_requests);
        let grants = Arc::new(Grants::open(config, shared.network.clone(), shared.runtime.stacks.clone())?);
        Ok(Self { pool: Pool::new(grants.clone(), shared), grants, requests })
    }

    /// Starts the least number of instances.
    pub fn start(&self) {
        self.pool.fill();
    }

    pub fn admit(&self) -> Result<Admission, StatusCode> {
        let Grants { log, stacks, .. } = &*self.grants;
        let request = self.requests.take_one(log, "a request").ok_or(OVERLOADED)?;
        Ok(Admission([request, stacks.take_one(log, "a native stack").ok_or(OVERLOADED)?]))
    }

    pub async fn serve(&self, request: Request, Admission(shares): Admission) -> Reply {
        let (exchange, mut reply) = Exchange::new(request, &self.grants, shares);
        let ticket = self.pool.enqueue(exchange);
        let reply = match tokio::time::timeout(QUEUE_TIME, &mut reply).await {
            Ok(reply) => reply,
            Err(_) if ticket.cancel() => {
                self.grants.log.limit_reached("workers", format_args!("no instance was free for {QUEUE_TIME:?}"));
                return Err(OVERLOADED);
            }
            Err(_) => reply.await,
        };
        reply.unwrap_or(Err(StatusCode::SERVICE_UNAVAILABLE))
    }

    /// Waits until the requests in flight have ended and the worker scripts have run to their ends.
    pub async fn stop(&self) {
        self.pool.close().await;
    }
}
