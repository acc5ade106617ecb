//! What a request knows about its connection, and which site that connection is charged to.

use super::eviction::{ConnectionTable, SiteCharge, TrackedConnection};
use crate::config::Limit;
use crate::http::transport::fairness::Fairness;
use crate::limits::quota::Quota;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct ConnectionInfo {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    /// The name that the client sent in its TLS handshake (SNI).
    pub server_name: Option<String>,
    /// Set if this is a tenant's connection to its own site: the name of that tenant.
    pub caller: Option<String>,
    pub(super) is_rejected: AtomicBool,
    /// False until the first request has arrived.
    pub(super) is_http_2: AtomicBool,
    pub(super) tracked: Arc<TrackedConnection>,
    /// The connections that may be evicted to make room for this one.
    pub(super) evictable: Option<Arc<ConnectionTable>>,
    /// What takes the connection over after a 101 response.
    pub(super) tunnel: Mutex<Option<BoxFuture<'static, ()>>>,
}

impl ConnectionInfo {
    pub fn new(peer: SocketAddr, local: SocketAddr, caller: Option<String>) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self {
            peer,
            local,
            is_tls: false,
            server_name: None,
            caller,
            is_rejected: false.into(),
            is_http_2: false.into(),
            tracked: TrackedConnection::new(peer.ip()),
            evictable: None,
            tunnel: Mutex::default(),
        }
    }

    /// Whether a body goes to the client as it is, neither encrypted nor cut into frames.
    pub fn is_plain_http_1(&self) -> bool {
        !self.is_tls && !self.is_http_2.load(Relaxed)
    }

    /// Charges the connection to a site's quota, and evicts idle connections if that is full. The error is the setting
    /// to raise. A site is recognized by its `fairness`, so further requests for the same site cost nothing.
    pub fn charge_to_site(&self, quota: &Arc<Quota>, fairness: &Arc<Fairness>) -> Result<(), Limit> {
        if self.tracked.charge.lock().as_ref().is_some_and(|charge| Arc::ptr_eq(&charge.fairness, fairness)) {
            return Ok(());
        }
        let permit = loop {
            match quota.take(1) {
                Err(_) if self.evictable.as_ref().is_some_and(|table| table.evict_charged()) => {}
                taken => break taken?,
            }
        };
        *self.tracked.charge.lock() = Some(SiteCharge { _permit: permit, fairness: fairness.clone() });
        Ok(())
    }

    /// Call this when a request has reached no site. If the connection is charged to none either, no site's quota
    /// limits it, so it is marked for closing, and this returns true.
    pub fn reject_if_uncharged(&self) -> bool {
        let is_uncharged = self.tracked.charge.lock().is_none();
        self.is_rejected.store(is_uncharged, Relaxed);
        is_uncharged
    }
}
