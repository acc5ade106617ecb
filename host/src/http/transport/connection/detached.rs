//! Lets a request that may change something go on after its client has left.
//!
//! hyper drops a request's future when the connection closes. But a client such as WordPress's cron sends a POST and
//! closes at once, and counts on the script to run.

use crate::http::Response;
use futures_util::future::Either;
use hyper::Method;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

/// The requests that have outlived their clients.
pub struct DetachedRequests {
    /// These requests no longer hold a connection, so they need a limit of their own.
    permits: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl DetachedRequests {
    pub fn new(limit: u32) -> Arc<Self> {
        Arc::new(Self { permits: Arc::new(Semaphore::new(limit as usize)), tasks: TaskTracker::new() })
    }

    /// Wraps a request's future, unless the method only reads: such a request is of no use without its client.
    pub fn wrap<F>(self: &Arc<Self>, method: &Method, future: F) -> Either<F, DetachOnDrop>
    where
        F: Future<Output = Response> + Send + 'static,
    {
        if method.is_safe() || method == "QUERY" {
            Either::Left(future)
        } else {
            Either::Right(DetachOnDrop { future: Some(Box::pin(future)), detached: self.clone() })
        }
    }

    /// Waits until all detached requests have finished.
    pub async fn wait(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A request's future that, if it is dropped unfinished, continues as a task of its own.
pub struct DetachOnDrop {
    future: Option<Pin<Box<dyn Future<Output = Response> + Send>>>,
    detached: Arc<DetachedRequests>,
}

impl Future for DetachOnDrop {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Response> {
        // The future is taken out for the poll, so that `drop` does not spawn one that has panicked.
        let Some(mut future) = self.future.take() else { return Poll::Pending };
        let progress = future.as_mut().poll(cx);
        if progress.is_pending() {
            self.future = Some(future);
        }
        progress
    }
}

impl Drop for DetachOnDrop {
    fn drop(&mut self) {
        if let Some(future) = self.future.take()
            && let Ok(permit) = self.detached.permits.clone().try_acquire_owned()
        {
            self.detached.tasks.spawn(async move {
                future.await;
                drop(permit);
            });
        }
    }
}
