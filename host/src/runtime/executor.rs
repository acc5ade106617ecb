//! The threads that PHP runs on, and the fair scheduling of tenants on them.
//!
//! Each tenant has a run queue. A free thread takes one poll from the queue that has had the least time, and the
//! tick keeps a poll to a few milliseconds. So tenants get equal shares, however many instances each has. A tenant that
//! wakes does not wait for the tick, but preempts a guest at once. Timers and sockets are driven by the HTTP threads,
//! which no guest can block.
//!
//! A poll that waits for the disk can take far longer. So a few spare threads serve the queues that have no thread at
//! all, and more are started while a stalled disk blocks them all.

use super::Runtime;
use super::ticker::Ticker;
use crate::limits::meter::ThreadUsage;
use crate::telemetry::{Account, Counter};
use async_task::{Runnable, ScheduleInfo, Task, WithInfo};
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

/// The most credit that a queue can build up by idling, and so how long it has priority when it wakes.
const MAX_IDLE_CREDIT: Duration = Duration::from_millis(10);

/// A tenant with a CPU limit may save up this period's worth of its limit, and spend it at once.
const BURST: Duration = Duration::from_millis(100);

/// PHP's threads have a lower priority, so that the HTTP threads and the ticker never wait for a guest's time slice.
const NICENESS: i32 = 5;

const SPARE_THREADS: usize = 2;

/// If every thread is in a poll and none has ended for this long, they are taken to be waiting for a disk.
const STALL_TIMEOUT: Duration = Duration::from_millis(50);

/// One tenant can block only a few threads. This bounds the case of thousands of tenants on one stalled disk.
const MAX_THREADS: usize = 4096;

pub struct Executor {
    queues: Mutex<Queues>,
    work: Condvar,
    reactor: Handle,
    ticker: Ticker,
}

#[derive(Default)]
struct Queues {
    all: HashMap<u64, QueueState>,
    last_id: u64,
    /// The queues that could use a thread, by their virtual runtime.
    ready: BTreeSet<(Duration, u64)>,
    /// The queues that have work but are over their CPU limit, by when they may run again.
    throttled: BTreeSet<(Instant, u64)>,
    /// The highest virtual runtime at which any queue has been picked. A queue that wakes catches up with it.
    clock: Duration,
    /// How many threads are in a poll.
    running: usize,
    /// How many threads may run at once, not counting the spare ones.
    cores: usize,
    threads: usize,
    /// How many polls have ended. `Executor::watch_for_stall` compares it over time.
    polls: u64,
    /// Whether `Executor::watch_for_stall` is running.
    is_watched: bool,
}

struct QueueState {
    waiting: VecDeque<Runnable>,
    /// The time for which the queue has held threads, whether it computed or waited for the disk.
    vruntime: Duration,
    running: usize,
    max_threads: usize,
    /// The CPU limit, if it is fractional. `max_threads` alone enforces a whole number of cores.
    cores: Option<f64>,
    /// When the CPU limit will have made up for the time that the queue has used.
    throttled_until: Instant,
    /// Since when the CPU limit has kept some of the queue's work waiting. It is for the metrics.
    throttled_since: Option<Instant>,
    account: Arc<Account>,
}

impl QueueState {
    fn new(cores: Option<f64>, account: Arc<Account>) -> Self {
        let mut state = Self {
            waiting: VecDeque::new(),
            vruntime: Duration::ZERO,
            running: 0,
            max_threads: 0,
            cores: None,
            throttled_until: Instant::now(),
            throttled_since: None,
            account,
        };
        state.set_cores(cores);
        state
    }

    #[expect(clippy::cast_possible_truncation, reason = "a number of cores is small")]
    fn set_cores(&mut self, cores: Option<f64>) {
        self.max_threads = cores.map_or(usize::MAX, |cores| cores.ceil() as usize);
        self.cores = cores.filter(|cores| cores.fract() > 0.0);
    }

    fn charge(&mut self, start: Instant, time: Duration, cpu: Duration) {
        self.account.add_cpu(cpu, start + time);
        self.vruntime += time;
        if let Some(cores) = self.cores {
            self.throttled_until =
                self.throttled_until.max(start.checked_sub(BURST).unwrap_or(start)) + cpu.div_f64(cores);
        }
    }
}

