//! A tenant's `cron` and `daemons`: PHP's command line, within the same limits as its requests.

use super::pool::Pool;
use crate::capability::process::{Background, Program, Role};
use crate::capability::tasks::Allowance;
use crate::config::Timing;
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

/// A daemon that ends starts again after the first of these. That doubles each time that it fails within the longest.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// Scheduled runs are spread over this much time for each job of the server, so a few jobs all start promptly.
const SPREAD_FOR_A_JOB: Duration = Duration::from_millis(500);

/// They are spread over at most five sixths of this or of their period. Laravel's scheduler looks at the clock after
/// it has booted, and must still find the minute that it was started for.
const MINUTE: Duration = Duration::from_secs(60);

/// How long a slot is kept for a successor that has yet to start.
const SLOT_LINGER: Duration = Duration::from_secs(10);

/// The name of a tenant's state, a job's arguments, and its number among the tenant's jobs with those arguments.
type Key = (String, Vec<String>, usize);

static SLOTS: Mutex<BTreeMap<Key, Weak<Slot>>> = Mutex::new(BTreeMap::new());

/// What one job shares with its successors after a reload, so that they neither overlap nor miss a run between them.
struct Slot {
    key: Key,
    /// The time up to which its schedule has been followed. Only the generation that holds the lock runs the job.
    followed_until: tokio::sync::Mutex<DateTime<Utc>>,
}

impl Slot {
    fn of(key: Key) -> Arc<Self> {
        let mut slots = SLOTS.lock();
        slots.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let slot = Arc::new(Self { key: key.clone(), followed_until: Utc::now().into() });
            slots.insert(key, Arc::downgrade(&slot));
            slot
        })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut slots = SLOTS.lock();
        if slots.get(&self.key).is_some_and(|latest| latest.strong_count() == 0) {
            slots.remove(&self.key);
        }
    }
}

/// How long after its time a run starts. It is the same each time, so that runs stay one period apart.
fn offset(key: &Key, period: Duration, jobs: usize) -> Duration {
    let hash = Sha256::digest(format!("{key:?}"));
    let fraction = f64::from(u16::from_le_bytes([hash[0], hash[1]])) / f64::from(u16::MAX);
    let needed = SPREAD_FOR_A_JOB.saturating_mul(jobs.saturating_sub(1).try_into().unwrap_or(u32::MAX));
    needed.min(period.min(MINUTE) * 5 / 6).mul_f64(fraction)
}

pub fn start(pool: &Arc<Pool>) {
    let config = &pool.context.config;
    let mut counts = HashMap::<_, usize>::new();
    for job in config.jobs.iter().filter(|_| config.is_served()) {
        for _ in 0..job.count() {
            let count = counts.entry(&job.arguments).or_default();
            *count += 1;
            let slot = Slot::of((config.state_name().to_owned(), job.arguments.clone(), *count));
            let runner = Runner { pool: pool.clone(), arguments: job.arguments.clone(), slot };
            let timing = job.timing.clone();
            let life = async move {
                runner.pool.halted.run_until_cancelled(runner.take_over(timing)).await;
                let slot = runner.slot;
                tokio::spawn(async move {
                    sleep(SLOT_LINGER).await;
                    drop(slot);
                });
            };
            pool.run_queue.spawn(pool.members.track_future(life)).detach();
        }
    }
}

struct Runner {
    pool: Arc<Pool>,
    arguments: Vec<String>,
    slot: Arc<Slot>,
}

impl Runner {
    /// Waits for the job's predecessor to end, and then runs it until the tenant goes.
    async fn take_over(&self, timing: Timing) {
        // The predecessor may have had another schedule, whose last run was long ago.
        let earliest = Utc::now() - MINUTE;
        let Some(mut followed_until) = self.pool.closed.run_until_cancelled(self.slot.followed_until.lock()).await
        else {
            return;
        };
        *followed_until = earliest.max(*followed_until);
        match timing {
            Timing::Scheduled { schedule, timeout } => self.follow(&schedule, &mut followed_until, timeout).await,
            Timing::Daemon { grace, .. } => self.keep_running(grace).await,
        }
    }

    /// The times that pass during a run make one more run, as soon as it ends.
    async fn follow(&self, schedule: &Cron, followed_until: &mut DateTime<Utc>, timeout: Duration) {
        let until = |time: DateTime<Utc>| (time - Utc::now()).to_std().unwrap_or_default();
        while let Ok(due) = schedule.find_next_occurrence(&*followed_until, false) {
            if !self.pause(until(due)).await {
                return;
            }
            let period = schedule.find_next_occurrence(&due, false).ok().and_then(|next| (next - due).to_std().ok());
            let jobs = SLOTS.lock().len();
            if !self.pause(until(due + offset(&self.slot.key, period.unwrap_or(MINUTE), jobs))).await {
                return;
            }
            *followed_until = due.max(Utc::now());
            let mut program = Program::new(&self.arguments, Allowance { time: Some(timeout), cpu: None });
            program.background =
                Some(Background { members: self.pool.members.clone(), halted: self.pool.halted.clone() });
            self.run(program).await;
        }
    }

    async fn keep_running(&self, grace: Duration) {
        let mut back_off = Duration::ZERO;
        while self.pause(back_off).await {
            let mut program = Program::new(&self.arguments, Allowance::default());
            program.stop = self.pool.closed.clone();
            let start = Instant::now();
            let grace_is_over = async {
                self.pool.closed.cancelled().await;
                sleep(grace).await;
            };
            let has_succeeded = tokio::select! {
                has_succeeded = self.run(program) => has_succeeded,
                () = grace_is_over => {
                    let job = self.arguments.join(" ");
                    let message = format!("ended a daemon {grace:?} after it was told to stop: raise its `grace`");
                    tenant_log!(self.pool.context.log, WARN, event = "job_killed", job, "{message}");
                    return;
                }
            };
            let is_sound = has_succeeded || start.elapsed() >= LONGEST_BACK_OFF;
            back_off = if is_sound { FIRST_BACK_OFF } else { (back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF) };
        }
    }

    /// False if the tenant has gone meanwhile.
    async fn pause(&self, time: Duration) -> bool {
        self.pool.closed.run_until_cancelled(sleep(time)).await.is_some()
    }

    async fn run(&self, program: Program) -> bool {
        let (pool, job) = (&*self.pool, self.arguments.join(" "));
        let ended: Result<u8> = async {
            Ok(pool
                .launcher()
                .command(pool.context.clone(), pool.folders.open_async().await?, Role::CommandLine(program.into()))
                .await?)
        }
        .await;
        match &ended {
            Ok(0) => tenant_log!(pool.context.log, DEBUG, event = "job_ended", job, "a job has ended"),
            Ok(status) => tenant_log!(
                pool.context.log,
                ERROR,
                event = "job_failed",
                job,
                status,
                "a job has ended with status {status}"
            ),
            Err(fault) => {
                tenant_log!(pool.context.log, ERROR, event = "job_failed", job, "a job has failed: {fault:#}")
            }
        }
        matches!(ended, Ok(0))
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
            *starts_by_second.entry(offset(&key(number), MINUTE, 1000).as_secs()).or_default() += 1;
        }
        assert!(starts_by_second.iter().all(|(second, starts)| *second <= 50 && *starts <= 40), "{starts_by_second:?}");
        assert_eq!(offset(&key(0), MINUTE, 1), Duration::ZERO);
    }
}
