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
pub struct Detached {
    /// They no longer count as connections, so they need a limit of their own.
    room: Arc<Semaphore>,
    tasks: TaskTracker,
}

impl Detached {
    pub fn new(limit: u32) -> Arc<Self> {
        Arc::new(Self { room: Arc::new(Semaphore::new(limit as usize)), tasks: TaskTracker::new() })
    }

    /// Wraps the answer to a request. If the method only reads, the answer is of no use without its client.
    pub fn protect<F>(self: &Arc<Self>, method: &Method, answer: F) -> Either<F, Protected>
    where
        F: Future<Output = Response> + Send + 'static,
    {
        if method.is_safe() || method == "QUERY" {
            Either::Left(answer)
        } else {
            Either::Right(Protected { answer: Some(Box::pin(answer)), detached: self.clone() })
        }
    }

    pub async fn ended(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// If it is dropped unfinished, it goes on as a task of its own.
pub struct Protected {
    answer: Option<Pin<Box<dyn Future<Output = Response> + Send>>>,
    detached: Arc<Detached>,
}

impl Future for Protected {
    type Output = Response;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<Response> {
        // It is taken out for the poll, so that an answer that has panicked is not run again.
        let Some(mut answer) = self.answer.take() else { return Poll::Pending };
        let progress = answer.as_mut().poll(cx);
        if progress.is_pending() {
            self.answer = Some(answer);
        }
        progress
    }
}

impl Drop for Protected {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.take()
            && let Ok(permit) = self.detached.room.clone().try_acquire_owned()
        {
            self.detached.tasks.spawn(async move {
                answer.await;
                drop(permit);
            });
        }
    }
}
