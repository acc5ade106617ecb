//! Chooses the connection to close when a new client arrives at the connection limit.
//!
//! Only a connection that is waiting for its client can be evicted. The address with the most such connections loses
//! its oldest, so a flood of silent connections evicts its own first. Nothing is ranked until an eviction is needed.

use crate::http::transport::activity::{Activity, Awaiting};
use crate::http::transport::fairness::Fairness;
use crate::limits::quota::Permit;
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// A connection that has been idle for less than this may have a request that the server has yet to read.
const MIN_IDLE_TIME: Duration = Duration::from_millis(100);

/// An address's newest connection has this long for its handshake and its first request.
const FIRST_REQUEST_GRACE: Duration = Duration::from_secs(1);

/// An upload can be evicted once it has paused for this long, if its address has more waiting than a browser would.
const MIN_UPLOAD_PAUSE: Duration = Duration::from_secs(2);
const CONNECTIONS_PER_BROWSER: usize = 6;

/// Ranking visits every connection, so its result is reused for this long.
const RANKING_TTL: Duration = Duration::from_millis(50);

/// The part of a connection's state that eviction needs.
pub struct TrackedConnection {
    network: IpAddr,
    pub activity: Arc<Activity>,
    /// A connection is charged to the site of its latest request.
    pub charge: Mutex<Option<SiteCharge>>,
    /// Notified when the connection is evicted. It then closes, unless it has become busy meanwhile.
    pub evicted: Notify,
}

pub struct SiteCharge {
    pub _permit: Permit,
    pub fairness: Arc<Fairness>,
}

impl TrackedConnection {
    pub fn new(address: IpAddr) -> Arc<Self> {
        let network = match address {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        };
        Arc::new(Self { network, activity: Activity::new(), charge: Mutex::default(), evicted: Notify::new() })
    }
}

/// The open connections that share one limit.
#[derive(Default)]
pub struct ConnectionTable {
    /// The key is the connection's address in memory.
    all: Mutex<HashMap<usize, Arc<TrackedConnection>>>,
    ranking: Mutex<Ranking>,
}

#[derive(Default)]
struct Ranking {
    ranked_at: Option<Instant>,
    /// Each connection, with whether it is charged to a site. The last candidate is evicted first.
    candidates: Vec<Candidate<(Weak<TrackedConnection>, bool)>>,
}

struct Candidate<T> {
    /// Its position among the waiting connections of its address, where the newest has 1.
    position: usize,
    connection: T,
}

/// Removes the connection from the table when it is dropped.
pub struct Registration<'a>(&'a ConnectionTable, usize);

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.0.all.lock().remove(&self.1);
    }
}

impl ConnectionTable {
    pub fn register(&self, tracked: &Arc<TrackedConnection>) -> Registration<'_> {
        let key = Arc::as_ptr(tracked).addr();
        self.all.lock().insert(key, tracked.clone());
        Registration(self, key)
    }

    /// Asks a connection to close. Returns false if none can be evicted.
    pub fn evict_any(&self) -> bool {
        self.evict(false)
    }

    /// Evicts a connection that is charged to a site. Its permit has been released when this returns.
    pub fn evict_charged(&self) -> bool {
        self.evict(true)
    }

    fn evict(&self, must_be_charged: bool) -> bool {
        let now = Instant::now();
        let mut ranking = self.ranking.lock();
        if ranking.ranked_at.is_none_or(|ranked_at| now > ranked_at + RANKING_TTL) {
            *ranking = Ranking { ranked_at: Some(now), candidates: self.candidates(now) };
        }
        let is_wanted =
            |Candidate { connection: (_, is_charged), .. }: &Candidate<(_, bool)>| *is_charged || !must_be_charged;
        while let Some(index) = ranking.candidates.iter().rposition(is_wanted) {
            let Candidate { position, connection: (tracked, _) } = ranking.candidates.remove(index);
            // The ranking may be stale, so the connection is checked again.
            if let Some(tracked) = tracked.upgrade()
                && let Some((awaiting, since)) = tracked.activity.awaiting()
                && is_evictable(awaiting, now.saturating_duration_since(since), position)
            {
                tracked.charge.lock().take();
                tracked.evicted.notify_one();
                return true;
            }
        }
        false
    }

    fn candidates(&self, now: Instant) -> Vec<Candidate<(Weak<TrackedConnection>, bool)>> {
        let describe = |tracked: &Arc<TrackedConnection>| {
            let (awaiting, since) = tracked.activity.awaiting()?;
            let connection = (Arc::downgrade(tracked), tracked.charge.lock().is_some());
            Some((tracked.network, awaiting, now.saturating_duration_since(since), connection))
        };
        let waiting = self.all.lock().values().filter_map(describe).collect();
        rank(waiting)
    }
}

fn is_evictable(awaiting: Awaiting, waited: Duration, position: usize) -> bool {
    match awaiting {
        Awaiting::FirstRequest if position == 1 => waited >= FIRST_REQUEST_GRACE,
        Awaiting::FirstRequest | Awaiting::NextRequest => waited >= MIN_IDLE_TIME,
        Awaiting::Body => waited >= MIN_UPLOAD_PAUSE && position > CONNECTIONS_PER_BROWSER,
    }
}

/// Takes each waiting connection with its address and how long it has waited. The last of the result is evicted first.
fn rank<T>(mut waiting: Vec<(IpAddr, Awaiting, Duration, T)>) -> Vec<Candidate<T>> {
    waiting.sort_by_key(|(_, _, waited, _)| Reverse(*waited));
    let mut counts = HashMap::<IpAddr, usize>::new();
    let mut candidates = Vec::new();
    while let Some((network, awaiting, waited, connection)) = waiting.pop() {
        let position = counts.entry(network).or_default();
        *position += 1;
        if is_evictable(awaiting, waited, *position) {
            candidates.push(Candidate { position: *position, connection });
        }
    }
    candidates.sort_by_key(|candidate| candidate.position);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn the_address_with_the_most_idle_connections_loses_its_oldest_first() {
        property::check(prop::collection::vec((0..4u8, 100..5000u64), 0..40), |mut open| {
            let describe = |&(host, millis): &(u8, u64)| {
                (IpAddr::from([192, 0, 2, host]), Awaiting::NextRequest, Duration::from_millis(millis), (host, millis))
            };
            let mut ranked = rank(open.iter().map(describe).collect());
            while let Some(Candidate { connection, .. }) = ranked.pop() {
                let count = |host| open.iter().filter(|other| other.0 == host).count();
                let expected = open.iter().map(|&(host, millis)| (count(host), millis)).max();
                prop_assert_eq!(Some((count(connection.0), connection.1)), expected);
                open.remove(open.iter().position(|other| *other == connection).expect("it is open"));
            }
            prop_assert!(open.is_empty());
            Ok(())
        });
    }

    #[test]
    fn the_addresses_of_one_ipv6_network_count_as_one() {
        let network = |address: &str| TrackedConnection::new(address.parse().expect("an address")).network;
        assert_eq!(network("2001:db8:0:1::1"), network("2001:db8:0:1:ffff::2"));
        assert_ne!(network("2001:db8:0:1::1"), network("2001:db8:0:2::1"));
    }
}
