//! Closes a tenant's folders when nothing uses them, and restarts the tenant when they have been replaced.
//!
//! A descriptor keeps referring to the same folder or file when that is renamed or deleted. So after a deploy or a
//! restore, the tenant has to be restarted, which is done once the new folders have stopped growing.

use super::replaced::ReplacedFolders;
use super::state::FolderState;
use crate::filesystem::{Namespace, Replacement};
use crate::telemetry::tenant_log;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// How often to check whether the folders have been replaced. Every second check also closes them, if they are unused.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// How soon unused folders are closed when the server is short of descriptors.
const SHORT_LINGER: Duration = Duration::from_millis(50);

/// A new folder is taken to be complete when nothing has been added to it for this long.
const QUIET: Duration = Duration::from_millis(500);

/// A missing writable folder is created only after this long, since it would be in the way of `mv` or `cp -r`.
const QUIET_BEFORE_CREATING: Duration = Duration::from_secs(3);

/// A new folder that never stops changing is served after this long.
const LONGEST_SETTLING: Duration = Duration::from_secs(60);

/// The pause after a restart has failed.
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// Watches the folders from when they are opened until they are closed. It keeps neither them nor their tenant alive.
pub struct Watcher {
    state: Weak<FolderState>,
    files: Weak<Namespace>,
}

/// The watched folders have been closed, or their tenant has been dropped. This ends the watcher.
pub struct Closed;

enum Outcome {
    Restarted,
    OldFoldersAreBack,
}

impl Watcher {
    pub fn new(state: &Arc<FolderState>, files: &Arc<Namespace>) -> Self {
        Self { state: Arc::downgrade(state), files: Arc::downgrade(files) }
    }

    pub async fn run(self, is_short_of_descriptors: bool) -> Result<Infallible, Closed> {
        if is_short_of_descriptors {
            sleep(SHORT_LINGER).await;
            self.state()?.close_if_unused();
        }
        let mut has_restarted = false;
        loop {
            for _ in 0..2 {
                sleep(CHECK_PERIOD).await;
                if !has_restarted && let Some(replacement) = self.find_replacement().await? {
                    has_restarted = matches!(self.restart_when_settled(replacement).await?, Outcome::Restarted);
                }
            }
            self.state()?.close_if_unused();
        }
    }

    fn state(&self) -> Result<Arc<FolderState>, Closed> {
        self.state.upgrade().filter(|_| self.files.strong_count() > 0).ok_or(Closed)
    }

    async fn find_replacement(&self) -> Result<Option<Replacement>, Closed> {
        self.state()?;
        let files = self.files.upgrade().ok_or(Closed)?;
        spawn_blocking(move || files.replacement()).await.map_err(|_| Closed)
    }

    async fn restart_when_settled(&self, mut last: Replacement) -> Result<Outcome, Closed> {
        let mut complete_since = Instant::now();
        let mut unchanged_since = Instant::now();
        let mut last_error = String::new();
        loop {
            sleep(QUIET).await;
            let found = self.find_replacement().await?;
            self.state()?.set_missing(&self.files, found.as_ref().and_then(|found| found.gone.clone()));
            let Some(found) = found else { return Ok(Outcome::OldFoldersAreBack) };
            if found.is_incomplete {
                complete_since = Instant::now();
            }
            if found != last {
                unchanged_since = Instant::now();
            }
            last = found;
            let quiet = if last.lacks_writable { QUIET_BEFORE_CREATING } else { QUIET };
            let has_settled = unchanged_since.elapsed() >= quiet || complete_since.elapsed() >= LONGEST_SETTLING;
            if last.is_incomplete || !has_settled {
                continue;
            }
            let Err(error) = restart(self.state()?).await else { return Ok(Outcome::Restarted) };
            let error = format!("{error:#}");
            if error != last_error {
                let log = &self.state()?.context.log;
                tenant_log!(log, ERROR, event = "folders_not_served", "cannot serve its new folders: {error}");
                last_error = error;
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

/// Asks the server to restart the tenant, but only if the new folders can be opened: else the old serve it better.
async fn restart(state: Arc<FolderState>) -> anyhow::Result<()> {
    let context = state.context.clone();
    spawn_blocking(move || state.open_namespace().map(drop)).await??;
    ReplacedFolders::report(context.clone()).await?;
    let message = "its folders have been replaced, and the new are served";
    tenant_log!(context.log, INFO, event = "folders_replaced", "{message}");
    Ok(())
}
