//! The quotas of a tenant that passes paths on to other servers.

use super::quota::Quota;
use crate::config::{Limit, Limits};
use std::sync::Arc;

pub struct ProxyQuotas {
    /// WebSockets and event streams. They stay open for hours, so they take nothing that the site's pages need.
    pub websockets: Arc<Quota>,
    /// The daemons' ends of the connections that are passed to them. A daemon can keep its end after the client has
    /// left, or never accept it, so these have a count of their own.
    pub daemon_sockets: Arc<Quota>,
}

impl ProxyQuotas {
    pub(super) fn new(limits: &Limits, descriptors: &Arc<Quota>, previous: Option<&Self>) -> Self {
        let part = |limit: Option<u64>, old| {
            Arc::new(Quota::new(Limit::Websockets, limit).within(descriptors).continuing(old))
        };
        let websockets = limits.websockets.map(u64::from);
        let all = websockets.zip(limits.connections).map(|(websockets, others)| websockets + u64::from(others));
        Self {
            websockets: part(websockets, previous.map(|old| &old.websockets)),
            daemon_sockets: part(all, previous.map(|old| &old.daemon_sockets)),
        }
    }
}
