//! The threads that PHP runs on, and who gets them.
//!
//! Each tenant has a lane. A free thread serves the lane that has had the least, for one poll, which a tick keeps to
//! about a millisecond. So tenants share equally, however many instances each has. Timers and sockets are watched by
//! the HTTP threads, which no guest can hold up.
//!
//! A poll that waits for the disk can take far longer. So there are spare threads, for the lanes that have none,
//! and more are started while a disk that has stalled holds them all.

use crate::limits::meter::Reading;
use crate::telemetry::{Account, Counter};
use async_task::{Runnable, ScheduleInfo, Task, WithInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

/// How far behind the others a lane can fall by idling, and so how long it is preferred when it wakes.
const HEAD_START: Duration = Duration::from_millis(10);

/// A tenant may use its cores' worth of this time at once, if it has left it unused.
const BURST: Duration = Duration::from_millis(100);

/// The HTTP threads and the ticker do little, and must not wait for a guest to use up its time slice.
const NICENESS: i32 = 5;

const SPARE_THREADS: usize = 2;

/// If every thread is in a poll and none has ended for this long, they are taken to be waiting for a disk.
const STALL: Duration = Duration::from_millis(50);

/// Each lane can hold only a few, so this is for thousands of tenants on one stalled disk.
const MAX_THREADS: usize = 4096;

pub struct Executor {
    lanes: Mutex<Lanes>,
    work: Condvar,
    reactor: Handle,
}

#[derive(Default)]
struct Lanes {
    all: HashMap<u64, LaneState>,
    last_id: u64,
    /// Those that could take a thread, by how much they have had.
    ready: BTreeSet<(Duration, u64)>,
    /// Those that could but for their debt, by when it is paid.
    throttled: BTreeSet<(Instant, u64)>,
    /// How much the lane that was served last had had.
    pace: Duration,
    /// The threads that are in a poll, and how many of all are not spare.
    running: usize,
    cores: usize,
    threads: usize,
    /// How many polls have ended, and whether `Executor::relieve` is watching that number.
    polls: u64,
    is_watched: bool,
}

struct LaneState {
    waiting: VecDeque<Runnable>,
    /// The time for which it has held threads, whether it computed or waited for the disk.
    served: Duration,
    running: usize,
    max_threads: usize,
    /// Its limit, if that is less than all the threads that it may hold.
    cores: Option<f64>,
    /// When its limit will have made up for what it has used.
    paid_at: Instant,
    /// Since when its limit has kept some of its work waiting.
    held_since: Option<Instant>,
    account: Arc<Account>,
}

impl LaneState {
    #[expect(clippy::cast_possible_truncation, reason = "a number of cores is small")]
    fn set_cores(&mut self, cores: Option<f64>) {
        self.max_threads = cores.map_or(usize::MAX, |cores| cores.ceil() as usize);
        self.cores = cores.filter(|cores| cores.fract() > 0.0);
    }

    fn charge(&mut self, start: Instant, time: Duration, cpu: Duration) {
        self.account.add_cpu(cpu, start + time);
        self.served += time;
        if let Some(cores) = self.cores {
            self.paid_at = self.paid_at.max(start.checked_sub(BURST).unwrap_or(start)) + cpu.div_f64(cores);
        }
    }
}

impl Lanes {
    /// Changes a lane, and then lists it where it belongs.
    fn change<R>(&mut self, id: u64, change: impl FnOnce(&mut LaneState) -> R) -> Option<R> {
        let lane = self.all.get_mut(&id)?;
        self.ready.remove(&(lane.served, id));
        self.throttled.remove(&(lane.paid_at, id));
        let result = change(lane);
        let is_in_debt = lane.cores.is_some() && lane.paid_at > Instant::now();
        lane.held_since.take().inspect(|since| lane.account.add_time(Counter::Throttled, since.elapsed()));
        lane.held_since =
            (!lane.waiting.is_empty() && (is_in_debt || lane.running >= lane.max_threads)).then(Instant::now);
        if !lane.waiting.is_empty() && lane.running < lane.max_threads {
            if is_in_debt {
                self.throttled.insert((lane.paid_at, id));
            } else {
                lane.served = lane.served.max(self.pace.saturating_sub(HEAD_START));
                self.ready.insert((lane.served, id));
            }
        }
        Some(result)
    }

    fn next(&mut self) -> Option<(u64, Runnable)> {
        while let Some(&(_, id)) = self.throttled.first().filter(|(paid_at, _)| *paid_at <= Instant::now()) {
            self.change(id, |_| ());
        }
        let (served, id) = self.first_in_line()?;
        (self.pace, self.running) = (self.pace.max(served), self.running + 1);
        self.change(id, |lane| {
            lane.running += 1;
            Some((id, lane.waiting.pop_front()?))
        })?
    }

    fn first_in_line(&self) -> Option<(Duration, u64)> {
        let may_run = |id| self.running < self.cores || self.all.get(id).is_some_and(|lane| lane.running == 0);
        self.ready.iter().find(|(_, id)| may_run(id)).copied()
    }

    fn has_work(&self) -> bool {
        self.first_in_line().is_some() || !self.throttled.is_empty()
    }
}

impl Executor {
    pub fn start(cores: usize, reactor: &Handle) -> std::io::Result<Arc<Self>> {
        let lanes = Mutex::new(Lanes { cores, ..Lanes::default() });
        let executor = Arc::new(Self { lanes, work: Condvar::new(), reactor: reactor.clone() });
        for _ in 0..cores + SPARE_THREADS {
            executor.add_thread(&mut executor.lanes.lock())?;
        }
        Ok(executor)
    }

    fn add_thread(self: &Arc<Self>, lanes: &mut Lanes) -> std::io::Result<()> {
        let executor = self.clone();
        std::thread::Builder::new().name("kraal-php".into()).spawn(move || {
            let _ = rustix::process::nice(NICENESS);
            let _context = executor.reactor.enter();
            executor.serve();
        })?;
        lanes.threads += 1;
        Ok(())
    }

    /// Runs for as long as every thread is in a poll. Whenever none of them moves on, it adds a few for the lanes that wait.
    async fn relieve(self: Arc<Self>) {
        loop {
            let polls = self.lanes.lock().polls;
            tokio::time::sleep(STALL).await;
            let lanes = &mut *self.lanes.lock();
            if lanes.running < lanes.threads {
                lanes.is_watched = false;
                return;
            }
            if lanes.polls == polls && lanes.has_work() {
                let wanted = lanes.ready.len().clamp(1, SPARE_THREADS * lanes.cores);
                for _ in 0..wanted.min(MAX_THREADS.saturating_sub(lanes.threads)) {
                    if let Err(error) = self.add_thread(lanes) {
                        tracing::warn!("all of PHP's threads are held up, and another cannot be started: {error}");
                    }
                }
            }
        }
    }

    pub fn lane(self: &Arc<Self>, cores: Option<f64>, account: Arc<Account>) -> Arc<Lane> {
        let mut state = LaneState {
            waiting: VecDeque::new(),
            served: Duration::ZERO,
            running: 0,
            max_threads: 0,
            cores: None,
            paid_at: Instant::now(),
            held_since: None,
            account,
        };
        state.set_cores(cores);
        let lanes = &mut *self.lanes.lock();
        lanes.last_id += 1;
        lanes.all.insert(lanes.last_id, state);
        Arc::new(Lane { executor: self.clone(), id: lanes.last_id })
    }

    fn serve(self: &Arc<Self>) {
        let mut lanes = self.lanes.lock();
        loop {
            let Some((id, runnable)) = lanes.next() else {
                // The threads that were added for a stall go once it is over.
                if lanes.threads - lanes.running > lanes.cores + SPARE_THREADS {
                    lanes.threads -= 1;
                    self.work.notify_one();
                    return;
                }
                match lanes.throttled.first() {
                    Some(&(paid_at, _)) => drop(self.work.wait_until(&mut lanes, paid_at)),
                    None => self.work.wait(&mut lanes),
                }
                continue;
            };
            if lanes.has_work() {
                self.work.notify_one();
            }
            let needs_watching = lanes.running == lanes.threads && !std::mem::replace(&mut lanes.is_watched, true);
            let (start, cpu) = MutexGuard::unlocked(&mut lanes, || {
                if needs_watching {
                    self.reactor.spawn(self.clone().relieve());
                }
                let (start, cpu) = (Instant::now(), Reading::recent().cpu);
                // The panic has been printed, and has cost its task.
                let _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
                (start, Reading::recent().cpu.saturating_sub(cpu))
            });
            lanes.running -= 1;
            lanes.polls += 1;
            lanes.change(id, |lane| {
                lane.running -= 1;
                lane.charge(start, start.elapsed(), cpu);
            });
        }
    }
}

pub struct Lane {
    executor: Arc<Executor>,
    id: u64,
}

impl Lane {
    /// Changes the limit, for a tenant that a reload has changed.
    pub fn set_cores(&self, cores: Option<f64>) {
        self.executor.lanes.lock().change(self.id, |lane| lane.set_cores(cores));
        self.executor.work.notify_one();
    }

    /// Puts down to the tenant what was done for it on another thread.
    pub fn charge(&self, start: Instant) {
        let time = start.elapsed();
        self.executor.lanes.lock().change(self.id, |lane| lane.charge(start, time, time));
    }

    /// The task ends if it is dropped before it is detached.
    pub fn spawn<R: Send + 'static>(self: &Arc<Self>, future: impl Future<Output = R> + Send + 'static) -> Task<R> {
        let lane = self.clone();
        let schedule = move |runnable, info: ScheduleInfo| {
            let Lane { executor, id } = &*lane;
            let mut lanes = executor.lanes.lock();
            lanes.change(*id, |lane| lane.waiting.push_back(runnable));
            // A task that yields leaves its own thread free to look for work.
            if !info.woken_while_running && lanes.has_work() {
                drop(lanes);
                executor.work.notify_one();
            }
        };
        let (runnable, task) = async_task::spawn(future, WithInfo(schedule));
        runnable.schedule();
        task
    }
}

impl Drop for Lane {
    /// Each of its tasks holds it, so none is waiting.
    fn drop(&mut self) {
        self.executor.lanes.lock().all.remove(&self.id);
    }
}
