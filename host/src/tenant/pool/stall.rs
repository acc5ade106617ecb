//! Detects a stalled pool: requests are waiting, an instance is idle, and yet no request starts.

/// A stall is logged after this many checks, which are a second apart.
const REPORTED_AFTER: u32 = 2;

/// A minute, in checks. After that long a logged stall fails the health probes, or one with no symptom is over.
pub const MINUTE: u32 = 60;

#[derive(Default)]
pub struct StallDetector {
    /// How many requests had started by the last check.
    starts: u64,
    /// How many checks in a row have found the pool stuck.
    stuck_checks: u32,
    /// How many checks in a row have not.
    clear_checks: u32,
    is_reported: bool,
    is_stalled: bool,
}

/// What a check has found that should be logged.
#[derive(Debug, PartialEq)]
pub enum StallEvent {
    Stuck,
    Recovered,
}

impl StallDetector {
    pub fn is_stalled(&self) -> bool {
        self.is_stalled
    }

    /// Call this once a second. A pool that has never started a request is still booting, and does not count as stuck.
    pub fn check(&mut self, starts: u64, has_work_and_idle_instance: bool) -> Option<StallEvent> {
        let has_progressed = std::mem::replace(&mut self.starts, starts) != starts;
        if has_work_and_idle_instance && !has_progressed && starts > 0 {
            self.stuck_checks = self.stuck_checks.saturating_add(1);
            self.clear_checks = 0;
            self.is_stalled |= self.stuck_checks >= REPORTED_AFTER + MINUTE;
            let is_report_due = self.stuck_checks % MINUTE == REPORTED_AFTER;
            self.is_reported |= is_report_due;
            return is_report_due.then_some(StallEvent::Stuck);
        }
        self.stuck_checks = 0;
        self.clear_checks = self.clear_checks.saturating_add(1);
        if self.is_reported && (has_progressed || self.clear_checks >= MINUTE) {
            self.is_reported = false;
            self.is_stalled = false;
            return Some(StallEvent::Recovered);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::StallEvent::{Recovered, Stuck};
    use super::*;

    fn checks(detector: &mut StallDetector, count: u32, starts: u64, symptom: bool) -> Vec<StallEvent> {
        (0..count).filter_map(|_| detector.check(starts, symptom)).collect()
    }

    #[test]
    fn a_stall_is_reported_at_once_and_counts_after_a_minute() {
        let detector = &mut StallDetector::default();
        assert_eq!(checks(detector, 100, 0, true), []);
        assert_eq!((checks(detector, 62, 1, true), detector.is_stalled()), (vec![Stuck], false));
        assert_eq!((checks(detector, 1, 1, true), detector.is_stalled()), (vec![Stuck], true));
        assert_eq!((checks(detector, 59, 1, false), detector.is_stalled()), (vec![], true));
        assert_eq!((checks(detector, 1, 1, false), detector.is_stalled()), (vec![Recovered], false));
        assert_eq!(checks(detector, 2, 1, true), [Stuck]);
        assert_eq!(checks(detector, 1, 2, true), [Recovered]);
    }
}