impl Queues {
    /// Changes a queue, and then files it as ready, throttled or neither.
    fn change<R>(&mut self, id: u64, change: impl FnOnce(&mut QueueState) -> R) -> Option<R> {
        let queue = self.all.get_mut(&id)?;
        self.ready.remove(&(queue.vruntime, id));
        self.throttled.remove(&(queue.throttled_until, id));
        let result = change(queue);
        let is_over_limit = queue.cores.is_some() && queue.throttled_until > Instant::now();
        if let Some(since) = queue.throttled_since.take() {
            queue.account.add_time(Counter::Throttled, since.elapsed());
        }
        if !queue.waiting.is_empty() && (is_over_limit || queue.running >= queue.max_threads) {
            queue.throttled_since = Some(Instant::now());
        }
        if !queue.waiting.is_empty() && queue.running < queue.max_threads {
            if is_over_limit {
                self.throttled.insert((queue.throttled_until, id));
            } else {
                queue.vruntime = queue.vruntime.max(self.clock.saturating_sub(MAX_IDLE_CREDIT));
                self.ready.insert((queue.vruntime, id));
            }
        }
        Some(result)
    }

    fn next(&mut self) -> Option<(u64, Runnable)> {
        while let Some(&(_, id)) =
            self.throttled.first().filter(|(throttled_until, _)| *throttled_until <= Instant::now())
        {
            self.change(id, |_| ());
        }
        let (vruntime, id) = self.first_ready()?;
        self.clock = self.clock.max(vruntime);
        self.running += 1;
        self.change(id, |queue| {
            queue.running += 1;
            Some((id, queue.waiting.pop_front()?))
        })?
    }

    /// The ready queue that has had the least time. A spare thread serves only a queue that has no other thread.
    fn first_ready(&self) -> Option<(Duration, u64)> {
        let may_run = |id| self.running < self.cores || self.all.get(id).is_some_and(|queue| queue.running == 0);
        self.ready.iter().find(|(_, id)| may_run(id)).copied()
    }

    /// Whether a queue that has just woken should take a core from another: all are in use, it has none, and it has
    /// had no more time than the others.
    fn should_preempt_for(&self, id: u64) -> bool {
        let is_waiting = |queue: &QueueState| {
            queue.running == 0 && queue.vruntime <= self.clock && self.ready.contains(&(queue.vruntime, id))
        };
        self.running >= self.cores && self.all.get(&id).is_some_and(is_waiting)
    }

    fn has_work(&self) -> bool {
        self.first_ready().is_some() || !self.throttled.is_empty()
    }
}

impl Executor {
    pub fn start(cores: usize, reactor: &Handle, runtime: &Runtime) -> std::io::Result<Arc<Self>> {
        let queues = Mutex::new(Queues { cores, ..Queues::default() });
        let executor =
            Arc::new(Self { queues, work: Condvar::new(), reactor: reactor.clone(), ticker: runtime.ticker.clone() });
        for _ in 0..cores + SPARE_THREADS {
            executor.add_thread(&mut executor.queues.lock())?;
        }
        Ok(executor)
    }

    fn add_thread(self: &Arc<Self>, queues: &mut Queues) -> std::io::Result<()> {
        let executor = self.clone();
        std::thread::Builder::new().name("kraal-php".into()).spawn(move || {
            let _ = rustix::process::nice(NICENESS);
            let _context = executor.reactor.enter();
            executor.serve();
        })?;
        queues.threads += 1;
        Ok(())
    }

    /// Runs for as long as every thread is in a poll. Whenever no poll ends in time, it adds threads for the waiting
    /// queues.
    async fn watch_for_stall(self: Arc<Self>) {
        loop {
            let polls = self.queues.lock().polls;
            tokio::time::sleep(STALL_TIMEOUT).await;
            let queues = &mut *self.queues.lock();
            if queues.running < queues.threads {
                queues.is_watched = false;
                return;
            }
            if queues.polls == polls && queues.has_work() {
                let wanted = queues.ready.len().clamp(1, SPARE_THREADS * queues.cores);
                for _ in 0..wanted.min(MAX_THREADS.saturating_sub(queues.threads)) {
                    if let Err(error) = self.add_thread(queues) {
                        tracing::warn!("all of PHP's threads are held up, and another cannot be started: {error}");
                    }
                }
            }
        }
    }

    pub fn run_queue(self: &Arc<Self>, cores: Option<f64>, account: Arc<Account>) -> Arc<RunQueue> {
        let queues = &mut *self.queues.lock();
        queues.last_id += 1;
        queues.all.insert(queues.last_id, QueueState::new(cores, account));
        Arc::new(RunQueue { executor: self.clone(), id: queues.last_id })
    }

