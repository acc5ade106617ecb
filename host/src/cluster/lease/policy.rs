//! Decides from what a Lease says whether a replica may take it.
//!
//! As in client-go, no two machines' clocks are compared to find out whether a holder is alive. A Lease has expired
//! when this replica has seen it unchanged for its whole duration, and its holder stops well before that.

use chrono::{DateTime, TimeDelta, Utc};
use std::time::Duration;

/// A run that is recorded further ahead than this comes from a broken clock. It must not suspend its job until then.
const MAX_CLOCK_LEAD: TimeDelta = TimeDelta::hours(1);

/// What a Lease says. One that does not exist says the default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub holder: Option<String>,
    pub duration: Duration,
    /// When the job's last run started. That run stands for every scheduled time up to then.
    pub last_run: Option<DateTime<Utc>>,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Take,
    /// Someone holds the Lease. Decide again when it changes, or after this long.
    Wait(Duration),
    /// Another replica has started the run.
    Skip,
}

impl Record {
    /// `due` is the scheduled time of the run that `claimant` wants to start, if the Lease is a job's.
    ///
    /// The record may be out of date, since taking the Lease then fails its compare-and-swap.
    pub fn decide(
        &self,
        unchanged_for: Duration,
        claimant: &str,
        due: Option<DateTime<Utc>>,
        now: DateTime<Utc>,
    ) -> Decision {
        let has_run = |due| self.last_run.is_some_and(|last_run| due <= last_run && last_run <= now + MAX_CLOCK_LEAD);
        match &self.holder {
            // The claimant's last write has succeeded, although its response was lost.
            Some(holder) if holder == claimant => Decision::Take,
            _ if due.is_some_and(has_run) => Decision::Skip,
            Some(_) if unchanged_for < self.duration => Decision::Wait(self.duration - unchanged_for),
            _ => Decision::Take,
        }
    }

    pub fn taken_by(claimant: &str, duration: Duration, due: Option<DateTime<Utc>>, now: DateTime<Utc>) -> Self {
        Self { holder: Some(claimant.to_owned()), duration, last_run: due.map(|due| due.max(now)) }
    }

    /// How long after it has sent a successful write the holder renews the Lease.
    pub fn renew_after(&self) -> Duration {
        self.duration / 4
    }

    /// How long after it has sent a successful write the holder may go on working. The rest of the duration is a
    /// margin for stopping, and for clocks that run at different speeds.
    pub fn valid_for(&self) -> Duration {
        self.duration * 2 / 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    const DURATION: Duration = Duration::from_secs(12);
    const PERIOD: i64 = 20;

    /// The faults end at the first of these seconds, and the simulation at the second.
    const CALM: i64 = 100;
    const END: i64 = 260;

    fn at(second: i64) -> DateTime<Utc> {
        DateTime::UNIX_EPOCH + TimeDelta::seconds(second)
    }

    fn between(from: i64, to: i64) -> Duration {
        Duration::from_secs((to - from).unsigned_abs())
    }

    /// What happens to one replica in one second.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fault {
        None,
        StaleWatch,
        LostResponse,
        CutOff { seconds: i64 },
        Killed,
    }

    #[derive(Default)]
    struct Replica {
        skew: i64,
        name: String,
        followed_until: i64,
        cut_off_until: i64,
        /// The record, its version, and when that version was first seen.
        view: (Record, u32, i64),
        /// When the run ends, and when the Lease was last written.
        run: Option<(i64, i64)>,
    }

    impl Replica {
        /// Ends the run, if there is one. The next claim has a new name.
        fn start_afresh(&mut self, number: usize, second: i64) {
            (self.run, self.name) = (None, format!("{number}/{second}"));
        }
    }

