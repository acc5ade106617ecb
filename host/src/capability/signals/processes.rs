//! A tenant's running programs, as the targets of signals.

use super::state::{SIGALRM, State};
use crate::wit::signals::Notice;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// The side of one program that signals reach.
pub struct Signals {
    pub id: u32,
    /// The program that started this one, or 0.
    pub parent: u32,
    pub(super) state: watch::Sender<State>,
}

impl Signals {
    /// A child joins its parent's group, and ignores what that ignores. Any other program leads a group of its own.
    pub fn new(id: u32, parent: Option<&Self>) -> Arc<Self> {
        let mut state = State::default();
        state.group = parent.map_or(id, Self::group);
        state.ignore(parent.map_or(0, |parent| parent.state.borrow().ignored()));
        let state = watch::Sender::new(state);
        Arc::new(Self { id, parent: parent.map_or(0, |parent| parent.id), state })
    }

    pub fn group(&self) -> u32 {
        self.state.borrow().group
    }

    pub fn receive(&self, notice: Notice) {
        self.state.send_modify(|state| state.receive(notice));
    }

    pub fn ignore(&self, set: u64) {
        self.state.send_modify(|state| state.ignore(set));
    }

    /// Asks a daemon to finish its job and exit.
    pub fn tell_to_stop(&self) {
        self.state.send_modify(|state| (state.is_told_to_stop, state.owes_stop) = (true, true));
    }

    /// Whether PHP's interrupt flag must be set. The request to stop is repeated, as the daemon may still be booting.
    pub fn has_news(&self) -> bool {
        let state = self.state.borrow();
        state.is_told_to_stop || state.first_among(state.deliverable()).is_some()
    }

    /// Resolves once a handler can run.
    pub async fn until_deliverable(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.first_among(state.deliverable()).is_some()).await;
    }

    /// Rings the alarm when it is due, and resolves to the signal that ends the program.
    async fn until_killed(&self) -> u8 {
        let mut changes = self.state.subscribe();
        loop {
            let (killed_by, alarm) = {
                let state = changes.borrow_and_update();
                (state.killed_by, state.alarm)
            };
            if let Some(signal) = killed_by {
                return signal;
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = OptionFuture::from(alarm.map(sleep_until)) => self.state.send_modify(|state| {
                    if state.alarm.take_if(|at| *at <= Instant::now()).is_some() {
                        state.receive(Notice { signal: SIGALRM, sender: 0, status: None });
                    }
                }),
            }
        }
    }
}

/// The process table of one tenant.
#[derive(Default)]
pub struct Processes(Mutex<BTreeMap<u32, Arc<Signals>>>);

/// Takes a program out of the table when it is dropped.
struct Entry(Arc<Processes>, Arc<Signals>);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1.id);
    }
}

impl Processes {
    /// Lists a program from now until it ends. The future drives `running`, and resolves to its result, or else to the
    /// signal that has ended it.
    pub fn supervise<F: Future>(
        self: &Arc<Self>,
        signals: &Arc<Signals>,
        running: F,
    ) -> impl Future<Output = Result<F::Output, u8>> + use<F> {
        self.0.lock().insert(signals.id, signals.clone());
        let entry = Entry(self.clone(), signals.clone());
        async move {
            let entry = entry;
            let running = pin!(running);
            let outcome = tokio::select! {
                biased;
                signal = entry.1.until_killed() => Err(signal),
                outcome = running => Ok(outcome),
            };
            // A program that has signalled itself traps before the branch above can see that.
            let killed_by = entry.1.state.borrow().killed_by;
            killed_by.map_or(outcome, Err)
        }
    }

    pub fn find(&self, id: u32) -> Option<Arc<Signals>> {
        self.0.lock().get(&id).cloned()
    }

    pub fn group(&self, id: u32) -> Vec<Arc<Signals>> {
        self.0.lock().values().filter(|process| process.group() == id).cloned().collect()
    }
}
