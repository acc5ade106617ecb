//! `oxphp_async()`: calls that a task has others of its tenant's instances make, and its promises of their results.

mod call;
mod queue;

pub use call::Call;
pub use queue::Queue;

use super::Host;
use super::tasks::wait_at_most;
use super::wit::process::ExitReason;
use super::wit::promises::{self, Refusal};
use super::wit::{Error, shared};
use crate::config::Limit;
use crate::context::TenantContext;
use crate::limits::quota::Permit;
use crate::runtime::State;
use crate::telemetry::{Counter, request_id};
use call::{Outcome, Slot};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use wasmtime::Result;
use wasmtime::component::Accessor;

/// What the host holds for a promise and its call, beside their values.
const BYTES_FOR_A_PROMISE: u64 = 1024;

/// Those of one task.
#[derive(Default)]
pub struct Promises {
    all: BTreeMap<u64, Promise>,
    bell: Option<Arc<Notify>>,
}

/// To drop it cancels its call.
struct Promise {
    id: u64,
    slot: Arc<Slot>,
    context: Arc<TenantContext>,
    _charge: Permit,
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.slot.cancelled.cancel();
        self.context.calls.withdraw(self.id);
    }
}

impl Promises {
    fn note_awaited(&self, ids: &[u64], until: Option<Instant>) {
        ids.iter().filter_map(|id| self.all.get(id)).for_each(|promise| *promise.slot.awaited_until.lock() = until);
    }

    /// The index of the one that settled first, if that was in time.
    fn first_settled(&self, ids: &[u64], until: Option<Instant>) -> Result<Option<u32>, Error> {
        let mut first = None;
        for (index, id) in (0..).zip(ids) {
            let outcome = self.all.get(id).ok_or(Error::NotFound)?.slot.outcome.lock();
            first = first.into_iter().chain(outcome.as_ref().map(|(at, _)| (*at, index))).min();
        }
        Ok(first.filter(|(at, _)| until.is_none_or(|until| *at < until)).map(|(_, index)| index))
    }
}

impl State {
    fn queue_call(&self, call: Call, capacity: usize) -> Result<(), Box<Call>> {
        let start = |index| self.launcher.start_async_worker(self.context.clone(), self.files.clone(), index);
        self.context.calls.push(call, capacity, start)
    }

    fn try_dispatch(&mut self, request: shared::Value, bell: Arc<Notify>) -> Result<Promise, Refusal> {
        // A cancelled task could otherwise start its own successor, for ever.
        let cancelled = self.tasks.own_call().map(|own| own.slot.cancelled.child_token()).unwrap_or_default();
        let TenantContext { calls, log, config, .. } = &*self.context;
        let memory = &self.context.quotas.memory;
        let fibers = &self.context.quotas.fibers;
        let request = self.holdings.accept(request, u64::MAX, memory).map_err(|_| Refusal::NoRoom)?;
        if config.pool.async_workers == 0 {
            return Err(Refusal::Disabled);
        }
        if cancelled.is_cancelled() {
            return Err(Refusal::Cancelled);
        }
        let admission = Some(calls.in_flight.take_for(1, log, "an async task").ok_or(Refusal::Full)?);
        let stack = fibers.take_for(1, log, "an async task").ok_or(Refusal::Full)?;
        let charge = memory.take_for(BYTES_FOR_A_PROMISE, log, "an async task").ok_or(Refusal::NoRoom)?;
        let (id, allowance) = (calls.last_id.fetch_add(1, Relaxed) + 1, self.allowance_to_pass_on());
        let slot = Arc::new(Slot { outcome: None.into(), cancelled, awaited_until: None.into(), bell });
        let promise = Promise { id, slot: slot.clone(), context: self.context.clone(), _charge: charge };
        let (request_id, account) = (request_id(), self.context.account.clone());
        let call = Call {
            id,
            request,
            allowance,
            request_id,
            account,
            slot,
            admission,
            _stack: stack,
            knows_of_cancellation: false,
        };
        if let Err(mut refused) = self.queue_call(call, config.pool.async_queue()) {
            // It is counted as rejected, and not as failed too.
            refused.admission = None;
            log.limit_reached(Limit::AsyncQueueCapacity, "refused an async task");
            return Err(Refusal::Full);
        }
        Ok(promise)
    }
}

