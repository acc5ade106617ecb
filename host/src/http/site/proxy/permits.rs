//! What a request holds of its tenant's limits while it is being passed on.

use crate::config::{Limit, Limits};
use crate::context::TenantContext;
use crate::http::site::Site;
use crate::http::transport::connection::MAX_BUFFER_BYTES;
use crate::limits::quota::{Permit, RefusalLog};
use crate::tenant::OVERLOADED;
use hyper::StatusCode;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// hyper's buffers for the upstream's connection, one in each direction.
const REQUEST_BYTES: u64 = 2 * MAX_BUFFER_BYTES as u64;

/// The two buffers of a tunnel, and roughly as much again for its task and its sockets.
const TUNNEL_BYTES: u64 = 4 * super::websocket::BUFFER_BYTES as u64;

/// Lets requests use half of `limits.connections`, so that a slow upstream leaves PHP enough to reach its database. The
/// others wait in order.
pub struct Turns(Arc<Semaphore>);

impl Turns {
    pub fn new(limits: &Limits) -> Self {
        let half = limits.connections.map_or(Semaphore::MAX_PERMITS, |all| (all as usize / 2).max(1));
        Self(Semaphore::new(half).into())
    }
}

pub struct Permits {
    /// One of `limits.connections` or of `limits.websockets`.
    _socket: Permit,
    /// The place among `limits.concurrent_requests`, and the turn. A WebSocket has neither.
    request: Option<([Permit; 2], OwnedSemaphorePermit)>,
    memory: Permit,
}

impl Permits {
    pub async fn for_request(site: &Site, turns: &Turns) -> Result<Self, StatusCode> {
        let TenantContext { config, quotas, log, .. } = &*site.tenant.context;
        let admission = site.tenant.admit()?;
        let patience = match config.web.queue_wait_timeout_ms {
            0 => config.limits.request_time.unwrap_or(Duration::MAX),
            millis => Duration::from_millis(millis.into()),
        };
        let Ok(Ok(turn)) = timeout(patience, turns.0.clone().acquire_owned()).await else {
            log.refused(Limit::Connections, "a request to pass on, since such requests hold half of the connections");
            return Err(OVERLOADED);
        };
        let socket = quotas.connections.take_for(1, log, "a request to pass on").ok_or(OVERLOADED)?;
        let memory = quotas.buffers.take_for(REQUEST_BYTES, log, "a request to pass on").ok_or(OVERLOADED)?;
        Ok(Self { _socket: socket, request: Some((admission, turn)), memory })
    }

    pub fn for_websocket(site: &Site) -> Result<Self, StatusCode> {
        let context = &*site.tenant.context;
        let take = || {
            let socket = take_websocket(context)?;
            // WebSockets cannot be evicted, so they leave a part of the site's client connections for its pages.
            site.clients.has_room(socket.quota().used().div_ceil(4))?;
            Ok(Self { _socket: socket, request: None, memory: context.quotas.buffers.take(REQUEST_BYTES)? })
        };
        take().map_err(|limit| {
            context.log.refused(limit, "a WebSocket");
            OVERLOADED
        })
    }

    /// Call it once hyper has given up the upstream's connection.
    pub fn shrink_to_tunnel(&mut self) {
        self.memory.set(TUNNEL_BYTES);
    }

    /// Counts an event stream as a WebSocket, if there is room for one. Otherwise it stays a request.
    pub fn move_to_websockets(&mut self, context: &TenantContext) {
        if self.request.is_some()
            && let Ok(socket) = take_websocket(context)
        {
            (self._socket, self.request) = (socket, None);
        }
    }
}

/// Leaves the last quarter of the tenant's buffers for its pages.
fn take_websocket(context: &TenantContext) -> Result<Permit, Limit> {
    let quotas = &context.quotas;
    if quotas.buffers.is_mostly_used() {
        return Err(Limit::Memory);
    }
    quotas.proxy.as_ref().ok_or(Limit::Websockets)?.websockets.take(1)
}
