//! What a request knows of its connection, and which tenant that connection counts against.

use super::eviction::{Occupant, Occupants};
use crate::config::Limit;
use crate::http::transport::fairness::Fairness;
use crate::limits::quota::Quota;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub struct ConnectionInfo {
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub is_tls: bool,
    /// The name that the client asked a certificate for.
    pub server_name: Option<String>,
    /// The tenant that is calling itself.
    pub caller: Option<String>,
    pub is_h2: AtomicBool,
    pub occupant: Arc<Occupant>,
    /// The connections that can give way to this one.
    pub rivals: Option<Arc<Occupants>>,
    pub is_dismissed: AtomicBool,
}

impl ConnectionInfo {
    /// A connection that has been refused, and counts against no tenant, may not stay. True if it is such a one.
    pub fn dismiss_if_uncounted(&self) -> bool {
        let is_uncounted = self.occupant.seat.lock().is_none();
        self.is_dismissed.store(is_uncounted, Relaxed);
        is_uncounted
    }

    pub fn new(peer: SocketAddr, local: SocketAddr, caller: Option<String>) -> Self {
        let [peer, local] = [peer, local].map(|address| SocketAddr::new(address.ip().to_canonical(), address.port()));
        Self {
            peer,
            local,
            is_tls: false,
            server_name: None,
            caller,
            is_h2: false.into(),
            occupant: Occupant::new(peer.ip()),
            rivals: None,
            is_dismissed: false.into(),
        }
    }

    /// Idle connections give way if there is no room. The error is the setting to raise.
    pub fn count_against(&self, clients: &Arc<Quota>, turns: &Arc<Fairness>) -> Result<(), Limit> {
        if self.occupant.seat.lock().as_ref().is_some_and(|(_, known)| Arc::ptr_eq(known, turns)) {
            return Ok(());
        }
        let share = loop {
            match clients.take(1) {
                Err(_) if self.rivals.as_ref().is_some_and(|rivals| rivals.evict_seated()) => {}
                taken => break taken?,
            }
        };
        *self.occupant.seat.lock() = Some((share, turns.clone()));
        Ok(())
    }
}
