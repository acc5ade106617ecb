//! Lets PHP dispatch async calls and await them, and lets an async worker fetch and settle them.

use super::process::Process;
use super::programs::Launch;
use super::tasks::{CanWait, Tasks, wait_at_most};
use crate::async_call::{Call, Outcome, Promise, Queue, Slot};
use crate::config::{self, Limit};
use crate::limits::TenantQuotas;
use crate::shared_state::Handles;
use crate::telemetry::{Counter, TenantLog, request_id};
use crate::wit::process::ExitReason;
use crate::wit::promises::{self, Refusal};
use crate::wit::{Error, shared};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::sync::Notify;
use wasmtime::Result;
use wasmtime::component::{Accessor, HasData};

/// The host's overhead for a promise and its call, beyond their values.
const BYTES_FOR_A_PROMISE: u64 = 1024;

pub struct PromisesView<'a> {
    pub tasks: &'a mut Tasks,
    pub calls: &'a Arc<Queue>,
    pub handles: &'a mut Handles,
    pub process: &'a mut Process,
    pub launcher: &'a dyn Launch,
    pub config: &'a config::Tenant,
    pub quotas: &'a TenantQuotas,
    pub log: &'a TenantLog,
}

pub struct HasPromises;

impl HasData for HasPromises {
    type Data<'a> = PromisesView<'a>;
}

impl CanWait for HasPromises {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl PromisesView<'_> {
    fn queue_call(&self, call: Call, capacity: usize) -> Result<(), Box<Call>> {
        let start = |index| self.launcher.start_async_worker(index);
        self.calls.push(call, capacity, start)
    }

    fn try_dispatch(&mut self, request: shared::Value, notify: Arc<Notify>) -> Result<Promise, Refusal> {
        // A cancelled task could otherwise start its own successor, for ever.
        let cancelled = self.tasks.own_call().map(|own| own.slot.cancelled.child_token()).unwrap_or_default();
        let Self { calls, log, config, .. } = *self;
        let memory = &self.quotas.memory;
        let fibers = &self.quotas.fibers;
        let request = self.handles.accept(request, u64::MAX, memory).map_err(|_| Refusal::NoRoom)?;
        if config.pool.async_workers == 0 {
            return Err(Refusal::Disabled);
        }
        if cancelled.is_cancelled() {
            return Err(Refusal::Cancelled);
        }
        let admission = Some(calls.in_flight.take_for(1, log, "an async task").ok_or(Refusal::Full)?);
        let stack = fibers.take_for(1, log, "an async task").ok_or(Refusal::Full)?;
        let charge = memory.take_for(BYTES_FOR_A_PROMISE, log, "an async task").ok_or(Refusal::NoRoom)?;
        let id = calls.last_id.fetch_add(1, Relaxed) + 1;
        let limits = self.process.limits_to_pass_on(self.tasks, &config.limits);
        let slot = Arc::new(Slot { outcome: None.into(), cancelled, awaited_until: None.into(), notify });
        let promise = Promise { id, slot: slot.clone(), queue: calls.clone(), _charge: charge };
        let request_id = request_id();
        let account = self.log.account.clone();
        let call = Call {
            id,
            request,
            limits,
            request_id,
            account,
            slot,
            admission,
            _stack: stack,
            knows_of_cancellation: false,
        };
        if let Err(mut refused) = self.queue_call(call, config.pool.async_queue()) {
            // Without its permit, the dropped call is not counted as failed as well as rejected.
            refused.admission = None;
            log.limit_reached(Limit::AsyncQueueCapacity, "refused an async task");
            return Err(Refusal::Full);
        }
        Ok(promise)
    }
}

impl promises::Host for PromisesView<'_> {
    fn dispatch(&mut self, request: shared::Value) -> Result<Result<u64, Refusal>> {
        let notify = self.tasks.promises()?.notify.get_or_insert_default().clone();
        let promise = self.try_dispatch(request, notify);
        let all = &mut self.tasks.promises()?.all;
        self.log.account.count(if promise.is_ok() { Counter::TasksDispatched } else { Counter::TasksRejected });
        Ok(promise.map(|promise| all.entry(promise.id).or_insert(promise).id))
    }

    fn take(&mut self, id: u64) -> Result<Option<Result<Vec<u8>, Vec<u8>>>> {
        let outcome = self.tasks.promises()?.all.remove(&id).and_then(|promise| promise.slot.outcome.lock().take());
        Ok(outcome.map(|(_, outcome)| match outcome {
            Outcome::Returned(value) => Ok(self.handles.copy_to_guest(&value)),
            Outcome::Failed(text) => Err(text.data),
            Outcome::Lost(text) => Err(text.into()),
        }))
    }

    fn fetch(&mut self) -> Result<Vec<u8>> {
        Ok(self.handles.copy_to_guest(&self.tasks.call()?.request))
    }

    fn settle(&mut self, value: shared::Value, has_failed: bool) -> Result<()> {
        self.tasks.call()?.settle(match self.handles.accept(value, u64::MAX, &self.quotas.memory) {
            Ok(text) if has_failed => Outcome::Failed(text),
            Ok(value) => Outcome::Returned(value),
            Err(_) => Outcome::Lost("there is no memory left for its result".into()),
        });
        Ok(())
    }

    fn note_output(&mut self, length: u32) -> Result<()> {
        self.log.account.add(Counter::TaskOutput, "", length.into());
        Ok(())
    }

    fn decline(&mut self) -> Result<()> {
        self.process.exit_reason.get_or_insert(ExitReason::Scheduled);
        let call = self.tasks.take_call()?;
        // A call that has settled must not be queued and run again.
        if call.cancellation().is_some() {
            let _ = self.queue_call(call, usize::MAX);
        }
        Ok(())
    }
}

impl<T> promises::HostWithStore<T> for HasPromises {
    async fn wait(
        accessor: &Accessor<T, Self>,
        ids: Vec<u64>,
        timeout: Option<u64>,
        share: bool,
    ) -> Result<Result<u32, Error>> {
        let until = timeout.and_then(|timeout| Instant::now().checked_add(Duration::from_nanos(timeout)));
        let (task, notify, charge) = accessor.with(|mut access| -> Result<_> {
            let PromisesView { tasks, quotas, log, .. } = access.get();
            let charge = quotas.memory.take_for(size_of_val(&*ids) as u64, log, "to await promises");
            tasks.promises()?.note_awaited(&ids, until);
            Ok((tasks.current_id()?, tasks.promises()?.notify.get_or_insert_default().clone(), charge))
        })?;
        let first = async {
            let _charge = charge.ok_or(Error::NoMemory)?;
            loop {
                match accessor.with(|mut access| access.get().tasks.promises_of(task)?.first_settled(&ids, until))? {
                    Some(index) => return Ok(index),
                    None => notify.notified().await,
                }
            }
        };
        let first = wait_at_most(accessor, timeout, share, first).await?;
        accessor.with(|mut access| {
            let tasks = access.get().tasks;
            tasks.promises()?.note_awaited(&ids, None);
            // A cancelled task's promises are cancelled too. It must see its own cancellation, not their failure.
            Ok(if tasks.own_call().is_some_and(Call::is_newly_cancelled) { Err(Error::Interrupted) } else { first })
        })
    }
}
