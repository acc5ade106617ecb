//! Spaces a site's refusals. Clients that try again at once would keep the HTTP threads busy, at every tenant's cost.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const SPACING: Duration = Duration::from_micros(500);

/// No refusal is held once its request is this old.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pace {
    next: Mutex<Option<Instant>>,
    turn: tokio::sync::Mutex<()>,
}

impl Pace {
    pub async fn hold_refusal(&self, arrived: Instant) {
        let now = Instant::now();
        let until = self.take_slot(now).min(arrived + LONGEST_HOLD);
        if until > now {
            sleep_until(until).await;
        }
        // Too many to space still go one at a time, each behind all other work.
        let _turn = self.turn.lock().await;
        tokio::task::yield_now().await;
    }

    fn take_slot(&self, now: Instant) -> Instant {
        let mut next = self.next.lock();
        let slot = next.unwrap_or(now).clamp(now, now + LONGEST_HOLD);
        *next = Some(slot + SPACING);
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_spaced_up_to_the_longest_hold_and_a_lone_refusal_is_not_held() {
        let (pace, now) = (Pace::default(), Instant::now());
        let holds: Vec<_> = (0..1000).map(|_| pace.take_slot(now) - now).collect();
        assert_eq!([holds[0], holds[2], holds[999]], [Duration::ZERO, SPACING * 2, LONGEST_HOLD]);
        let later = now + LONGEST_HOLD * 2;
        assert_eq!(pace.take_slot(later), later);
    }
}