    fn serve(self: &Arc<Self>) {
        let mut queues = self.queues.lock();
        loop {
            let Some((id, runnable)) = queues.next() else {
                // The threads that were added for a stall exit once it is over.
                if queues.threads - queues.running > queues.cores + SPARE_THREADS {
                    queues.threads -= 1;
                    self.work.notify_one();
                    return;
                }
                match queues.throttled.first() {
                    Some(&(throttled_until, _)) => drop(self.work.wait_until(&mut queues, throttled_until)),
                    None => self.work.wait(&mut queues),
                }
                continue;
            };
            if queues.has_work() {
                self.work.notify_one();
            }
            let needs_watching = queues.running == queues.threads && !std::mem::replace(&mut queues.is_watched, true);
            let (start, cpu) = MutexGuard::unlocked(&mut queues, || {
                if needs_watching {
                    self.reactor.spawn(self.clone().watch_for_stall());
                }
                let start = Instant::now();
                let cpu = ThreadUsage::recent().cpu;
                // The panic hook has printed the panic, and only its task is lost.
                let _ = catch_unwind(AssertUnwindSafe(|| runnable.run()));
                (start, ThreadUsage::recent().cpu.saturating_sub(cpu))
            });
            queues.running -= 1;
            queues.polls += 1;
            queues.change(id, |queue| {
                queue.running -= 1;
                queue.charge(start, start.elapsed(), cpu);
            });
        }
    }
}

/// One tenant's share of the executor.
pub struct RunQueue {
    executor: Arc<Executor>,
    id: u64,
}

impl RunQueue {
    /// Changes the CPU limit, after a reload.
    pub fn set_cores(&self, cores: Option<f64>) {
        self.executor.queues.lock().change(self.id, |queue| queue.set_cores(cores));
        self.executor.work.notify_one();
    }

    /// Charges the tenant for work that another thread has done for it since `start`.
    pub fn charge(&self, start: Instant) {
        let time = start.elapsed();
        self.executor.queues.lock().change(self.id, |queue| queue.charge(start, time, time));
    }

    /// Dropping the returned task cancels it, unless it has been detached.
    pub fn spawn<R: Send + 'static>(self: &Arc<Self>, future: impl Future<Output = R> + Send + 'static) -> Task<R> {
        let queue = self.clone();
        let schedule = move |runnable, info: ScheduleInfo| {
            let RunQueue { executor, id } = &*queue;
            let mut queues = executor.queues.lock();
            queues.change(*id, |queue| queue.waiting.push_back(runnable));
            // A task that yields frees its own thread, so no other needs waking.
            if !info.woken_while_running && queues.has_work() {
                let should_preempt = queues.should_preempt_for(*id);
                drop(queues);
                if should_preempt {
                    executor.ticker.preempt_one();
                }
                executor.work.notify_one();
            }
        };
        let (runnable, task) = async_task::spawn(future, WithInfo(schedule));
        runnable.schedule();
        task
    }
}

impl Drop for RunQueue {
    /// Each task holds its queue alive, so the queue is empty by now.
    fn drop(&mut self) {
        self.executor.queues.lock().all.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: Duration = Duration::from_millis(1);

    /// Each tenant is given as its CPU limit and its number of waiting tasks. Its ID is its index.
    fn queues(cores: usize, tenants: &[(Option<f64>, usize)]) -> Queues {
        let mut queues = Queues { cores, ..Queues::default() };
        for (id, &(limit, tasks)) in (0..).zip(tenants) {
            queues.all.insert(id, QueueState::new(limit, Account::of("executor-test")));
            for _ in 0..tasks {
                let (runnable, task) = async_task::spawn(async {}, |_| {});
                task.detach();
                queues.change(id, |queue| queue.waiting.push_back(runnable));
            }
        }
        queues
    }

    #[test]
    fn tenants_get_equal_time_however_many_tasks_each_has() {
        let mut queues = queues(1, &[(None, 100), (None, 10)]);
        let mut polls = [0; 2];
        for _ in 0..20 {
            let (id, _) = queues.next().expect("both have work");
            polls[usize::from(id == 1)] += 1;
            queues.running -= 1;
            queues.change(id, |queue| {
                queue.running -= 1;
                queue.charge(Instant::now(), POLL, POLL);
            });
        }
        assert_eq!(polls, [10, 10]);
    }

    #[test]
    fn a_spare_thread_serves_only_a_tenant_that_has_no_thread() {
        let mut queues = queues(1, &[(None, 3), (None, 3)]);
        assert_eq!([(); 3].map(|()| queues.next().map(|(id, _)| id)), [Some(0), Some(1), None]);
    }

    #[test]
    fn only_a_tenant_with_no_thread_preempts_and_only_when_no_core_is_free() {
        let mut queues = queues(1, &[(None, 3), (None, 3), (None, 0)]);
        assert!(!queues.should_preempt_for(1));
        queues.next();
        assert_eq!([0, 1, 2].map(|id| queues.should_preempt_for(id)), [false, true, false]);
        queues.change(1, |queue| queue.charge(Instant::now(), POLL, POLL));
        assert!(!queues.should_preempt_for(1));
    }

    #[test]
    fn a_tenant_holds_no_more_threads_than_its_limit() {
        let mut queues = queues(8, &[(Some(1.5), 3)]);
        assert_eq!([(); 3].map(|()| queues.next().is_some()), [true, true, false]);
    }
}
