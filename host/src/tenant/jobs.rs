//! Runs a tenant's `cron` jobs and `daemons` on PHP's command line, within the same limits as its requests.

use super::generation::Generation;
use super::job_gate::{JobGate, Running, job_id};
use super::job_lease::{JobLease, run_in_turn};
use crate::capability::process::{Background, Program, Role};
use crate::capability::signals::shell_status;
use crate::cluster::{Claim, Cluster};
use crate::config::JobKind;
use crate::limits::deadline::TaskLimits;
use crate::telemetry::tenant_log;
use anyhow::Result;
use chrono::{DateTime, Utc};
use croner::Cron;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// The pause before a daemon is restarted. It doubles each time that the daemon fails within the longest pause.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Scheduled runs are spread over this much time for each job on the server, so that a few jobs all start promptly.
const SPREAD_PER_JOB: Duration = Duration::from_millis(500);

const MINUTE: Duration = Duration::from_secs(60);

/// How long a job's lock is kept for a successor that has yet to start.
const LOCK_LINGER: Duration = Duration::from_secs(10);

/// The name of a tenant's state, a job's arguments, and its number among the tenant's jobs with those arguments.
type JobKey = (String, Vec<String>, usize);

static LOCKS: Mutex<BTreeMap<JobKey, Weak<JobLock>>> = Mutex::new(BTreeMap::new());

/// Shared by the same job in all generations of a tenant, so that a reload neither overlaps its runs nor misses one.
struct JobLock {
    key: JobKey,
    id: i64,
    /// Only the generation that holds this runs the job.
    turn: tokio::sync::Mutex<()>,
    progress: Mutex<Progress>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Progress {
    /// A checksum of the schedule, once the job has had one.
    schedule: Option<u32>,
    /// The Unix time up to which the schedule has been followed.
    followed_until: i64,
    /// Whether the jobs that this one may have replaced have ended.
    #[serde(default)]
    has_waited: bool,
}

/// The progress of each job, by its ID.
pub type Schedules = BTreeMap<i64, Progress>;

fn all_locks() -> Vec<Arc<JobLock>> {
    LOCKS.lock().values().filter_map(Weak::upgrade).collect()
}

/// For a successor. Call it after all generations have been closed, when no further run can begin.
pub fn schedules() -> Schedules {
    all_locks().into_iter().map(|lock| (lock.id, *lock.progress.lock())).collect()
}

/// Continues the schedules of a predecessor. Call it before the gate opens. One that is unknown starts now, since the
/// predecessor may have run the job until now with other arguments.
pub fn continue_schedules(schedules: Option<&Schedules>) {
    for lock in all_locks() {
        let progress = &mut *lock.progress.lock();
        match schedules.and_then(|schedules| schedules.get(&lock.id)) {
            Some(known) => *progress = *known,
            None => progress.followed_until = Utc::now().timestamp(),
        }
    }
}

impl JobLock {
    fn get_or_create(key: JobKey) -> Arc<Self> {
        let mut locks = LOCKS.lock();
        if let Some(lock) = locks.get(&key).and_then(Weak::upgrade) {
            return lock;
        }
        let id = job_id(&key.0, &serde_json::json!(key).to_string());
        let progress =
            Mutex::new(Progress { schedule: None, followed_until: Utc::now().timestamp(), has_waited: false });
        let lock = Arc::new(Self { key: key.clone(), id, turn: tokio::sync::Mutex::default(), progress });
        locks.insert(key, Arc::downgrade(&lock));
        lock
    }
}

impl Drop for JobLock {
    fn drop(&mut self) {
        let mut locks = LOCKS.lock();
        if locks.get(&self.key).is_some_and(|latest| latest.strong_count() == 0) {
            locks.remove(&self.key);
        }
    }
}

/// How long after its scheduled time a run starts, on a server with this many `jobs`. The delay is the same each time,
/// so that runs stay one period apart.
///
/// It is at most five sixths of a minute, or of the period. Laravel's scheduler reads the clock after it has booted,
/// and must still find the minute that it was started for.
fn jitter(key: &JobKey, period: Duration, jobs: usize) -> Duration {
    let hash = Sha256::digest(format!("{key:?}"));
    let fraction = f64::from(u16::from_le_bytes([hash[0], hash[1]])) / f64::from(u16::MAX);
    let spread = SPREAD_PER_JOB.saturating_mul(jobs.saturating_sub(1).try_into().unwrap_or(u32::MAX));
    spread.min(period.min(MINUTE) * 5 / 6).mul_f64(fraction)
}

/// Spawns a task for each of the tenant's jobs.
pub fn start(generation: &Arc<Generation>, gate: &Arc<JobGate>, cluster: Option<&Cluster>) {
    let config = &generation.context.config;
    if !config.is_served() {
        return;
    }
    let mut counts = HashMap::<_, usize>::new();
    let mut jobs = Vec::new();
    for job in &config.jobs {
        for _ in 0..job.count() {
            let count = counts.entry(&job.arguments).or_default();
            *count += 1;
            let lock = JobLock::get_or_create((config.state_name().to_owned(), job.arguments.clone(), *count));
            jobs.push((job, *count, lock));
        }
    }
    let roster = Arc::new(Roster::new(config.state_name(), jobs.iter().map(|(.., lock)| lock.id).collect()));
    for (job, number, lock) in jobs {
        let cluster = cluster.filter(|_| matches!(job.kind, JobKind::Scheduled { .. }));
        let lease = cluster.map(|cluster| JobLease::new(cluster, &config.name, &job.arguments, number));
        let (arguments, roster) = (job.arguments.clone(), roster.clone());
        let runner = Runner { generation: generation.clone(), arguments, lock, roster, gate: gate.clone(), lease };
        let kind = job.kind.clone();
        generation.spawn(async move {
            runner.generation.halted.run_until_cancelled(runner.run(kind)).await;
            let lock = runner.lock;
            tokio::spawn(async move {
                sleep(LOCK_LINGER).await;
                drop(lock);
            });
        });
    }
}

/// Which of a site's jobs one generation has. A job is known only by its arguments, so one that is new may be one that
/// was removed, with other arguments. It must not start before those have ended.
struct Roster {
    /// Sorted.
    ids: Vec<i64>,
    /// The jobs that only earlier generations in this process have.
    removed: Vec<Weak<JobLock>>,
}

impl Roster {
    fn new(site: &str, mut ids: Vec<i64>) -> Self {
        ids.sort_unstable();
        let locks = LOCKS.lock();
        let first: JobKey = (site.to_owned(), Vec::new(), 0);
        let of_site = locks.range(first..).take_while(|(key, _)| key.0 == site);
        let mut removed = Vec::from_iter(of_site.filter_map(|(_, lock)| lock.upgrade()));
        // Dropping a `JobLock` may take this lock.
        drop(locks);
        removed.retain(|lock| !ids.contains(&lock.id));
        for lock in &removed {
            // If it comes back, it is new again.
            lock.progress.lock().has_waited = false;
        }
        Self { ids, removed: removed.iter().map(Arc::downgrade).collect() }
    }

