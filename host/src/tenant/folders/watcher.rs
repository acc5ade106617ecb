//! Closes a tenant's folders when nobody uses them, and notices when others have taken their places.
//!
//! An open folder stays the same folder when it is renamed or deleted, and so does each file that an instance has open
//! in it. So after a deploy or a restore the tenant is started anew, once the new folders have stopped growing.

use super::Inner;
use crate::filesystem::{Namespace, ReplacedFolders, Replacement};
use crate::telemetry::tenant_log;
use anyhow::Result;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

/// How often to look whether they are in place. At every second look they are closed, if nobody uses them.
const LOOK_PERIOD: Duration = Duration::from_secs(1);

/// How soon they are closed when the server is short of descriptors.
const SHORT_LINGER: Duration = Duration::from_millis(50);

/// A new folder is taken to be complete when nothing has been added to it for this long.
const QUIET: Duration = Duration::from_millis(500);

/// A missing writable folder is made only after this long, since it would be in the way of `mv` or `cp -r`.
const QUIET_BEFORE_MAKING: Duration = Duration::from_secs(3);

/// A folder that something never stops writing to is served after this long.
const LONGEST_SETTLING: Duration = Duration::from_secs(60);

/// Between two tries with folders that cannot be served.
const RETRY_PAUSE: Duration = Duration::from_secs(3);

/// Looks after one opening of the folders. It keeps neither them nor their tenant alive.
pub struct Watcher {
    folders: Weak<Inner>,
    files: Weak<Namespace>,
}

impl Watcher {
    pub(super) fn new(folders: &Arc<Inner>, files: &Arc<Namespace>) -> Self {
        Self { folders: Arc::downgrade(folders), files: Arc::downgrade(files) }
    }

    /// Ends when the folders have been closed, or the tenant has gone.
    pub async fn run(self, is_server_short: bool) -> Option<()> {
        if is_server_short {
            sleep(SHORT_LINGER).await;
            self.folders()?.close_if_unused();
        }
        let mut has_successor = false;
        for may_close in [false, true].into_iter().cycle() {
            sleep(LOOK_PERIOD).await;
            if !has_successor && let Some(replacement) = self.look().await? {
                has_successor = self.follow(replacement).await?;
            }
            if may_close {
                self.folders()?.close_if_unused();
            }
        }
        None
    }

    /// None once this opening is over.
    fn folders(&self) -> Option<Arc<Inner>> {
        self.folders.upgrade().filter(|_| self.files.strong_count() > 0)
    }

    /// The outer None means that this opening is over.
    async fn look(&self) -> Option<Option<Replacement>> {
        let files = self.folders().and(self.files.upgrade())?;
        spawn_blocking(move || files.replacement()).await.ok()
    }

    /// True when the tenant has been started anew, and false if the old folders have come back.
    async fn follow(&self, mut last: Replacement) -> Option<bool> {
        let mut complete_since = Instant::now();
        let mut unchanged_since = Instant::now();
        let mut last_fault = String::new();
        loop {
            sleep(QUIET).await;
            let found = self.look().await?;
            self.note_gone(found.as_ref());
            let Some(found) = found else { return Some(false) };
            if found.is_incomplete {
                complete_since = Instant::now();
            }
            if found != last {
                unchanged_since = Instant::now();
            }
            last = found;
            let quiet = if last.lacks_writable { QUIET_BEFORE_MAKING } else { QUIET };
            let has_settled = unchanged_since.elapsed() >= quiet || complete_since.elapsed() >= LONGEST_SETTLING;
            if last.is_incomplete || !has_settled {
                continue;
            }
            let Err(fault) = start_anew(self.folders()?).await else { return Some(true) };
            let fault = format!("{fault:#}");
            if fault != last_fault {
                let log = &self.folders()?.context.log;
                tenant_log!(log, ERROR, event = "folders_not_served", "cannot serve its new folders: {fault}");
                last_fault = fault;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn note_gone(&self, replacement: Option<&Replacement>) {
        let Some(folders) = self.folders() else { return };
        let mut open = folders.open.lock();
        if let Some(open) = open.as_mut().filter(|open| Arc::as_ptr(&open.files) == self.files.as_ptr()) {
            open.missing = replacement.and_then(|replacement| replacement.gone.clone());
        }
    }
}

/// A tenant whose new folders cannot be opened is better left with the old.
async fn start_anew(folders: Arc<Inner>) -> Result<()> {
    let context = folders.context.clone();
    spawn_blocking(move || Namespace::open(&folders.context.config.files, folders.context.disk.clone()).map(drop))
        .await??;
    ReplacedFolders::report(context.clone()).await?;
    tenant_log!(
        context.log,
        INFO,
        event = "folders_replaced",
        "its folders have been replaced, and the new are served"
    );
    Ok(())
}
