//! What an instance has used of the threads that it has run on, as the kernel counts it.

use nix::sys::resource::{UsageWho, getrusage};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// A reading takes two system calls, and a small request would make five. So one is used again for this long.
const RECENT: Duration = Duration::from_micros(25);

/// The current thread's counts.
#[derive(Clone, Copy)]
pub struct Reading {
    at: Instant,
    pub cpu: Duration,
    faults: u64,
}

thread_local! {
    static LAST: Cell<Option<Reading>> = const { Cell::new(None) };
}

/// A write to a page of an image that has to be read from disk first counts only as a major fault.
pub fn thread_faults() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_THREAD);
    usage.map_or(0, |usage| (usage.minor_page_faults() + usage.major_page_faults()).cast_unsigned())
}

impl Reading {
    fn fresh() -> Self {
        let cpu = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        let reading = Self { at: Instant::now(), cpu, faults: thread_faults() };
        LAST.set(Some(reading));
        reading
    }

    pub fn recent() -> Self {
        LAST.get().filter(|last| last.at.elapsed() < RECENT).unwrap_or_else(Self::fresh)
    }
}

#[derive(Default)]
pub struct Meter(Mutex<Totals>);

#[derive(Clone, Copy, Default)]
struct Totals {
    cpu: Duration,
    faults: u64,
    /// While the instance has a thread.
    start: Option<Reading>,
}

impl Meter {
    /// The other methods may be called within `work`, or between two runs, but from no other thread meanwhile.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.lock().start = Some(Reading::recent());
        let result = work();
        // With an older reading, what the guest did last would be free.
        let totals = self.totals(Reading::fresh);
        *self.0.lock() = totals;
        result
    }

    fn totals(&self, read: fn() -> Reading) -> Totals {
        let totals = *self.0.lock();
        let Some((start, now)) = totals.start.map(|start| (start, read())) else { return totals };
        let (cpu, faults) = (now.cpu.saturating_sub(start.cpu), now.faults.saturating_sub(start.faults));
        Totals { cpu: totals.cpu + cpu, faults: totals.faults + faults, start: None }
    }

    pub fn cpu(&self) -> Duration {
        self.totals(Reading::recent).cpu
    }

    /// Each page that the instance has made resident has cost one, wherever that page is.
    pub fn faults(&self) -> u64 {
        self.totals(Reading::recent).faults
    }

    /// For how long the instance has had its thread.
    pub fn time_on_thread(&self) -> Duration {
        self.0.lock().start.map_or(Duration::ZERO, |start| start.at.elapsed())
    }
}