    async fn wait_for_removed(&self, gate: &JobGate) {
        for lock in &self.removed {
            if let Some(lock) = lock.upgrade() {
                drop(lock.turn.lock().await);
            }
        }
        gate.wait_for_all_but(&self.ids).await;
    }
}

/// Runs one job for one generation.
struct Runner {
    generation: Arc<Generation>,
    arguments: Vec<String>,
    lock: Arc<JobLock>,
    roster: Arc<Roster>,
    gate: Arc<JobGate>,
    /// `None` unless it is a cron job that other replicas have too.
    lease: Option<Box<JobLease>>,
}

impl Runner {
    /// Waits until the previous generation has stopped running the job, and then runs it until this one is closed.
    async fn run(&self, kind: JobKind) {
        let earliest = Utc::now() - MINUTE;
        let turn = async {
            self.gate.opened.cancelled().await;
            let turn = self.lock.turn.lock().await;
            let has_waited = self.lock.progress.lock().has_waited;
            if !has_waited {
                self.roster.wait_for_removed(&self.gate).await;
                self.lock.progress.lock().has_waited = !self.generation.closed.is_cancelled();
            }
            turn
        };
        let Some(_turn) = self.generation.closed.run_until_cancelled(turn).await else { return };
        match kind {
            JobKind::Scheduled { schedule, timeout } => {
                self.run_cron(&schedule, self.resume(&schedule, earliest), timeout).await;
            }
            JobKind::Daemon { grace, .. } => self.run_daemon(grace).await,
        }
    }

    /// However many scheduled times pass during a run, they cause one more run, as soon as it ends.
    async fn run_cron(&self, schedule: &Cron, mut followed_until: DateTime<Utc>, timeout: Duration) {
        let until = |time: DateTime<Utc>| (time - Utc::now()).to_std().unwrap_or_default();
        if let Some(lease) = &self.lease {
            followed_until = lease.resume_from(&self.generation, followed_until).await;
        }
        while let Ok(due) = schedule.find_next_occurrence(&followed_until, false) {
            if !self.sleep_unless_closed(until(due)).await {
                return;
            }
            let period = schedule.find_next_occurrence(&due, false).ok().and_then(|next| (next - due).to_std().ok());
            let jobs = LOCKS.lock().len();
            if !self.sleep_unless_closed(until(due + jitter(&self.lock.key, period.unwrap_or(MINUTE), jobs))).await {
                return;
            }
            let Some(_running) = self.lock_unless_closed().await else { return };
            let turn = match OptionFuture::from(self.lease.as_ref().map(|it| it.claim(&self.generation, due))).await {
                None => None,
                Some(Claim::Won(turn)) => Some(turn),
                Some(Claim::Cancelled) => return,
                Some(Claim::Skipped) => {
                    followed_until = due;
                    self.record_unless_closed(due);
                    continue;
                }
            };
            followed_until = due.max(Utc::now());
            // No other process will start a run that a Lease has recorded.
            if !self.record_unless_closed(followed_until) && turn.is_none() {
                return;
            }
            let mut program = Program::new(&self.arguments, TaskLimits { time: Some(timeout), cpu: None });
            program.background =
                Some(Background { tracker: self.generation.tasks.clone(), halted: self.generation.halted.clone() });
            run_in_turn(turn, &self.generation, &self.arguments, self.run_once(program)).await;
        }
    }

