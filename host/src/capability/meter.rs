//! What an instance has used of the threads that it has run on, as the kernel counts it.

use nix::sys::resource::{UsageWho, getrusage};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

pub fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

fn thread_faults() -> u64 {
    getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |usage| usage.minor_page_faults().cast_unsigned())
}

#[derive(Default)]
pub struct Meter(Mutex<Readings>);

#[derive(Default)]
struct Readings {
    cpu: Duration,
    faults: u64,
    /// While the instance has a thread: since when, and that thread's two counts at the time.
    start: Option<(Instant, Duration, u64)>,
}

impl Meter {
    /// The other methods may be called within `work`, or between two runs, but from no other thread meanwhile.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.lock().start = Some((Instant::now(), thread_cpu(), thread_faults()));
        let result = work();
        let totals = Readings { cpu: self.cpu(), faults: self.faults(), start: None };
        *self.0.lock() = totals;
        result
    }

    pub fn cpu(&self) -> Duration {
        let readings = self.0.lock();
        readings.cpu + readings.start.map_or(Duration::ZERO, |(_, cpu, _)| thread_cpu().saturating_sub(cpu))
    }

    /// Each page that the instance has made resident has cost one, wherever that page is.
    pub fn faults(&self) -> u64 {
        let readings = self.0.lock();
        readings.faults + readings.start.map_or(0, |(_, _, faults)| thread_faults().saturating_sub(faults))
    }

    /// For how long the instance has had its thread.
    pub fn time_on_thread(&self) -> Duration {
        self.0.lock().start.map_or(Duration::ZERO, |(since, ..)| since.elapsed())
    }
}
