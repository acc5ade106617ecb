//! Shares the HTTP threads between tenants.
//!
//! Tokio runs tasks in the order in which they wake, so a request would wait behind a burst on all of another tenant's
//! connections. Instead only a few of a tenant's are polled in each round of the scheduler, and the rest wait here.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::PollSemaphore;

/// For each HTTP thread. Fewer would cost throughput, since each round asks the kernel for events.
const POLLS_IN_A_ROUND: usize = 16;

/// One tenant's.
pub struct Fairness {
    left: Arc<Semaphore>,
    is_refilling: AtomicBool,
}

impl Fairness {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { left: Semaphore::new(POLLS_IN_A_ROUND).into(), is_refilling: false.into() })
    }

    fn refill_if_used_up(self: &Arc<Self>) {
        if self.left.available_permits() == 0 && !self.is_refilling.swap(true, SeqCst) {
            let this = self.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                this.left.add_permits(POLLS_IN_A_ROUND * Handle::current().metrics().num_workers());
                this.is_refilling.store(false, SeqCst);
                this.refill_if_used_up();
            });
        }
    }
}

/// One connection's place in line.
#[derive(Default)]
pub struct Waiting(Option<(Arc<Fairness>, PollSemaphore)>);

impl Waiting {
    /// A connection that has yet to name a tenant has no `turns`, and does not wait.
    pub fn poll_turn(&mut self, turns: Option<Arc<Fairness>>, cx: &mut Context) -> Poll<()> {
        let Some(turns) = turns else { return Poll::Ready(()) };
        self.0.take_if(|(known, _)| !Arc::ptr_eq(known, &turns));
        let (_, line) = self.0.get_or_insert_with(|| (turns.clone(), PollSemaphore::new(turns.left.clone())));
        let turn = line.poll_acquire(cx).map(|turn| turn.into_iter().for_each(OwnedSemaphorePermit::forget));
        turns.refill_if_used_up();
        turn
    }
}
