//! Shares the HTTP threads between tenants.
//!
//! Tokio runs tasks in the order in which they wake, so a request would wait behind a burst on all of another tenant's
//! connections. Instead, only a few of a tenant's connections are polled in each round of the scheduler.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::PollSemaphore;

/// A site's polls in one round, for each HTTP thread. Fewer would cost throughput, since each round asks the kernel for
/// events.
const POLLS_PER_ROUND: usize = 16;

/// One site's budget of polls, which all of its connections share.
pub struct Fairness {
    budget: Arc<Semaphore>,
    is_refilling: AtomicBool,
}

impl Fairness {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { budget: Semaphore::new(POLLS_PER_ROUND).into(), is_refilling: false.into() })
    }

    /// The refill waits for the next round: a task that yields runs again only after all others that are ready.
    fn refill_if_used_up(self: &Arc<Self>) {
        if self.budget.available_permits() == 0 && !self.is_refilling.swap(true, SeqCst) {
            let this = self.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                this.budget.add_permits(POLLS_PER_ROUND * Handle::current().metrics().num_workers());
                this.is_refilling.store(false, SeqCst);
                this.refill_if_used_up();
            });
        }
    }
}

/// One connection's place in the queue of its site's [`Fairness`].
#[derive(Default)]
pub struct FairnessWaiter(Option<(Arc<Fairness>, PollSemaphore)>);

impl FairnessWaiter {
    /// Is ready when the connection may be polled once. One that has not reached a site yet has no `fairness` to wait
    /// for.
    pub fn poll_turn(&mut self, fairness: Option<Arc<Fairness>>, cx: &mut Context) -> Poll<()> {
        let Some(fairness) = fairness else { return Poll::Ready(()) };
        self.0.take_if(|(previous, _)| !Arc::ptr_eq(previous, &fairness));
        let (_, budget) = self.0.get_or_insert_with(|| (fairness.clone(), PollSemaphore::new(fairness.budget.clone())));
        let turn = budget.poll_acquire(cx).map(|permit| {
            if let Some(permit) = permit {
                permit.forget();
            }
        });
        fairness.refill_if_used_up();
        turn
    }
}