    /// Runs a job on replicas that share one compare-and-swap register. Returns each run's due time and `last_run`.
    fn simulate(skews: &[i64], run_time: i64, faults: &[Fault]) -> Result<Vec<(i64, i64)>, TestCaseError> {
        let mut replicas = Vec::from_iter(skews.iter().map(|skew| Replica { skew: *skew, ..Replica::default() }));
        let (mut stored, mut version) = (Record::default(), 0);
        for (number, replica) in replicas.iter_mut().enumerate() {
            replica.start_afresh(number, -1);
        }
        let mut faults = faults.iter();
        let mut runs = Vec::new();
        for second in 0..END {
            for (number, replica) in replicas.iter_mut().enumerate() {
                let fault = faults.next().filter(|_| second < CALM).map_or(Fault::None, |fault| *fault);
                let now = second + replica.skew;
                match fault {
                    Fault::CutOff { seconds } => replica.cut_off_until = second + seconds,
                    Fault::Killed => replica.start_afresh(number, second),
                    _ => {}
                }
                let name = &replica.name;
                let is_connected = second >= replica.cut_off_until;
                if is_connected && fault != Fault::StaleWatch && replica.view.1 != version {
                    replica.view = (stored.clone(), version, second);
                }
                if let Some((end, written)) = replica.run {
                    let may_write = is_connected && stored.holder.as_ref() == Some(name);
                    if second >= end || between(written, second) >= stored.valid_for() {
                        replica.start_afresh(number, second);
                        if may_write {
                            (stored.holder, version) = (None, version + 1);
                        }
                    } else if may_write && between(written, second) >= stored.renew_after() {
                        (replica.run, version) = (Some((end, second)), version + 1);
                    }
                    continue;
                }
                let due = (replica.followed_until / PERIOD + 1) * PERIOD;
                if now < due {
                    continue;
                }
                let (record, seen_version, seen_at) = &replica.view;
                match record.decide(between(*seen_at, second), name, Some(at(due)), at(now)) {
                    Decision::Skip => replica.followed_until = due,
                    Decision::Take if is_connected && *seen_version == version => {
                        (stored, version) = (Record::taken_by(name, DURATION, Some(at(due)), at(now)), version + 1);
                        if fault != Fault::LostResponse {
                            (replica.run, replica.followed_until) = (Some((second + run_time, second)), now);
                            runs.push((due, now));
                        }
                    }
                    _ => {}
                }
            }
            prop_assert!(replicas.iter().filter(|replica| replica.run.is_some()).count() <= 1, "overlap at {}", second);
        }
        Ok(runs)
    }

    #[test]
    fn runs_never_overlap_or_repeat_and_go_on_whatever_has_failed() {
        let fault = prop_oneof![
            60 => Just(Fault::None),
            20 => Just(Fault::StaleWatch),
            10 => Just(Fault::LostResponse),
            1 => (1..40i64).prop_map(|seconds| Fault::CutOff { seconds }),
            1 => Just(Fault::Killed),
        ];
        let cases = (prop::collection::vec(0..50i64, 1..4), 1..50i64, prop::collection::vec(fault, 0..300));
        property::check(cases, |(skews, run_time, faults)| {
            let runs = simulate(&skews, run_time, &faults)?;
            prop_assert!(runs.windows(2).all(|pair| pair[0].1 < pair[1].0), "a period has run twice: {:?}", runs);
            prop_assert!(runs.last().is_some_and(|(_, start)| *start >= END - 2 * run_time.max(PERIOD)), "{:?}", runs);
            Ok(())
        });
    }

    #[test]
    fn a_short_job_runs_in_every_period_however_often_replicas_are_killed() {
        let fault = prop_oneof![10 => Just(Fault::None), 1 => Just(Fault::Killed)];
        property::check((2..4usize, 1..6i64, prop::collection::vec(fault, 0..300)), |(replicas, run_time, faults)| {
            let periods = Vec::from_iter(simulate(&vec![0; replicas], run_time, &faults)?.iter().map(|run| run.0));
            prop_assert_eq!(periods, Vec::from_iter((1..END / PERIOD).map(|number| number * PERIOD)));
            Ok(())
        });
    }

    #[test]
    fn a_run_that_a_broken_clock_has_recorded_does_not_suspend_the_job() {
        let decide = |last_run| {
            let record = Record { last_run: Some(at(last_run)), ..Record::default() };
            record.decide(Duration::ZERO, "me", Some(at(60)), at(60))
        };
        assert_eq!([59, 60, 3000, 4000].map(decide), [Decision::Take, Decision::Skip, Decision::Skip, Decision::Take]);
    }
}
