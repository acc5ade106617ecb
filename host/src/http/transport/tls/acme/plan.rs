//! The renewal schedule of one tenant: when to order its certificate, and when to ask the CA for renewal information.

use super::leaf::Leaf;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// After a failure the next try waits this long, doubling up to the longest. Let's Encrypt allows five an hour.
pub const FIRST_BACK_OFF: Duration = Duration::from_mins(2);
const MAX_BACK_OFF: Duration = Duration::from_hours(6);

/// A lower bound on `Retry-After`, so that a CA which keeps sending zero is not flooded.
const MIN_RETRY_AFTER: Duration = Duration::from_secs(1);

/// The bounds on how often renewal information is fetched, and the usual interval, as RFC 9773 suggests them.
const FETCH_INTERVALS: Range<Duration> = Duration::from_mins(1)..Duration::from_hours(24);
const DEFAULT_FETCH_INTERVAL: Duration = Duration::from_hours(6);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    FetchRenewalInfo,
    Order,
}

/// The renewal window that the CA suggests, and the time in it that was chosen at random.
struct Suggestion {
    window: Range<SystemTime>,
    chosen: SystemTime,
}

/// The pauses after a failed order. Replicas share them, since the CA's limits count the failures of all.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    at: SystemTime,
    back_off: Option<(Duration, SystemTime)>,
    not_before: SystemTime,
}

pub struct Plan {
    pub tenant: String,
    pub hosts: Vec<String>,
    pub leaf: Option<Leaf>,
    suggestion: Option<Suggestion>,
    next_fetch: SystemTime,
    /// When this process last obtained a certificate for the tenant.
    obtained: SystemTime,
    /// The length and the end of our own pause after a failure.
    back_off: Option<(Duration, SystemTime)>,
    /// The end of the CA's `Retry-After`. Unlike the back-off, a reload does not cut it short.
    not_before: SystemTime,
    /// When a reload or a success last ended the back-off.
    forgotten: SystemTime,
}

impl Plan {
    pub fn new(tenant: String) -> Self {
        Self {
            tenant,
            hosts: Vec::new(),
            leaf: None,
            suggestion: None,
            next_fetch: UNIX_EPOCH,
            obtained: UNIX_EPOCH,
            back_off: None,
            not_before: UNIX_EPOCH,
            forgotten: UNIX_EPOCH,
        }
    }

    pub fn set_leaf(&mut self, leaf: Option<Leaf>, now: SystemTime) {
        if self.leaf != leaf {
            self.leaf = leaf;
            self.suggestion = None;
            self.next_fetch = now;
        }
    }

    /// Returns the next step, and when it is due. That time may be in the past.
    pub fn next_step(&self, now: SystemTime) -> (SystemTime, Step) {
        let has_all_hosts = self.leaf.as_ref().is_some_and(|leaf| leaf.hosts == self.hosts);
        let due = if has_all_hosts { self.renewal() } else { UNIX_EPOCH };
        let order = due.max(self.back_off.map_or(UNIX_EPOCH, |(_, until)| until)).max(self.not_before);
        // An order can name the certificate that it replaces only once its renewal information is known, so a fetch
        // that is due comes first.
        let can_fetch = self.leaf.as_ref().is_some_and(|leaf| leaf.identifier.is_some() && now < leaf.end);
        if can_fetch && self.next_fetch <= order.max(now) {
            (self.next_fetch.min(order), Step::FetchRenewalInfo)
        } else {
            (order, Step::Order)
        }
    }

    /// When the certificate is due for renewal.
    fn renewal(&self) -> SystemTime {
        match (&self.leaf, &self.suggestion) {
            (None, _) => UNIX_EPOCH,
            (Some(leaf), None) => leaf.default_renewal(),
            (Some(leaf), Some(suggestion)) => {
                suggestion.chosen.max(self.obtained + FIRST_BACK_OFF).min(leaf.last_chance())
            }
        }
    }

    /// When to stop waiting for a failing host, and renew without it.
    fn last_chance(&self) -> SystemTime {
        let own = self.leaf.as_ref().map_or(UNIX_EPOCH, Leaf::last_chance);
        self.suggestion.as_ref().map_or(own, |suggestion| own.min(suggestion.window.end)).max(self.renewal())
    }

    /// Whether to order a certificate for only these of the tenant's hosts.
    ///
    /// A host that the present certificate has may be failing only for a moment, so it is given up as late as is safe.
    pub fn is_worth_ordering(&self, validated: &[String], now: SystemTime) -> bool {
        let present = self.leaf.as_ref().map_or(&[][..], |leaf| &leaf.hosts);
        let gains_a_host = validated.iter().any(|host| !present.contains(host));
        let loses_a_host = present.iter().any(|host| !validated.contains(host));
        !validated.is_empty() && (gains_a_host || now >= if loses_a_host { self.last_chance() } else { self.renewal() })
    }

    /// The certificate that an order replaces, if the CA has shown that it knows it.
    pub fn replaced(&self) -> Option<&Leaf> {
        self.leaf.as_ref().filter(|_| self.suggestion.is_some())
    }

