//! What a connection does after it has switched protocols.
//!
//! That work stays in the connection's task. So it still counts against `max_connections` and its site's share of them,
//! takes turns with other sites, and is waited for in a drain.

use super::ConnectionInfo;
use crate::http::transport::fairness::FairnessWaiter;
use futures_util::future::poll_fn;
use std::task::ready;

impl ConnectionInfo {
    /// Sets the work that starts once a 101 response has been sent. It must apply its own timeouts, and must not hold
    /// this connection.
    pub fn continue_with(&self, tunnel: impl Future<Output = ()> + Send + 'static) {
        *self.tunnel.lock() = Some(Box::pin(tunnel));
    }
}

/// Returns at once unless the connection has switched protocols.
pub async fn run(info: &ConnectionInfo) {
    let Some(mut tunnel) = info.tunnel.lock().take() else { return };
    // A connection with a request in flight is not evicted.
    let _in_flight = info.tracked.activity.begin_request();
    let fairness = info.tracked.charge.lock().as_ref().map(|charge| charge.fairness.clone());
    let mut waiter = FairnessWaiter::default();
    poll_fn(|cx| {
        ready!(waiter.poll_turn(fairness.clone(), cx));
        tunnel.as_mut().poll(cx)
    })
    .await;
}
