//! Cron jobs and daemons: the scripts that a tenant runs outside requests.

use crate::config::parse::values::{Count, Time};
use crate::config::parse::{Node, Optional, Problems, Scalar, Table, Value, ValueParser, settings, text_of};
use anyhow::{Result, anyhow, ensure};
use chrono::Utc;
use croner::Cron;
use serde_json::{Value as Json, json};
use std::time::Duration;

/// The most jobs that one tenant may have, which bounds its timers.
pub const MAX_JOBS: usize = 64;

#[derive(Clone, PartialEq)]
pub struct Job {
    /// What follows `php` on a command line.
    pub arguments: Vec<String>,
    pub kind: JobKind,
}

impl Job {
    /// How many copies of the job run at once.
    pub fn count(&self) -> usize {
        if let JobKind::Daemon { count, .. } = self.kind { count as usize } else { 1 }
    }
}

#[derive(Clone, PartialEq)]
pub enum JobKind {
    Scheduled {
        schedule: Box<Cron>,
        timeout: Duration,
    },
    /// `count` copies run all the time. Each has `grace` to exit once it is asked to stop.
    Daemon {
        count: u32,
        grace: Duration,
    },
}

settings! {
    pub struct CronKeys {
        /// As in a crontab, in UTC: `*/5 * * * *` or `@hourly`. A sixth field, in front, is the second.
        schedule: Optional<Schedule> = "",
        /// A script and its arguments, as they would follow `php`.
        run: Optional<Arguments> = "",
        /// How long one run may take.
        timeout: Time = "10min",
    }
}

settings! {
    pub struct DaemonKeys {
        /// A script and its arguments, as they would follow `php`.
        run: Optional<Arguments> = "",
        /// How many run at once.
        count: Count<1, 64> = "1",
        /// How long it has to finish its job, once it is told to stop.
        grace: Time = "20s",
    }
}

pub struct CronJob;

impl ValueParser for CronJob {
    type Value = Job;

    fn read(node: &Node, problems: &mut Problems) -> Option<Job> {
        let CronKeys { schedule, run, timeout } = Table::<CronKeys>::read(node, problems)?;
        require(node, &["schedule", "run"], problems);
        Some(Job { arguments: run?, kind: JobKind::Scheduled { schedule: Box::new(schedule?), timeout } })
    }

    fn schema() -> Json {
        Table::<CronKeys>::schema()
    }
}

pub struct Daemon;

impl ValueParser for Daemon {
    type Value = Job;

    fn read(node: &Node, problems: &mut Problems) -> Option<Job> {
        let DaemonKeys { run, count, grace } = Table::<DaemonKeys>::read(node, problems)?;
        require(node, &["run"], problems);
        Some(Job { arguments: run?, kind: JobKind::Daemon { count, grace } })
    }

    fn schema() -> Json {
        Table::<DaemonKeys>::schema()
    }
}

fn require(node: &Node, keys: &[&str], problems: &mut Problems) {
    for key in keys.iter().filter(|key| node.get(key).is_none_or(Node::is_empty)) {
        problems.add(&node.origin, format_args!("a job needs `{key}`"));
    }
}

pub struct Schedule;

impl Scalar for Schedule {
    type Value = Cron;

    fn parse(text: &str) -> Result<Cron> {
        let cron: Cron =
            text.trim().parse().map_err(|error| anyhow!("write a schedule like `*/5 * * * *` ({error})"))?;
        ensure!(cron.find_next_occurrence(&Utc::now(), false).is_ok(), "that time never comes");
        Ok(cron)
    }
}

/// A list, or words with spaces between.
pub struct Arguments;

impl ValueParser for Arguments {
    type Value = Vec<String>;

    fn read(node: &Node, problems: &mut Problems) -> Option<Vec<String>> {
        let words: Vec<String> = match &node.value {
            Value::List(items) => {
                items.iter().map(|item| text_of(item, problems).map(str::to_owned)).collect::<Option<_>>()?
            }
            _ => {
                let text = text_of(node, problems)?;
                if text.contains(['"', '\'', '|', '&', ';', '<', '>', '$']) {
                    problems
                        .add(&node.origin, r#"there is no shell: write a list, like `["script.php", "two words"]`"#);
                }
                text.split_whitespace().map(str::to_owned).collect()
            }
        };
        let starts_with_php = words.len() > 1 && words[0].rsplit('/').next() == Some("php");
        Some(words[starts_with_php.into()..].to_vec())
    }

    fn schema() -> Json {
        json!({ "type": ["array", "string"] })
    }
}
