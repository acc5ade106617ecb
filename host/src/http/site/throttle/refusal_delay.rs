//! Spaces out a site's 429 and 529 responses. Otherwise, clients that retry at once would keep the HTTP threads busy,
//! at every tenant's cost.

use parking_lot::Mutex;
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const SPACING: Duration = Duration::from_micros(500);

/// A refusal is not delayed beyond this time from its request's arrival.
const MAX_DELAY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct RefusalDelay {
    next: Mutex<Option<Instant>>,
    turn: tokio::sync::Mutex<()>,
}

impl RefusalDelay {
    pub async fn wait(&self, arrived: Instant) {
        let now = Instant::now();
        let until = self.take_slot(now).min(arrived + MAX_DELAY);
        if until > now {
            sleep_until(until).await;
        }
        // When there are too many to space out, they still leave one at a time, each after yielding to all other tasks.
        let _turn = self.turn.lock().await;
        tokio::task::yield_now().await;
    }

    fn take_slot(&self, now: Instant) -> Instant {
        let mut next = self.next.lock();
        let slot = next.unwrap_or(now).clamp(now, now + MAX_DELAY);
        *next = Some(slot + SPACING);
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_spaced_up_to_the_longest_hold_and_a_lone_refusal_is_not_held() {
        let refusal_delay = RefusalDelay::default();
        let now = Instant::now();
        let holds: Vec<_> = (0..1000).map(|_| refusal_delay.take_slot(now) - now).collect();
        assert_eq!([holds[0], holds[2], holds[999]], [Duration::ZERO, SPACING * 2, MAX_DELAY]);
        let later = now + MAX_DELAY * 2;
        assert_eq!(refusal_delay.take_slot(later), later);
    }
}
