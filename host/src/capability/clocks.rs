//! The wall clock and the monotonic clock, under WASI's names.

use crate::wit::wasi::clocks::{monotonic_clock, wall_clock};
use std::time::{Instant, SystemTime};
use wasmtime::component::HasData;

pub struct ClocksView<'a> {
    pub started: &'a Instant,
}

pub struct HasClocks;

impl HasData for HasClocks {
    type Data<'a> = ClocksView<'a>;
}

impl wall_clock::Host for ClocksView<'_> {
    fn now(&mut self) -> wall_clock::Datetime {
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        wall_clock::Datetime { seconds: time.as_secs(), nanoseconds: time.subsec_nanos() }
    }
}

impl monotonic_clock::Host for ClocksView<'_> {
    /// The clock starts with the instance, so that it does not reveal the machine's uptime.
    fn now(&mut self) -> u64 {
        self.started.elapsed().as_nanos().try_into().unwrap_or(u64::MAX)
    }
}