    /// Keeps the daemon running. Once the generation closes, it has `grace` to stop before it is killed.
    async fn run_daemon(&self, grace: Duration) {
        let mut back_off = Duration::ZERO;
        while self.sleep_unless_closed(back_off).await {
            let Some(_running) = self.lock_unless_closed().await else { return };
            let program = Program::new(&self.arguments, TaskLimits::default());
            let signals = program.signals.clone();
            let start = Instant::now();
            let grace_is_over = async {
                self.generation.closed.cancelled().await;
                signals.tell_to_stop();
                sleep(grace).await;
            };
            let has_succeeded = tokio::select! {
                has_succeeded = self.run_once(program) => has_succeeded,
                () = grace_is_over => {
                    let job = self.arguments.join(" ");
                    let message = format!("ended a daemon {grace:?} after it was told to stop: raise its `grace`");
                    tenant_log!(self.generation.context.log, WARN, event = "job_killed", job, "{message}");
                    return;
                }
            };
            let was_healthy = has_succeeded || start.elapsed() >= LONGEST_BACK_OFF;
            back_off =
                if was_healthy { FIRST_BACK_OFF } else { (back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF) };
        }
    }

    /// Waits until no other process runs the job.
    async fn lock_unless_closed(&self) -> Option<Running<'_>> {
        let closed = &self.generation.closed;
        // A successor that has found the job unlocked counts on it not to start.
        closed.run_until_cancelled(self.gate.lock(self.lock.id)).await.filter(|_| !closed.is_cancelled())
    }

    /// Returns the time from which to follow `schedule`. If the job had another, its last run may have been long ago, so
    /// nothing before `earliest` is made up for.
    fn resume(&self, schedule: &Cron, earliest: DateTime<Utc>) -> DateTime<Utc> {
        let checksum = Some(crc32fast::hash(schedule.to_string().as_bytes()));
        let progress = &mut *self.lock.progress.lock();
        if std::mem::replace(&mut progress.schedule, checksum) != checksum {
            progress.followed_until = progress.followed_until.max(earliest.timestamp());
        }
        DateTime::from_timestamp(progress.followed_until, 0).unwrap_or(earliest)
    }

    /// The check and the change are one step, so that [`schedules`] includes each run that begins here.
    fn record_unless_closed(&self, followed_until: DateTime<Utc>) -> bool {
        let progress = &mut *self.lock.progress.lock();
        let is_open = !self.generation.closed.is_cancelled();
        if is_open {
            progress.followed_until = followed_until.timestamp();
        }
        is_open
    }

    /// Returns false, at once, if the generation is closed.
    async fn sleep_unless_closed(&self, time: Duration) -> bool {
        self.generation.closed.run_until_cancelled(sleep(time)).await.is_some()
    }

    /// Runs the program and logs how it has ended. Returns true if its exit status was zero.
    async fn run_once(&self, program: Program) -> bool {
        let log = &self.generation.context.log;
        let command = self.arguments.join(" ");
        // Code that is given with `-r` goes by its first line.
        let job = command.lines().next().unwrap_or_default();
        let status = self.execute(program).await;
        match &status {
            Ok(0) => tenant_log!(log, DEBUG, event = "job_ended", job, "a job has ended"),
            Ok(status) => {
                tenant_log!(log, ERROR, event = "job_failed", job, status, "a job has ended with status {status}");
            }
            Err(error) => tenant_log!(log, ERROR, event = "job_failed", job, "a job has failed: {error:#}"),
        }
        matches!(status, Ok(0))
    }

    async fn execute(&self, program: Program) -> Result<u8> {
        let files = self.generation.folders.open_async().await?;
        let context = &self.generation.context;
        let signals = program.signals.clone();
        let running = self.generation.launcher().command(context.clone(), files, Role::CommandLine(program.into()));
        let outcome = context.capabilities.processes.supervise(&signals, running).await;
        Ok(outcome.unwrap_or_else(|signal| Ok(shell_status(signal)))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_jobs_are_spread_evenly_and_one_alone_starts_on_time() {
        let key = |number| (format!("site{number}"), vec!["wp-cron.php".to_owned()], 1);
        let mut starts_by_second = BTreeMap::<_, u32>::new();
        for number in 0..1000 {
            *starts_by_second.entry(jitter(&key(number), MINUTE, 1000).as_secs()).or_default() += 1;
        }
        assert!(starts_by_second.iter().all(|(second, starts)| *second <= 50 && *starts <= 40), "{starts_by_second:?}");
        assert_eq!(jitter(&key(0), MINUTE, 1), Duration::ZERO);
    }
}
