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
    run_queues: Mutex<Lanes>,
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
        let run_queue = self.all.get_mut(&id)?;
        self.ready.remove(&(run_queue.served, id));
        self.throttled.remove(&(run_queue.paid_at, id));
        let result = change(run_queue);
        let is_in_debt = run_queue.cores.is_some() && run_queue.paid_at > Instant::now();
        run_queue.held_since.take().inspect(|since| run_queue.account.add_time(Counter::Throttled, since.elapsed()));
        run_queue.held_since = (!run_queue.waiting.is_empty()
            && (is_in_debt || run_queue.running >= run_queue.max_threads))
            .then(Instant::now);
        if !run_queue.waiting.is_empty() && run_queue.running < run_queue.max_threads {
            if is_in_debt {
                self.throttled.insert((run_queue.paid_at, id));
            } else {
                run_queue.served = run_queue.served.max(self.pace.saturating_sub(HEAD_START));
                self.ready.insert((run_queue.served, id));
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
        self.change(id, |run_queue| {
            run_queue.running += 1;
            Some((id, run_queue.waiting.pop_front()?))
        })?
    }

    fn first_in_line(&self) -> Option<(Duration, u64)> {
        let may_run =
            |id| self.running < self.cores || self.all.get(id).is_some_and(|run_queue| run_queue.running == 0);
        self.ready.iter().find(|(_, id)| may_run(id)).copied()
    }

    fn has_work(&self) -> bool {
        self.first_in_line().is_some() || !self.throttled.is_empty()
    }
}

impl Executor {
    pub fn start(cores: usize, reactor: &Handle) -> std::io::Result<Arc<Self>> {
        let run_queues = Mutex::new(Lanes { cores, ..Lanes::default() });
        let executor = Arc::new(Self { run_queues, work: Condvar::new(), reactor: reactor.clone() });
        for _ in 0..cores + SPARE_THREADS {
            executor.add_thread(&mut executor.run_queues.lock())?;
        }
        Ok(executor)
    }

    fn add_thread(self: &Arc<Self>, run_queues: &mut Lanes) -> std::io::Result<()> {
        let executor = self.clone();
        std::thread::Builder::new().name("kraal-php".into()).spawn(move || {
            let _ = rustix::process::nice(NICENESS);
            let _context = executor.reactor.enter();
            executor.serve();
        })?;
        run_queues.threads += 1;
        Ok(())
    }

    /// Runs for as long as every thread is in a poll. Whenever none of them moves on, it adds a few for the lanes that wait.
    async fn relieve(self: Arc<Self>) {
        loop {
            let polls = self.run_queues.lock().polls;
            tokio::time::sleep(STALL).await;
            let run_queues = &mut *self.run_queues.lock();
            if run_queues.running < run_queues.threads {
                run_queues.is_watched = false;
                return;
            }
            if run_queues.polls == polls && run_queues.has_work() {
                let wanted = run_queues.ready.len().clamp(1, SPARE_THREADS * run_queues.cores);
                for _ in 0..wanted.min(MAX_THREADS.saturating_sub(run_queues.threads)) {
                    if let Err(error) = self.add_thread(run_queues) {
                        tracing::warn!("all of PHP's threads are held up, and another cannot be started: {error}");
                    }
                }
            }
        }
    }

    pub fn run_queue(self: &Arc<Self>, cores: Option<f64>, account: Arc<Account>) -> Arc<RunQueue> {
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
        let run_queues = &mut *self.run_queues.lock();
        run_queues.last_id += 1;
        run_queues.all.insert(run_queues.last_id, state);
        Arc::new(RunQueue { executor: self.clone(), id: run_queues.last_id })
    }

    fn serve(self: &Arc<Self>) {
        let mut run_queues = self.run_queues.lock();
        loop {
            let Some((id, runnable)) = run_queues.next() else {
                // The threads that were added for a stall go once it is over.
                if run_queues.threads - run_queues.running > run_queues.cores + SPARE_THREADS {
                    run_queues.threads -= 1;
                    self.work.notify_one();
                    return;
                }
                match run_queues.throttled.first() {
                    Some(&(paid_at, _)) => drop(self.work.wait_until(&mut run_queues, paid_at)),
                    None => self.work.wait(&mut run_queues),
                }
                continue;
            };
            if run_queues.has_work() {
                self.work.notify_one();
            }
            let needs_watching =
                run_queues.running == run_queues.threads && !std::mem::replace(&mut run_queues.is_watched, true);
            let (start, cpu) = MutexGuard::unlocked(&mut run_queues, || {
                if needs_watching {
                    self.reactor.spawn(self.clone().relieve());
                }
                let (start, cpu) = (Instant::now(), Reading::recent().cpu);
                // The panic has been printed, and has cost its task.
                let _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
                (start, Reading::recent().cpu.saturating_sub(cpu))
            });
            run_queues.running -= 1;
            run_queues.polls += 1;
            run_queues.change(id, |run_queue| {
                run_queue.running -= 1;
                run_queue.charge(start, start.elapsed(), cpu);
            });
        }
    }
}

pub struct RunQueue {
    executor: Arc<Executor>,
    id: u64,
}

impl RunQueue {
    /// Changes the limit, for a tenant that a reload has changed.
    pub fn set_cores(&self, cores: Option<f64>) {
        self.executor.run_queues.lock().change(self.id, |run_queue| run_queue.set_cores(cores));
        self.executor.work.notify_one();
    }

    /// Puts down to the tenant what was done for it on another thread.
    pub fn charge(&self, start: Instant) {
        let time = start.elapsed();
        self.executor.run_queues.lock().change(self.id, |run_queue| run_queue.charge(start, time, time));
    }

    /// The task ends if it is dropped before it is detached.
    pub fn spawn<R: Send + 'static>(self: &Arc<Self>, future: impl Future<Output = R> + Send + 'static) -> Task<R> {
        let run_queue = self.clone();
        let schedule = move |runnable, info: ScheduleInfo| {
            let RunQueue { executor, id } = &*run_queue;
            let mut run_queues = executor.run_queues.lock();
            run_queues.change(*id, |run_queue| run_queue.waiting.push_back(runnable));
            // A task that yields leaves its own thread free to look for work.
            if !info.woken_while_running && run_queues.has_work() {
                drop(run_queues);
                executor.work.notify_one();
            }
        };
        let (runnable, task) = async_task::spawn(future, WithInfo(schedule));
        runnable.schedule();
        task
    }
}

impl Drop for RunQueue {
    /// Each of its tasks holds it, so none is waiting.
    fn drop(&mut self) {
        self.executor.run_queues.lock().all.remove(&self.id);
    }
}
