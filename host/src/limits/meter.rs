//! Measures the CPU time and the page faults of an instance, across the threads that it runs on.

use nix::sys::resource::{UsageWho, getrusage};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// A sample takes two system calls, and a small request would take five samples. So a sample is reused for this long.
const RECENT: Duration = Duration::from_micros(25);

/// A sample of the current thread's CPU time and page faults.
#[derive(Clone, Copy)]
pub struct ThreadUsage {
    at: Instant,
    pub cpu: Duration,
    faults: u64,
}

thread_local! {
    static LAST: Cell<Option<ThreadUsage>> = const { Cell::new(None) };
}

/// Counts minor and major faults together: a write to an image page that must first be read from disk is only a major
/// one.
pub fn thread_faults() -> u64 {
    let usage = getrusage(UsageWho::RUSAGE_THREAD);
    usage.map_or(0, |usage| (usage.minor_page_faults() + usage.major_page_faults()).cast_unsigned())
}

impl ThreadUsage {
    fn fresh() -> Self {
        let cpu = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        let sample = Self { at: Instant::now(), cpu, faults: thread_faults() };
        LAST.set(Some(sample));
        sample
    }

    /// Returns this thread's last sample if it is recent enough, or else takes a new one.
    pub fn recent() -> Self {
        LAST.get().filter(|last| last.at.elapsed() < RECENT).unwrap_or_else(Self::fresh)
    }
}

/// One instance's running totals.
#[derive(Default)]
pub struct Meter(Mutex<Totals>);

#[derive(Clone, Copy, Default)]
struct Totals {
    cpu: Duration,
    faults: u64,
    /// The sample from the start of the current run. `None` between runs.
    start: Option<ThreadUsage>,
}

impl Meter {
    /// Runs `work`, and adds what it uses to the totals. While it runs, the other methods may be called only from this
    /// thread.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
        self.0.lock().start = Some(ThreadUsage::recent());
        let result = work();
        // A reused sample would leave the guest's last work uncharged.
        let totals = self.totals(ThreadUsage::fresh);
        *self.0.lock() = totals;
        result
    }

    fn totals(&self, read: fn() -> ThreadUsage) -> Totals {
        let totals = *self.0.lock();
        let Some(start) = totals.start else { return totals };
        let now = read();
        Totals {
            cpu: totals.cpu + now.cpu.saturating_sub(start.cpu),
            faults: totals.faults + now.faults.saturating_sub(start.faults),
            start: None,
        }
    }

    pub fn cpu(&self) -> Duration {
        self.totals(ThreadUsage::recent).cpu
    }

    /// Returns the instance's page faults. Every page that it has made resident, on a stack or in its memory, caused
    /// one.
    pub fn faults(&self) -> u64 {
        self.totals(ThreadUsage::recent).faults
    }

    /// Like [`Self::faults`], but never from a reused sample. `None` between runs, when faults are not counted.
    pub fn exact_faults(&self) -> Option<u64> {
        let is_running = self.0.lock().start.is_some();
        is_running.then(|| self.totals(ThreadUsage::fresh).faults)
    }

    /// Returns how long the current run has lasted.
    pub fn time_on_thread(&self) -> Duration {
        self.0.lock().start.map_or(Duration::ZERO, |start| start.at.elapsed())
    }
}
