//! Advances Wasmtime's epoch. At each tick, a running guest is checked against its limits and yields to others.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;
use wasmtime::Engine;

pub const TICK: Duration = Duration::from_millis(1);

/// After this many ticks with no guest running, the thread sleeps until one does.
const QUIET_TICKS: u32 = 50;

pub struct Ticker {
    activity: Arc<Activity>,
    engine: Engine,
    thread: OnceLock<Thread>,
}

#[derive(Default)]
struct Activity {
    running: AtomicUsize,
    asleep: AtomicBool,
}

impl Ticker {
    pub fn new(engine: Engine) -> Self {
        Self { activity: Arc::default(), engine, thread: OnceLock::new() }
    }

    pub fn start(&self) -> std::io::Result<()> {
        let engine = self.engine.clone();
        let activity = self.activity.clone();
        let thread = thread::Builder::new().name("kraal-ticker".into()).spawn(move || tick(&engine, &activity))?;
        self.thread.get_or_init(|| thread.thread().clone());
        Ok(())
    }

    /// Keeps the epoch advancing during `work`.
    pub fn during<R>(&self, work: impl FnOnce() -> R) -> R {
        self.activity.running.fetch_add(1, SeqCst);
        if let Some(thread) = self.thread.get().filter(|_| self.activity.asleep.load(SeqCst)) {
            thread.unpark();
        }
        let result = work();
        self.activity.running.fetch_sub(1, SeqCst);
        result
    }
}

fn tick(engine: &Engine, activity: &Activity) -> ! {
    let mut quiet_ticks = 0;
    loop {
        thread::sleep(TICK);
        engine.increment_epoch();
        quiet_ticks = if activity.running.load(SeqCst) == 0 { quiet_ticks + 1 } else { 0 };
        if quiet_ticks == QUIET_TICKS {
            // The flag is set before the last check, so a guest that starts in between is either seen or wakes the
            // thread.
            activity.asleep.store(true, SeqCst);
            if activity.running.load(SeqCst) == 0 {
                thread::park();
            }
            activity.asleep.store(false, SeqCst);
            quiet_ticks = 0;
        }
    }
}
