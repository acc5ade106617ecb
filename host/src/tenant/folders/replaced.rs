//! The channel on which a tenant asks the server to restart it, because its folders have been replaced.

use crate::context::TenantContext;
use anyhow::Result;
use std::sync::{Arc, LazyLock};
use tokio::sync::{Mutex, mpsc, oneshot};

/// A tenant's request to be restarted, so that none of its instances goes on using the old folders.
pub struct ReplacedFolders {
    /// Identifies the generation that asks, since a successor may have the same name.
    pub context: Arc<TenantContext>,
    /// An error says why the new folders cannot be served. The tenant then asks again.
    pub answer: oneshot::Sender<Result<()>>,
}

type Channel = (mpsc::UnboundedSender<ReplacedFolders>, Mutex<mpsc::UnboundedReceiver<ReplacedFolders>>);

/// A tenant waits for its answer, so this holds at most one request for each.
static REQUESTS: LazyLock<Channel> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::unbounded_channel();
    (sender, Mutex::new(receiver))
});

impl ReplacedFolders {
    /// Asks the server for a restart, and waits for its answer.
    pub(super) async fn report(context: Arc<TenantContext>) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ = REQUESTS.0.send(Self { context, answer });
        answered.await?
    }

    /// Waits for the next request. This is cancel safe: no request is lost if the future is dropped.
    pub async fn next() -> Option<Self> {
        REQUESTS.1.lock().await.recv().await
    }
}
