//! Starts the instances that a tenant keeps even when it is idle, as far as the server has room for them.
//!
//! The minimum of `workers` is a preference. An instance that nobody has asked for must not take the room of one that a
//! visitor is waiting for, so tenants take turns here, and wait while the server is short of anything.

use super::pool::Pool;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// How often the first in line looks whether the server has room again.
const ROOM_PERIOD: Duration = Duration::from_millis(500);

/// A turn lasts until the instances have started, so that the next tenant sees what they use. A slow boot ends it too.
const LONGEST_TURN: Duration = Duration::from_secs(1);
const START_PERIOD: Duration = Duration::from_millis(2);

pub fn start_when_there_is_room(pool: &Arc<Pool>) {
    let pool = pool.clone();
    tokio::spawn(pool.closed.clone().run_until_cancelled_owned(async move {
        let _turn = pool.shared.starting.acquire().await;
        while pool.shared.commons.is_mostly_used() {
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
