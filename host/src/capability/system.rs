//! Clocks and random numbers, under WASI's names.

use super::wit::wasi::clocks::{monotonic_clock, wall_clock};
use super::wit::wasi::random::random;
use crate::runtime::State;
use std::time::SystemTime;

impl wall_clock::Host for State {
    fn now(&mut self) -> wall_clock::Datetime {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        wall_clock::Datetime { seconds: time.as_secs(), nanoseconds: time.subsec_nanos() }
    }
}

impl monotonic_clock::Host for State {
    /// It starts with the instance, and so does not tell how long the machine has been up.
    fn now(&mut self) -> u64 {
        self.started.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
    }
}

impl random::Host for State {
    fn get_random_u64(&mut self) -> u64 {
        rand::random()
    }
}