impl promises::Host for State {
    fn dispatch(&mut self, request: shared::Value) -> Result<Result<u64, Refusal>> {
        let bell = self.tasks.promises()?.bell.get_or_insert_default().clone();
        let (promise, all) = (self.try_dispatch(request, bell), &mut self.tasks.promises()?.all);
        self.context.account.count(if promise.is_ok() { Counter::TasksDispatched } else { Counter::TasksRejected });
        Ok(promise.map(|promise| all.entry(promise.id).or_insert(promise).id))
    }

    fn take(&mut self, id: u64) -> Result<Option<Result<Vec<u8>, Vec<u8>>>> {
        let outcome = self.tasks.promises()?.all.remove(&id).and_then(|promise| promise.slot.outcome.lock().take());
        Ok(outcome.map(|(_, outcome)| match outcome {
            Outcome::Returned(value) => Ok(self.holdings.hand_over(&value)),
            Outcome::Failed(text) => Err(text.data),
            Outcome::Lost(text) => Err(text.into()),
        }))
    }

    fn fetch(&mut self) -> Result<Vec<u8>> {
        Ok(self.holdings.hand_over(&self.tasks.call()?.request))
    }

    fn settle(&mut self, value: shared::Value, has_failed: bool) -> Result<()> {
        self.tasks.call()?.settle(match self.holdings.accept(value, u64::MAX, &self.context.quotas.memory) {
            Ok(text) if has_failed => Outcome::Failed(text),
            Ok(value) => Outcome::Returned(value),
            Err(_) => Outcome::Lost("there is no memory left for its result".into()),
        });
        Ok(())
    }

    fn note_output(&mut self, length: u32) -> Result<()> {
        self.context.account.add(Counter::TaskOutput, "", length.into());
        Ok(())
    }

    fn decline(&mut self) -> Result<()> {
        self.process.exit_reason.get_or_insert(ExitReason::Scheduled);
        let call = self.tasks.take_call()?;
        // One that has settled is no longer counted, and must not be run again.
        if call.cancellation().is_some() {
            let _ = self.queue_call(call, usize::MAX);
        }
        Ok(())
    }
}

impl<T> promises::HostWithStore<T> for Host {
    async fn wait(
        accessor: &Accessor<T, Self>,
        ids: Vec<u64>,
        timeout: Option<u64>,
        share: bool,
    ) -> Result<Result<u32, Error>> {
        let until = timeout.and_then(|timeout| Instant::now().checked_add(Duration::from_nanos(timeout)));
        let (task, bell, charge) = accessor.with(|mut access| -> Result<_> {
            let State { tasks, context, .. } = access.get();
            let charge = context.quotas.memory.take_for(size_of_val(&*ids) as u64, &context.log, "to await promises");
            tasks.promises()?.note_awaited(&ids, until);
            Ok((tasks.current_id()?, tasks.promises()?.bell.get_or_insert_default().clone(), charge))
        })?;
        let first = async {
            let _charge = charge.ok_or(Error::NoMemory)?;
            loop {
                match accessor.with(|mut access| access.get().tasks.promises_of(task)?.first_settled(&ids, until))? {
                    Some(index) => return Ok(index),
                    None => bell.notified().await,
                }
            }
        };
        let first = wait_at_most(accessor, timeout, share, first).await?;
        accessor.with(|mut access| {
            let tasks = &mut access.get().tasks;
            tasks.promises()?.note_awaited(&ids, None);
            // Its promises are cancelled with it, and it must not take their failure for the cause.
            Ok(if tasks.own_call().is_some_and(Call::is_newly_cancelled) { Err(Error::Interrupted) } else { first })
        })
    }
}
