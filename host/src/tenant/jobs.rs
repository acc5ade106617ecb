//! Runs a tenant's `cron` jobs and `daemons` on PHP's command line, within the same limits as its requests.

use super::generation::Generation;
use crate::capability::process::{Background, Program, Role};
use crate::capability::signals::shell_status;
use crate::config::JobKind;
use crate::limits::deadline::TaskLimits;
use crate::telemetry::tenant_log;
use anyhow::Result;
use chrono::{DateTime, Utc};
use croner::Cron;
use parking_lot::Mutex;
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
    /// The time up to which the job's schedule has been followed. Only the generation that holds this runs the job.
    followed_until: tokio::sync::Mutex<DateTime<Utc>>,
}

impl JobLock {
    fn get_or_create(key: JobKey) -> Arc<Self> {
        let mut locks = LOCKS.lock();
        if let Some(lock) = locks.get(&key).and_then(Weak::upgrade) {
            return lock;
        }
        let lock = Arc::new(Self { key: key.clone(), followed_until: Utc::now().into() });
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
pub fn start(generation: &Arc<Generation>) {
    let config = &generation.context.config;
    if !config.is_served() {
        return;
    }
    let mut counts = HashMap::<_, usize>::new();
    for job in &config.jobs {
        for _ in 0..job.count() {
            let count = counts.entry(&job.arguments).or_default();
            *count += 1;
            let lock = JobLock::get_or_create((config.state_name().to_owned(), job.arguments.clone(), *count));
            let runner = Runner { generation: generation.clone(), arguments: job.arguments.clone(), lock };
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
}

/// Runs one job for one generation.
struct Runner {
    generation: Arc<Generation>,
    arguments: Vec<String>,
    lock: Arc<JobLock>,
}

impl Runner {
    /// Waits until the previous generation has stopped running the job, and then runs it until this one is closed.
    async fn run(&self, kind: JobKind) {
        // The previous generation may have had another schedule, whose last run was long ago.
        let earliest = Utc::now() - MINUTE;
        let locked = self.generation.closed.run_until_cancelled(self.lock.followed_until.lock()).await;
        let Some(mut followed_until) = locked else { return };
        *followed_until = earliest.max(*followed_until);
        match kind {
            JobKind::Scheduled { schedule, timeout } => self.run_cron(&schedule, &mut followed_until, timeout).await,
            JobKind::Daemon { grace, .. } => self.run_daemon(grace).await,
        }
    }

    /// However many scheduled times pass during a run, they cause one more run, as soon as it ends.
    async fn run_cron(&self, schedule: &Cron, followed_until: &mut DateTime<Utc>, timeout: Duration) {
        let until = |time: DateTime<Utc>| (time - Utc::now()).to_std().unwrap_or_default();
        while let Ok(due) = schedule.find_next_occurrence(&*followed_until, false) {
            if !self.sleep_unless_closed(until(due)).await {
                return;
            }
            let period = schedule.find_next_occurrence(&due, false).ok().and_then(|next| (next - due).to_std().ok());
            let jobs = LOCKS.lock().len();
            if !self.sleep_unless_closed(until(due + jitter(&self.lock.key, period.unwrap_or(MINUTE), jobs))).await {
                return;
            }
            *followed_until = due.max(Utc::now());
            let mut program = Program::new(&self.arguments, TaskLimits { time: Some(timeout), cpu: None });
            program.background =
                Some(Background { tracker: self.generation.tasks.clone(), halted: self.generation.halted.clone() });
            self.run_once(program).await;
        }
    }

    /// Keeps the daemon running. Once the generation closes, it has `grace` to stop before it is killed.
    async fn run_daemon(&self, grace: Duration) {
        let mut back_off = Duration::ZERO;
        while self.sleep_unless_closed(back_off).await {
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
