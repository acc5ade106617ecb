//! Suspends a task in an import. Every import that waits does so here, and so obeys deadlines and cancellation.

use super::Tasks;
use crate::async_call::Call;
use crate::telemetry::enter_request;
use crate::wit::{Error, TaskId};
use futures_util::future::{OptionFuture, poll_immediate};
use std::pin::pin;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use wasmtime::component::{Accessor, HasData};
use wasmtime::{Result, ensure, format_err};

/// An interface whose imports can wait, because its view includes the instance's tasks.
pub trait CanWait: HasData {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks;
}

/// Suspends the running task until `work` is done, its time is up, or it is woken or cancelled. With `share`, other
/// tasks may run meanwhile, and this returns once the task has the turn again.
pub async fn wait<T, D: CanWait, R>(
    accessor: &Accessor<T, D>,
    share: bool,
    work: impl Future<Output = Result<R, Error>>,
) -> Result<Result<R, Error>> {
    let mut work = pin!(work);
    if let Some(result) = poll_immediate(&mut work).await {
        return Ok(result);
    }
    let Waiting { id, deadline, interrupt, cancellation } =
        accessor.with(|mut access| D::tasks(access.get()).begin_wait(share))?;
    let deadline = OptionFuture::from(deadline.map(|at| tokio::time::sleep_until(at.into())));
    let result = tokio::select! {
        biased;
        result = work => result,
        _ = interrupt => Err(Error::Interrupted),
        Some(()) = deadline => Err(Error::Interrupted),
        Some(()) = OptionFuture::from(cancellation.as_ref().map(CancellationToken::cancelled)) => Err(Error::Interrupted),
    };
    if let Some(turn) = accessor.with(|mut access| D::tasks(access.get()).end_wait(id))? {
        turn.await?;
    }
    Ok(result)
}

/// Like [`wait`], but fails with `TimedOut` after `nanoseconds`.
pub async fn wait_at_most<T, D: CanWait, R>(
    accessor: &Accessor<T, D>,
    nanoseconds: Option<u64>,
    share: bool,
    work: impl Future<Output = Result<R, Error>>,
) -> Result<Result<R, Error>> {
    let limited = async {
        match nanoseconds.map(Duration::from_nanos) {
            Some(limit) => tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::TimedOut)),
            None => work.await,
        }
    };
    wait(accessor, share, limited).await
}

/// Like [`wait`], but fails with `Signalled` once a signal handler can run.
pub async fn wait_unless_signalled<T, D: CanWait, R>(
    accessor: &Accessor<T, D>,
    share: bool,
    work: impl Future<Output = Result<R, Error>>,
) -> Result<Result<R, Error>> {
    let Some(signals) = accessor.with(|mut access| D::tasks(access.get()).signals.clone()) else {
        return wait(accessor, share, work).await;
    };
    let interruptible = async {
        tokio::select! {
            biased;
            result = work => result,
            () = signals.until_deliverable() => Err(Error::Signalled),
        }
    };
    wait(accessor, share, interruptible).await
}

/// Like [`wait`], but the time does not count against the task's limits. The caller must make sure that `work` ends.
pub async fn wait_off_the_clock<T, D: CanWait, R>(
    accessor: &Accessor<T, D>,
    share: bool,
    work: impl Future<Output = Result<R, Error>>,
) -> Result<Result<R, Error>> {
    let _pause =
        accessor.with(|mut access| D::tasks(access.get()).current().map(|task| task.deadline.pause(Instant::now())))?;
    let result = wait(accessor, share, work).await?;
    accessor.with(|mut access| D::tasks(access.get()).current().map(|task| task.deadline.resume(Instant::now())))?;
    Ok(result)
}

struct Waiting {
    id: TaskId,
    deadline: Option<Instant>,
    interrupt: oneshot::Receiver<()>,
    cancellation: Option<CancellationToken>,
}

impl Tasks {
    fn begin_wait(&mut self, share: bool) -> Result<Waiting> {
        let id = self.current_id()?;
        let task = self.current()?;
        let (sender, interrupt) = oneshot::channel();
        ensure!(task.interrupt.replace(sender).is_none(), "a task waits twice at once");
        let deadline = task.deadline.next().map(|limit| limit.at);
        let cancellation = task.call.as_ref().and_then(Call::cancellation).cloned();
        // An overdue task keeps the turn, so that it cannot dodge its end by waiting again and again.
        if share && (task.exchange.is_some() || task.call.is_some()) && task.deadline.overdue(Instant::now()).is_none()
        {
            self.charge_turn(Instant::now());
            self.turn = None;
            enter_request(None);
            self.wake_scheduler();
        }
        Ok(Waiting { id, deadline, interrupt, cancellation })
    }

    /// Queues the task for the turn, and returns what to wait on for it. `None` if the task has kept the turn.
    fn end_wait(&mut self, id: TaskId) -> Result<Option<oneshot::Receiver<()>>> {
        self.all.get_mut(&id).ok_or_else(|| format_err!("a task returned while it waited"))?.interrupt = None;
        if self.turn == Some(id) {
            return Ok(None);
        }
        let (resume, turn) = oneshot::channel();
        self.ready.push_back((id, resume));
        self.wake_scheduler();
        Ok(Some(turn))
    }

    fn wake_scheduler(&mut self) {
        if let Some(scheduler) = self.scheduler.take() {
            scheduler.wake();
        }
    }
}