    pub fn record_renewal_info(
        &mut self,
        window: Option<Range<SystemTime>>,
        retry_after: Option<Duration>,
        now: SystemTime,
    ) {
        let interval = retry_after.unwrap_or(DEFAULT_FETCH_INTERVAL);
        self.next_fetch = now + interval.clamp(FETCH_INTERVALS.start, FETCH_INTERVALS.end);
        let is_new = |window: &Range<_>| self.suggestion.as_ref().is_none_or(|old| old.window != *window);
        if let Some(window) = window.filter(is_new) {
            let length = window.end.duration_since(window.start).unwrap_or_default();
            self.suggestion = Some(Suggestion { chosen: window.start + length.mul_f64(rand::random()), window });
        }
    }

    pub fn record_issued(&mut self, leaf: Leaf, now: SystemTime) {
        self.set_leaf(Some(leaf), now);
        self.obtained = now;
    }

    /// Ends the back-off. The retry is due from `now` and no earlier, so that frequent reloads cannot put it ahead of
    /// the other tenants' renewals.
    pub fn forget_failures(&mut self, now: SystemTime) {
        self.back_off = self.back_off.map(|(_, until)| (Duration::ZERO, until.min(now)));
        self.forgotten = now;
    }

    /// The pauses that are in force, if any.
    pub fn failure(&self, now: SystemTime) -> Option<Failure> {
        let is_paused = self.not_before > now || self.back_off.is_some_and(|(_, until)| until > now);
        is_paused.then_some(Failure { at: now, back_off: self.back_off, not_before: self.not_before })
    }

    /// Pauses as if another replica's failure had been this one's.
    pub fn adopt_failure(&mut self, failure: &Failure) {
        self.not_before = self.not_before.max(failure.not_before);
        if failure.at > self.forgotten {
            self.back_off = failure.back_off;
        }
    }

    /// Returns how long until the next try.
    pub fn record_failure(&mut self, retry_after: Option<Duration>, now: SystemTime) -> Duration {
        if let Some(asked) = retry_after.map(|asked| asked.max(MIN_RETRY_AFTER)) {
            self.not_before = now + asked;
            return asked;
        }
        let pause = self.back_off.map_or(Duration::ZERO, |(pause, _)| pause * 2).clamp(FIRST_BACK_OFF, MAX_BACK_OFF);
        // The pause must not run past the time at which the other hosts are to be renewed.
        let milestones = [self.renewal(), self.last_chance()].into_iter().filter(|time| *time > now);
        let wait = milestones.filter_map(|time| time.duration_since(now).ok()).fold(pause, Duration::min);
        self.back_off = Some((pause, now + wait));
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn a_reload_puts_a_failed_order_behind_the_renewals_that_are_due_already() {
        let at = |seconds: u64| UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds);
        let mut renewing = Plan::new("shop".into());
        renewing.set_leaf(Some(Leaf { hosts: Vec::new(), start: at(0), end: at(3000), identifier: None }), at(0));
        let mut failing = Plan::new("blog".into());
        failing.record_failure(None, at(2000));
        failing.record_failure(None, at(2120));
        failing.forget_failures(at(2130));
        failing.forget_failures(at(2140));
        assert_eq!([&renewing, &failing].map(|plan| plan.next_step(at(2140)).0), [at(2000), at(2130)]);
        assert_eq!(failing.record_failure(None, at(2140)), FIRST_BACK_OFF);
    }

    #[test]
    fn replicas_back_off_together_until_a_reload() {
        let at = |seconds: u64| UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds);
        let [mut one, mut other] = [(); 2].map(|()| Plan::new("shop".into()));
        assert!(one.failure(at(0)).is_none());
        one.record_failure(None, at(0));
        other.adopt_failure(&one.failure(at(0)).unwrap());
        assert_eq!(other.next_step(at(1)).0, at(120));
        assert_eq!(other.record_failure(None, at(120)), FIRST_BACK_OFF * 2);
        one.forget_failures(at(130));
        one.adopt_failure(&other.failure(at(120)).unwrap());
        assert!(one.next_step(at(130)).0 <= at(130));
    }

    #[test]
    fn a_failing_host_is_kept_until_the_last_chance_and_never_lets_the_others_expire() {
        property::check((60..10_000_000u64, prop::option::of(0..20_000_000u64)), |(life, suggested)| {
            let at = |seconds| UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds);
            let hosts = vec!["good".to_owned(), "gone".to_owned()];
            let leaf = Leaf { hosts: hosts.clone(), start: at(0), end: at(life), identifier: None };
            let mut plan = Plan::new("shop".into());
            plan.hosts = hosts.clone();
            plan.set_leaf(Some(leaf.clone()), at(0));
            plan.record_renewal_info(suggested.map(|start| at(start)..at(start + 3600)), None, at(0));
            let mut now = plan.next_step(at(0)).0;
            while !plan.is_worth_ordering(&hosts[..1], now) {
                plan.record_failure(None, now);
                now = plan.next_step(now).0;
            }
            prop_assert_eq!(
                now,
                suggested.map_or(leaf.last_chance(), |start| leaf.last_chance().min(at(start + 3600)))
            );
            Ok(())
        });
    }
}
