//! Renews a Lease for as long as it is held, and hands it back afterwards.

use super::object;
use super::policy::Record;
use crate::cluster::api::{Api, Identity, Kind, Version};
use anyhow::Result;
use std::sync::Arc;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::TaskTracker;

/// The right to do what a Lease guards. Dropping it hands the Lease back.
pub struct Turn {
    valid_until: watch::Receiver<Instant>,
}

impl Turn {
    /// Resolves when the Lease could not be renewed in time. The work must stop, since another replica may soon start.
    pub async fn lost(&mut self) {
        loop {
            let valid_until = *self.valid_until.borrow_and_update();
            if !matches!(timeout_at(valid_until, self.valid_until.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }
}

/// A Lease as its holder has last written it.
pub struct Held {
    pub api: Arc<Api>,
    pub identity: Identity,
    pub record: Record,
    pub version: Version,
    /// When that write was sent, which is before any other replica can have seen it.
    pub sent: Instant,
}

impl Held {
    pub fn into_turn(self, tasks: &TaskTracker) -> Turn {
        let (sender, valid_until) = watch::channel(self.valid_until());
        tasks.spawn(self.keep(sender));
        Turn { valid_until }
    }

    fn valid_until(&self) -> Instant {
        self.sent + self.record.valid_for()
    }

    async fn keep(mut self, turn: watch::Sender<Instant>) {
        let renewed = self.record.clone();
        while timeout_at(self.sent + self.record.renew_after(), turn.closed()).await.is_err() {
            if !self.write_in_time(&renewed).await {
                return;
            }
            turn.send_replace(self.valid_until());
        }
        self.write_in_time(&Record { holder: None, ..renewed }).await;
    }

    /// Tries for as long as the Lease is valid. Returns false if it is lost.
    async fn write_in_time(&mut self, record: &Record) -> bool {
        let deadline = self.valid_until();
        let keep_trying = async {
            loop {
                match self.write(record).await {
                    Ok(is_held) => return is_held,
                    Err(error) => tracing::debug!(lease = self.identity.name, "cannot write a Lease: {error:#}"),
                }
                sleep(self.record.renew_after() / 4).await;
            }
        };
        timeout_at(deadline, keep_trying).await.unwrap_or(false)
    }

    /// Returns false if the Lease has another holder now, or none.
    async fn write(&mut self, record: &Record) -> Result<bool> {
        loop {
            let sent = Instant::now();
            if let Some(version) = object::write(&self.api, &self.identity, Some(&self.version), record).await? {
                (self.version, self.sent) = (version, sent);
                return Ok(true);
            }
            // The conflict may be with an earlier write of this holder's, whose response was lost.
            match self.api.get(Kind::Lease, &self.identity.name).await? {
                Some(stored) if object::read(&stored).holder == self.record.holder => {
                    self.version = Version::of(&stored);
                }
                _ => return Ok(false),
            }
        }
    }
}
