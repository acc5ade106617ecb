//! Starts the instances that a tenant keeps even when it is idle, as far as the server has room for them.
//!
//! The minimum of `workers` is a preference. An instance that nobody has asked for must not take the room of one that a
//! visitor is waiting for, so tenants take turns here, and wait while the server is short of anything.

use super::pool::Pool;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// How often the first in line looks whether the server has room again.
const ROOM_PERIOD: Duration = Duration::from_millis(500);

/// A turn lasts until the instances have started, so that the next tenant sees what they use. A slow boot ends it too.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const START_PERIOD: Duration = Duration::from_millis(2);

/// A minimum that has to give way again soon after it came back does not fit, and its own instances fill the server.
/// It then pauses for twice as long each time, so that they are not started and dismissed without end.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A minimum that has been kept for this long has fitted.
const TIME_TO_SETTLE: Duration = Duration::from_secs(120);

/// Whether a pool starts its minimum of `workers` when no request waits.
#[derive(Default)]
pub struct Minimum {
    kept_since: Option<Instant>,
    next_pause: Duration,
}

impl Minimum {
    pub fn is_kept(&self) -> bool {
        self.kept_since.is_some()
    }

    pub fn keep(&mut self) {
        self.kept_since = Some(Instant::now());
    }

    /// Gives the pause before it may come back, or `None` if it is waived already.
    pub fn waive(&mut self) -> Option<Duration> {
        let has_settled = self.kept_since.take()?.elapsed() >= TIME_TO_SETTLE;
        let pause = if has_settled { Duration::ZERO } else { self.next_pause };
        self.next_pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        Some(pause)
    }
}

pub fn start_when_there_is_room(pool: &Arc<Pool>, pause: Duration) {
    let pool = pool.clone();
    tokio::spawn(pool.closed.clone().run_until_cancelled_owned(async move {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let _turn = pool.shared.starting.acquire().await;
        while pool.shared.resources.is_mostly_used() {
            sleep(ROOM_PERIOD).await;
        }
        pool.keep_minimum();
        let started = async {
            while pool.is_starting() {
                sleep(START_PERIOD).await;
            }
        };
        let _ = timeout(LONGEST_TURN, started).await;
    }));
}
