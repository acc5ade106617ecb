//! Lets PHP create and use the objects of `OxPHP\Shared`.

use super::tasks::{CanWait, Tasks, wait_at_most};
use crate::config::{self, Limit, LockDiagnostics};
use crate::shared_state::cycles::{self, Bounds};
use crate::shared_state::object::{Body, Cell, Channel, Dictionary, Kind, Pool, Purpose};
use crate::shared_state::store::Table;
use crate::shared_state::{Handles, Id, ObjectStore, Value, Wait};
use crate::telemetry::{Counter, TenantLog, tenant_log};
use crate::wit::Error;
use crate::wit::shared::{self, Design, Entry, Extent, Fault, Operation, SlotStep, Usage};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use wasmtime::component::{Accessor, HasData};

/// A channel is refused if it could not hold its capacity of items even at this many bytes each.
const MIN_ITEM_BYTES: u64 = 16;

const KEY_BYTES_AT_ONCE: usize = 64 << 10;

pub struct SharedView<'a> {
    pub handles: &'a mut Handles,
    pub store: &'a Arc<ObjectStore>,
    pub tasks: &'a mut Tasks,
    pub config: &'a config::Tenant,
    pub log: &'a TenantLog,
}

pub struct HasShared;

impl HasData for HasShared {
    type Data<'a> = SharedView<'a>;
}

impl CanWait for HasShared {
    fn tasks<'a>(view: Self::Data<'a>) -> &'a mut Tasks {
        view.tasks
    }
}

impl SharedView<'_> {
    fn accept_shared(&mut self, value: shared::Value) -> Result<Value, Fault> {
        self.handles.accept(value, self.config.shared.shared_max_value_size, &self.store.memory)
    }

    /// Accepts a value for a cell, or for a key of a dictionary. A value that is no larger than the one that it
    /// replaces is accepted even when the quota is full.
    fn accept_replacement(&mut self, value: shared::Value, id: Id, key: &[u8]) -> Result<Value, Fault> {
        let Self { store, config, log, .. } = *self;
        let old_bytes = |table: &mut Table| match table.get(id)? {
            Body::Cell(cell) => Some(cell.value.as_ref()?.charge.amount()),
            Body::Dictionary(dictionary) => Some(dictionary.entries().get(key)?.1.charge.amount()),
            _ => None,
        };
        self.handles.accept_with(value, config.shared.shared_max_value_size, |bytes| {
            let bytes = bytes + key.len() as u64;
            if store.memory.has_room(bytes).is_ok() || store.with(old_bytes) < Some(bytes) {
                return store.memory.take_for(bytes, log, "to keep a value");
            }
            let mut charge = store.memory.empty_permit();
            charge.set(bytes);
            Some(charge)
        })
    }

    fn check_key(&self, key: &[u8]) -> Result<(), Fault> {
        if key.len() as u64 <= self.config.shared.shared_max_value_size { Ok(()) } else { Err(Fault::TooLarge) }
    }

    fn entry(handles: &mut Handles, entry: Option<&(u64, Value)>, wants_data: bool) -> Entry {
        let data = entry.filter(|_| wants_data).map(|(_, value)| handles.copy_to_guest(value));
        Entry { version: entry.map_or(0, |(version, _)| *version), data: data.unwrap_or_default() }
    }
}

fn cell(purpose: Purpose, value: Option<Value>) -> Body {
    Body::Cell(Cell { purpose, value, holder: None })
}

fn some_keys<T>(all: &BTreeMap<Vec<u8>, T>, after: Vec<u8>, is_listed: fn(&T) -> bool) -> Vec<Vec<u8>> {
    let mut bytes = 0;
    let keys = all.range((Excluded(after), Unbounded)).filter(|(_, entry)| is_listed(entry)).map(|(key, _)| key);
    let fits = |key: &&Vec<u8>| {
        bytes += key.len() + size_of::<Vec<u8>>();
        bytes - key.len() < KEY_BYTES_AT_ONCE
    };
    keys.take_while(fits).cloned().collect()
}

