//! Chooses the connection to close when a new client finds no room.
//!
//! Only one that is waiting for its client can be chosen. The address that has the most of those loses its oldest, so
//! a flood of silent connections pushes out its own kind first. Nothing is ranked until room is needed.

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

/// A connection that has waited for less may have a request that the server has yet to read.
const LEAST_IDLE: Duration = Duration::from_millis(100);

/// An address's newest connection has this long for its handshake and its first request.
const TIME_FOR_FIRST_REQUEST: Duration = Duration::from_secs(1);

/// An upload can be chosen when it has paused for this long, and its address has more waiting than a browser would.
const LEAST_PAUSE_IN_BODY: Duration = Duration::from_secs(2);
const CONNECTIONS_OF_A_BROWSER: usize = 6;

/// To rank takes a look at each connection, so the result is used for this long.
const RANKING_AGE: Duration = Duration::from_millis(50);

/// What others may know of a connection.
pub struct Occupant {
    network: IpAddr,
    pub activity: Arc<Activity>,
    /// The connection counts against the tenant of its latest request.
    pub seat: Mutex<Option<(Permit, Arc<Fairness>)>>,
    /// Told when the connection is to close, unless it has become busy.
    pub evicted: Notify,
}

impl Occupant {
    pub fn new(address: IpAddr) -> Arc<Self> {
        let network = match address {
            // One subscriber has a whole /64.
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        };
        Arc::new(Self { network, activity: Activity::new(), seat: Mutex::default(), evicted: Notify::new() })
    }
}

/// The open connections of one entrance.
#[derive(Default)]
pub struct Occupants {
    /// By their address in memory.
    all: Mutex<HashMap<usize, Arc<Occupant>>>,
    ranking: Mutex<Ranking>,
}

#[derive(Default)]
struct Ranking {
    made: Option<Instant>,
    /// The last is the first to go.
    candidates: Vec<Candidate<(Weak<Occupant>, bool)>>,
}

struct Candidate<T> {
    /// Its place among the waiting connections of its address, where the newest has 1.
    weight: usize,
    connection: T,
}

/// Keeps a connection listed.
pub struct Listing<'a>(&'a Occupants, usize);

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.0.all.lock().remove(&self.1);
    }
}

impl Occupants {
    pub fn list(&self, occupant: &Arc<Occupant>) -> Listing<'_> {
        let key = Arc::as_ptr(occupant).addr();
        self.all.lock().insert(key, occupant.clone());
        Listing(self, key)
    }

    /// Asks a connection to close. False if none can be spared.
    pub fn evict_any(&self) -> bool {
        self.evict(false)
    }

    /// The same, among those that count against a tenant. Its place there is free when this returns.
    pub fn evict_seated(&self) -> bool {
        self.evict(true)
    }

    fn evict(&self, must_be_seated: bool) -> bool {
        let now = Instant::now();
        let mut ranking = self.ranking.lock();
        if ranking.made.is_none_or(|made| now > made + RANKING_AGE) {
            *ranking = Ranking { made: Some(now), candidates: self.candidates(now) };
        }
        let is_wanted =
            |Candidate { connection: (_, is_seated), .. }: &Candidate<(_, bool)>| *is_seated || !must_be_seated;
        while let Some(index) = ranking.candidates.iter().rposition(is_wanted) {
            let Candidate { weight, connection: (occupant, _) } = ranking.candidates.remove(index);
            if let Some(occupant) = occupant.upgrade()
                && let Some((awaiting, since)) = occupant.activity.awaiting()
                && can_be_spared(awaiting, now.saturating_duration_since(since), weight)
            {
                occupant.seat.lock().take();
                occupant.evicted.notify_one();
                return true;
            }
        }
        false
    }

    fn candidates(&self, now: Instant) -> Vec<Candidate<(Weak<Occupant>, bool)>> {
        let describe = |occupant: &Arc<Occupant>| {
            let (awaiting, since) = occupant.activity.awaiting()?;
            let connection = (Arc::downgrade(occupant), occupant.seat.lock().is_some());
            Some((occupant.network, awaiting, now.saturating_duration_since(since), connection))
        };
        let waiting = self.all.lock().values().filter_map(describe).collect();
        rank(waiting)
    }
}

fn can_be_spared(awaiting: Awaiting, waited: Duration, weight: usize) -> bool {
    match awaiting {
        Awaiting::FirstRequest if weight == 1 => waited >= TIME_FOR_FIRST_REQUEST,
        Awaiting::FirstRequest | Awaiting::NextRequest => waited >= LEAST_IDLE,
        Awaiting::Body => waited >= LEAST_PAUSE_IN_BODY && weight > CONNECTIONS_OF_A_BROWSER,
    }
}

/// Takes each waiting connection with its address and how long it has waited. The last of the result goes first.
fn rank<T>(mut waiting: Vec<(IpAddr, Awaiting, Duration, T)>) -> Vec<Candidate<T>> {
    waiting.sort_by_key(|(_, _, waited, _)| Reverse(*waited));
    let mut counts = HashMap::<IpAddr, usize>::new();
    let mut candidates = Vec::new();
    while let Some((network, awaiting, waited, connection)) = waiting.pop() {
        let weight = counts.entry(network).or_default();
        *weight += 1;
        if can_be_spared(awaiting, waited, *weight) {
            candidates.push(Candidate { weight: *weight, connection });
        }
    }
    candidates.sort_by_key(|candidate| candidate.weight);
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
        let network = |address: &str| Occupant::new(address.parse().expect("an address")).network;
        assert_eq!(network("2001:db8:0:1::1"), network("2001:db8:0:1:ffff::2"));
        assert_ne!(network("2001:db8:0:1::1"), network("2001:db8:0:2::1"));
    }
}
