//! Tells the server of the tenants whose folders have been replaced while they were open.

use super::TenantContext;
use anyhow::Result;
use std::sync::{Arc, LazyLock};
use tokio::sync::{Mutex, mpsc, oneshot};

/// A tenant's request to be started anew, so that nothing of it goes on using the old folders.
pub struct ReplacedFolders {
    /// Tells the tenant from a successor of the same name.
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
    /// Asks the server, and waits for its answer.
    pub async fn report(context: Arc<TenantContext>) -> Result<()> {
        let (answer, answered) = oneshot::channel();
        let _ = REQUESTS.0.send(Self { context, answer });
        answered.await?
    }

    /// Nothing is lost if the future is dropped.
    pub async fn next() -> Option<Self> {
        REQUESTS.1.lock().await.recv().await
    }
}