impl shared::Host for SharedView<'_> {
    fn stage(&mut self, part: Vec<u8>) -> Result<(), Fault> {
        self.handles.stage(&part)
    }

    fn create(&mut self, design: Design) -> Result<Id, Fault> {
        let max_channel_bytes = self.config.shared.shared_max_channel_bytes;
        let (kind, body) = match design {
            Design::Counter(number) => (Kind::Counter, Body::Number(number)),
            Design::Atomic(number) => (Kind::Atomic, Body::Number(number)),
            Design::Flag(is_set) => (Kind::Flag, Body::Number(is_set.into())),
            Design::Once(poisons) => {
                (Kind::Once, cell(if poisons { Purpose::OnceOrPoison } else { Purpose::Once }, None))
            }
            Design::Mutex(value) => (Kind::Mutex, cell(Purpose::Mutex, Some(self.accept_shared(value)?))),
            Design::Channel(limit) if limit > max_channel_bytes / MIN_ITEM_BYTES => {
                self.log.limit_reached(Limit::SharedMaxChannelBytes, "refused a channel");
                return Err(Fault::NoRoom);
            }
            Design::Channel(limit) => (Kind::Channel, Body::Channel(Channel::new(limit, max_channel_bytes))),
            Design::Dictionary(limit) => (Kind::Map, Body::Dictionary(Dictionary::new(limit))),
            Design::Pool((limit, recipe)) => {
                (Kind::Pool, Body::Pool(Pool::new(limit, self.accept_shared(recipe)?).into()))
            }
        };
        let store = self.store;
        Ok(self.handles.hold(store.with(|table| store.add(table, kind, body))?))
    }

    fn release(&mut self, id: Id) -> bool {
        self.store.with(|table| {
            self.handles.release(id);
            table.reference(id).is_some()
        })
    }

    fn calculate(&mut self, id: Id, operation: Operation, operand: i64, expected: i64) -> Result<i64, Fault> {
        self.store.with(|table| {
            let number = table.operate(id)?.number()?;
            let new = match operation {
                Operation::Swap => operand,
                Operation::SwapIfExpected if *number == expected => operand,
                Operation::Load | Operation::SwapIfExpected => *number,
                Operation::Add => number.wrapping_add(operand),
                Operation::BitAnd => *number & operand,
                Operation::BitOr => *number | operand,
                Operation::BitXor => *number ^ operand,
            };
            Ok(std::mem::replace(number, new))
        })
    }

    fn lock(&mut self, id: Id, queues: bool) -> wasmtime::Result<Result<Option<Vec<u8>>, Fault>> {
        let task = self.tasks.current_id()?;
        Ok(self.store.change(id, |table| self.handles.lock(table, task, id, queues)))
    }

    fn unlock(&mut self, id: Id, value: Option<shared::Value>, failed: bool) -> wasmtime::Result<Result<(), Fault>> {
        let value = value.map(|value| self.accept_replacement(value, id, &[])).transpose();
        let refusal = value.as_ref().map(drop).map_err(|error| *error);
        Ok(self.handles.unlock(self.tasks.current_id()?, id, value.unwrap_or(None), failed).and(refusal))
    }

    fn peek(&mut self, id: Id) -> Result<Option<Vec<u8>>, Fault> {
        self.store.with(|table| match table.operate(id)? {
            Body::Cell(Cell { purpose: Purpose::Poisoned, .. }) => Err(Fault::Poisoned),
            Body::Cell(Cell { holder: Some(_), .. }) => Err(Fault::Again),
            Body::Cell(cell) => Ok(cell.value.as_ref().map(|value| self.handles.copy_to_guest(value))),
            other => Ok(Some(self.handles.copy_to_guest(&other.pool()?.recipe))),
        })
    }

    fn send(&mut self, id: Id, value: shared::Value) -> Result<(), Fault> {
        let value = self.accept_shared(value);
        // Even a refused send must wake the next waiter.
        self.store.change(id, |table| table.operate(id)?.channel()?.send(value?))
    }

    fn receive(&mut self, id: Id) -> Result<Vec<u8>, Fault> {
        let value = self.store.change(id, |table| table.operate(id)?.channel()?.receive())?;
        Ok(self.handles.copy_to_guest(&value))
    }

    fn close(&mut self, id: Id) -> Result<bool, Fault> {
        self.store.change(id, |table| Ok(!std::mem::replace(&mut table.operate(id)?.channel()?.is_closed, true)))
    }

    fn measure(&mut self, id: Id) -> Result<Extent, Fault> {
        self.store.with(|table| match table.operate(id)? {
            Body::Channel(it) => Ok(Extent { count: it.count(), limit: it.limit, is_closed: it.is_closed }),
            Body::Dictionary(it) => Ok(Extent { count: it.entries().len() as u64, limit: it.limit, is_closed: false }),
            _ => Err(Fault::Stale),
        })
    }

    fn max_value_size(&mut self) -> u64 {
        self.config.shared.shared_max_value_size
    }

    fn get(&mut self, id: Id, key: Vec<u8>) -> Result<Entry, Fault> {
        let handles = &mut *self.handles;
        self.store.with(|table| Ok(Self::entry(handles, table.operate(id)?.dictionary()?.entries().get(&key), true)))
    }

    fn put(
        &mut self,
        id: Id,
        key: Vec<u8>,
        value: Option<shared::Value>,
        expected: Option<u64>,
        wants_data: bool,
    ) -> Result<Entry, Fault> {
        let value = value.map(|value| self.accept_replacement(value, id, &key)).transpose()?;
        if value.is_some() {
            self.check_key(&key)?;
        }
        let config = &self.config.shared;
        let bounds = Bounds { depth: config.shared_cycle_detect_depth, edges: config.shared_cycle_detect_edges };
        self.store.with(|table| {
            let old = table.operate(id)?.dictionary()?.entries().get(&key);
            if expected.is_some_and(|expected| expected != old.map_or(0, |(version, _)| *version)) {
                return Ok(Self::entry(self.handles, old, wants_data));
            }
            let children = |id| table.get(id).into_iter().flat_map(Body::children);
            if cycles::may_reach(value.iter().flat_map(Value::children), id, bounds, children) {
                return Err(Fault::Cycle);
            }
            let new = value.map(|value| (table.next_number(), value));
            let old = table.body(id)?.dictionary()?.put(key, new)?;
            Ok(Self::entry(self.handles, old.as_ref(), wants_data))
        })
    }

    fn clear(&mut self, id: Id) -> Result<u64, Fault> {
        let old = self.store.with(|table| {
            let dictionary = table.operate(id)?.dictionary()?;
            Ok(std::mem::replace(dictionary, Dictionary::new(dictionary.limit)))
        });
        old.map(|old| old.entries().len() as u64)
    }

    fn keys(&mut self, id: Option<Id>, after: Vec<u8>) -> Result<Vec<Vec<u8>>, Fault> {
        self.store.with(|table| match id {
            Some(id) => Ok(some_keys(table.operate(id)?.dictionary()?.entries(), after, |_| true)),
            None => Ok(some_keys(&table.registry, after, |(_, bound)| bound.is_some())),
        })
    }

    fn use_slot(&mut self, id: Id, step: SlotStep) -> wasmtime::Result<Result<Usage, Fault>> {
        let task = self.tasks.current_id()?;
        Ok(self.store.change(id, |table| self.handles.use_slot(table, task, id, step)))
    }

    fn find_key(&mut self, key: Vec<u8>) -> Result<Id, Fault> {
        self.check_key(&key)?;
        let store = self.store;
        let once = store.with(|table| {
            if let Some(once) = table.registry.get(&key).and_then(|(id, _)| table.reference(*id)) {
                return Ok(once);
            }
            let once = store.add(table, Kind::Once, cell(Purpose::Key(key.clone()), None))?;
            table.registry.insert(key, (once.id, None));
            Ok(once)
        });
        once.map(|once| self.handles.hold(once))
    }

    fn remove_key(&mut self, key: Vec<u8>) -> bool {
        self.store.with(|table| {
            table.registry.get(&key).is_some_and(|(_, bound)| bound.is_some()) && table.registry.remove(&key).is_some()
        })
    }

    fn totals(&mut self) -> (u64, u64) {
        self.store.totals()
    }
}

impl<T> shared::HostWithStore<T> for HasShared {
    async fn wait(
        accessor: &Accessor<T, Self>,
        id: Id,
        to_send: bool,
        timeout: Option<u64>,
        share: bool,
    ) -> wasmtime::Result<Result<(), Error>> {
        let wait = accessor.with(|mut access| -> wasmtime::Result<_> {
            let SharedView { handles, store, tasks, config, log } = access.get();
            let caller = handles.caller(tasks.current_id()?);
            let (wait, is_deadlock) = Wait::begin(store.clone(), caller, id, to_send, share);
            let diagnostics = config.shared.shared_lock_diagnostics;
            if is_deadlock && diagnostics != LockDiagnostics::Off {
                log.account.count(Counter::Deadlocks);
                let event = "shared.deadlock_detected";
                tenant_log!(log, WARN, event, object = id, "locks are waiting for each other");
            }
            Ok((!is_deadlock || diagnostics != LockDiagnostics::Strict).then_some(wait))
        })?;
        let available = async {
            let wait = wait.ok_or(Error::Busy)?;
            wait.until_available().await;
            wait.finish();
            Ok(())
        };
        wait_at_most(accessor, timeout, share, available).await
    }
}
