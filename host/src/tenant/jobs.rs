//! A tenant's `cron` and `daemons`: PHP's command line, within the same limits as its requests.

use super::pool::Pool;
use crate::capability::process::{Program, Role};
use crate::capability::tasks::Allowance;
use crate::config::Timing;
use crate::telemetry::tenant_log;
use anyhow::Result;
use chrono::Utc;
use croner::Cron;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

/// A daemon that ends starts again after the first of these. That doubles each time that it fails within the longest.
const FIRST_BACK_OFF: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// When its tenant goes, a daemon ends at its next sleep, and at the latest after this.
const TIME_FOR_A_DAEMON: Duration = Duration::from_secs(20);

pub fn start(pool: &Arc<Pool>) {
    let config = &pool.grants.config;
    for job in config.jobs.iter().filter(|_| config.is_served()) {
        for _ in 0..job.count() {
            let (runner, timing) =
                (Runner { pool: pool.clone(), arguments: job.arguments.clone() }, job.timing.clone());
            let life = async move {
                let work = async {
                    match timing {
                        Timing::Scheduled { schedule, timeout } => runner.follow(&schedule, timeout).await,
                        Timing::Daemon(_) => runner.keep_running().await,
                    }
                };
                runner.pool.halted.run_until_cancelled(work).await;
            };
            pool.lane.spawn(pool.members.track_future(life)).detach();
        }
    }
}

struct Runner {
    pool: Arc<Pool>,
    arguments: Vec<String>,
}

impl Runner {
    /// The times that pass during a run are left out.
    async fn follow(&self, schedule: &Cron, time: Duration) {
        let mut last = Utc::now();
        while let Ok(next) = schedule.find_next_occurrence(&last.max(Utc::now()), false) {
            if !self.pause((next - Utc::now()).to_std().unwrap_or_default()).await {
                return;
            }
            last = next;
            self.run(Program::new(&self.arguments, Allowance { time: Some(time), cpu: None })).await;
        }
    }

    async fn keep_running(&self) {
        let mut back_off = Duration::ZERO;
        while self.pause(back_off).await {
            let (program, start) = (Program::new(&self.arguments, Allowance::default()), Instant::now());
            let mut is_asleep = program.is_asleep.subscribe();
            let is_unwanted = async {
                self.pool.closed.cancelled().await;
                let _ = timeout(TIME_FOR_A_DAEMON, is_asleep.wait_for(|is_asleep| *is_asleep)).await;
            };
            let has_succeeded = tokio::select! {
                has_succeeded = self.run(program) => has_succeeded,
                () = is_unwanted => return,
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
                .command(pool.grants.clone(), pool.folders.open()?, Role::CommandLine(program.into()))
                .await?)
        }
        .await;
        match &ended {
            Ok(0) => tenant_log!(pool.grants.log, DEBUG, event = "job_ended", job, "a job has ended"),
            Ok(status) => tenant_log!(
                pool.grants.log,
                ERROR,
                event = "job_failed",
                job,
                status,
                "a job has ended with status {status}"
            ),
            Err(fault) => tenant_log!(pool.grants.log, ERROR, event = "job_failed", job, "a job has failed: {fault:#}"),
        }
        matches!(ended, Ok(0))
    }
}
