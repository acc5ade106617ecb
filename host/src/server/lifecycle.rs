//! The phases of a server's process, and the tasks that follow them.
//!
//! Several processes can share a state folder during a hand-over, but only one of them is in charge: it accepts
//! connections, changes tenants, starts jobs and orders certificates.

use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    #[default]
    Starting,
    Serving,
    /// A signal has told the server to stop.
    Stopping,
    /// Another process has taken over, and this one finishes its requests.
    Replaced,
}

#[derive(Default)]
pub struct Lifecycle {
    phase: watch::Sender<Phase>,
    /// The tasks of [`Self::while_in_charge`].
    duties: TaskTracker,
    /// The connections to the control socket and the internal listener. A replaced server waits for them.
    pub operators: TaskTracker,
}

impl Lifecycle {
    pub fn phase(&self) -> Phase {
        *self.phase.borrow()
    }

    /// Waits for a phase that passes `test`, and returns it.
    pub async fn wait_for(&self, test: impl Fn(Phase) -> bool) -> Phase {
        // The sender is borrowed, so the channel cannot close.
        self.phase.subscribe().wait_for(|phase| test(*phase)).await.map_or(Phase::Stopping, |phase| *phase)
    }

    /// Waits for the end of the start. Returns false if the server has been told to stop instead.
    pub async fn started(&self) -> bool {
        self.wait_for(|phase| phase != Phase::Starting).await != Phase::Stopping
    }

    pub async fn replaced(&self) {
        self.wait_for(|phase| phase == Phase::Replaced).await;
    }

    /// Spawns a task that begins once the server is in charge, and is dropped when it is replaced. It goes on during a
    /// shutdown.
    pub fn while_in_charge(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let lifecycle = self.clone();
        self.duties.spawn(async move {
            if lifecycle.started().await {
                tokio::select! {
                    biased;
                    () = lifecycle.replaced() => {}
                    () = task => {}
                }
            }
        });
    }

    /// In a replaced server, waits until the tasks of [`Self::while_in_charge`] have been dropped.
    pub(super) async fn duties_ended(&self) {
        self.duties.close();
        self.duties.wait().await;
    }

    /// Changes the phase if it is `from` and `step` succeeds. Nothing else can change it while `step` runs.
    pub(super) fn advance(&self, from: Phase, to: Phase, step: impl FnOnce() -> bool) -> bool {
        self.phase.send_if_modified(|phase| {
            let advances = *phase == from && step();
            if advances {
                *phase = to;
            }
            advances
        })
    }
}
