//! Raises the preemption flag of each running guest at every tick, or sooner to make way for another tenant.

use crate::memory::PreemptionFlag;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// The time slice. Each switch between instances empties the processor's caches, so a shorter one costs throughput.
const TICK: Duration = Duration::from_millis(4);

/// The time slice while a guest is near its memory limit, which it can overshoot by what it touches in one.
const SHORT_TICK: Duration = Duration::from_millis(1);
const SHORT_TICKS: u32 = 4;

/// After this many ticks with no guest running, the thread sleeps until one does.
const QUIET_TICKS: u32 = 12;

#[derive(Clone, Default)]
pub struct Ticker(Arc<Shared>);

#[derive(Default)]
struct Shared {
    guests: Mutex<Guests>,
    guest_started: Condvar,
    hurried: Condvar,
}

#[derive(Default)]
struct Guests {
    /// In the order in which they began to run.
    running: Vec<PreemptionFlag>,
    ticks: u64,
    short_ticks_left: u32,
}

impl Ticker {
    pub fn start(&self) -> std::io::Result<()> {
        let shared = self.0.clone();
        thread::Builder::new().name("kraal-ticker".into()).spawn(move || tick(&shared)).map(drop)
    }

    /// Shortens the current time slice and the next few.
    pub fn hurry(&self) {
        if std::mem::replace(&mut self.0.guests.lock().short_ticks_left, SHORT_TICKS) == 0 {
            self.0.hurried.notify_one();
        }
    }

    /// Ends the time slice of the guest that has run for the longest.
    pub fn preempt_one(&self) {
        if let Some(flag) = self.0.guests.lock().running.first() {
            flag.set(true);
        }
    }

    /// Raises `flag` at each tick during `work`. It is also raised if there has been a tick since `last_tick`, so that a
    /// guest cannot avoid being checked by running only between ticks.
    pub fn during<R>(&self, flag: &PreemptionFlag, last_tick: &mut u64, work: impl FnOnce() -> R) -> R {
        let mut guests = self.0.guests.lock();
        if guests.ticks != *last_tick {
            flag.set(true);
        }
        guests.running.push(flag.clone());
        drop(guests);
        self.0.guest_started.notify_one();
        let _running = Running { shared: &self.0, flag, last_tick };
        work()
    }
}

/// Takes a guest off the list when it is dropped, so also after a panic.
struct Running<'a> {
    shared: &'a Shared,
    flag: &'a PreemptionFlag,
    last_tick: &'a mut u64,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut guests = self.shared.guests.lock();
        guests.running.retain(|other| !other.is(self.flag));
        *self.last_tick = guests.ticks;
    }
}

fn tick(shared: &Shared) -> ! {
    let mut quiet_ticks = 0;
    let mut guests = shared.guests.lock();
    loop {
        let start = Instant::now();
        let length = |guests: &Guests| if guests.short_ticks_left > 0 { SHORT_TICK } else { TICK };
        loop {
            let end = start + length(&guests);
            if shared.hurried.wait_until(&mut guests, end).timed_out() {
                break;
            }
        }
        guests.short_ticks_left = guests.short_ticks_left.saturating_sub(1);
        guests.ticks += 1;
        for flag in &guests.running {
            flag.set(true);
        }
        quiet_ticks = if guests.running.is_empty() { quiet_ticks + 1 } else { 0 };
        if quiet_ticks == QUIET_TICKS {
            shared.guest_started.wait(&mut guests);
            quiet_ticks = 0;
        }
    }
}
