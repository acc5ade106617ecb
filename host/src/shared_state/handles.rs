//! One instance's references, locks and pool slots. Dropping them releases them all, so a trap leaks none.

use super::Id;
use super::key_locks::KeyLock;
use super::object::{Availability, BYTES_FOR_A_VALUE, Eviction, Purpose, Value};
use super::reference::Reference;
use super::store::{ObjectStore, Table};
use super::wait_queue::Caller;
use crate::config::Limit;
use crate::limits::quota::{Permit, Quota};
use crate::wit::TaskId;
use crate::wit::shared::{self, Fault, SlotStep, Usage};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The host's overhead for each reference, lock and pool that an instance holds, and for each object that a value
/// names.
const BYTES_FOR_A_REFERENCE: usize = 48;

/// Keeps alive the objects that an image's memory has handles to.
#[derive(Clone, Default)]
pub struct Pinned {
    _objects: Arc<[Arc<Reference>]>,
}

pub struct Handles {
    store: Arc<ObjectStore>,
    instance: u64,
    references: BTreeMap<Id, Arc<Reference>>,
    locks: BTreeSet<(TaskId, Id)>,
    key_locks: BTreeMap<TaskId, BTreeMap<Vec<u8>, KeyLock>>,
    /// The pools in which the instance has slots, each with how many of those are in use.
    slots: BTreeMap<Id, u64>,
    staged: Vec<u8>,
    memory: Arc<Quota>,
    charge: Permit,
    is_used: bool,
}

impl Handles {
    pub fn new(store: Arc<ObjectStore>, memory: Arc<Quota>) -> Self {
        static INSTANCES: AtomicU64 = AtomicU64::new(0);
        Self {
            store,
            instance: INSTANCES.fetch_add(1, Relaxed),
            references: BTreeMap::new(),
            locks: BTreeSet::new(),
            key_locks: BTreeMap::new(),
            slots: BTreeMap::new(),
            staged: Vec::new(),
            charge: memory.empty_permit(),
            memory,
            is_used: false,
        }
    }

    /// `None` if the instance has never held an object, so that an image of it is valid with any store.
    pub fn pin(&self) -> Option<Pinned> {
        self.is_used.then(|| Pinned { _objects: self.references.values().cloned().collect() })
    }

    /// Marks the instance as depending on other state of this process, so that its image is not used after a restart.
    pub fn tie_to_process(&mut self) {
        self.is_used = true;
    }

    pub fn caller(&self, task: TaskId) -> Caller {
        Caller { instance: self.instance, task }
    }

    fn update_charge(&mut self) {
        let count = self.references.len() + self.locks.len() + self.slots.len();
        self.charge.set((count * BYTES_FOR_A_REFERENCE + self.staged.len()) as u64);
    }

    pub fn hold(&mut self, object: Arc<Reference>) -> Id {
        let id = object.id;
        self.references.insert(id, object);
        self.is_used = true;
        self.update_charge();
        id
    }

    pub fn release(&mut self, id: Id) {
        self.references.remove(&id);
        self.update_charge();
    }

    /// Collects the start of a value that is too large for one call.
    pub fn stage(&mut self, part: &[u8]) -> Result<(), Fault> {
        let has_room = self.memory.take_for(part.len() as u64, &self.store.log, "a large value").is_some();
        if has_room {
            self.staged.extend_from_slice(part);
        } else {
            self.staged = Vec::new();
        }
        self.update_charge();
        if has_room { Ok(()) } else { Err(Fault::NoRoom) }
    }

    /// Returns the parts that were staged, followed by the last.
    pub fn after_staged(&mut self, last_part: Vec<u8>) -> Vec<u8> {
        if self.staged.is_empty() {
            return last_part;
        }
        let mut data = std::mem::take(&mut self.staged);
        data.extend(last_part);
        data.shrink_to_fit();
        self.update_charge();
        data
    }

    /// Takes in a value of at most `max_size`, and charges `quota` for it.
    pub fn accept(&mut self, value: shared::Value, max_size: u64, quota: &Arc<Quota>) -> Result<Value, Fault> {
        let log = self.store.log.clone();
        self.accept_with(value, max_size, |bytes| quota.take_for(bytes, &log, "to keep a value"))
    }

    pub fn accept_with(
        &mut self,
        value: shared::Value,
        max_size: u64,
        charge: impl FnOnce(u64) -> Option<Permit>,
    ) -> Result<Value, Fault> {
        let shared::Value { data, objects } = value;
        let data = self.after_staged(data);
        if data.len() as u64 > max_size {
            self.store.log.limit_reached(Limit::SharedMaxValueSize, format_args!("refused {} bytes", data.len()));
            return Err(Fault::TooLarge);
        }
        let bytes = BYTES_FOR_A_VALUE + data.len() + objects.len() * BYTES_FOR_A_REFERENCE;
        let charge = charge(bytes as u64).ok_or(Fault::NoRoom)?;
        let objects = objects.iter().map(|id| self.store.with(|table| table.reference(*id))).collect::<Option<_>>();
        Ok(Value { data, objects: objects.ok_or(Fault::Stale)?, charge })
    }

    /// Copies a value for the guest, and gives the instance a reference to each object that the value names.
    pub fn copy_to_guest(&mut self, value: &Value) -> Vec<u8> {
        for object in &value.objects {
            self.hold(object.clone());
        }
        value.data.clone()
    }

    pub fn lock(&mut self, table: &mut Table, task: TaskId, id: Id, queues: bool) -> Result<Option<Vec<u8>>, Fault> {
        let caller = self.caller(task);
        let is_anothers_turn = queues && table.availability(id, caller, false) != Availability::Now;
        let cell = table.operate(id)?.cell()?;
        match (&cell.purpose, &cell.value, cell.holder) {
            (Purpose::Poisoned, ..) => return Err(Fault::Poisoned),
            (purpose, Some(value), _) if *purpose != Purpose::Mutex => return Ok(Some(self.copy_to_guest(value))),
            (.., Some(holder)) if holder == caller => return Err(Fault::Reentered),
            (.., holder) if holder.is_some() || is_anothers_turn => return Err(Fault::Again),
            _ => cell.holder = Some(caller),
        }
        self.locks.insert((task, id));
        self.update_charge();
        Ok(cell.value.as_ref().map(|value| self.copy_to_guest(value)))
    }

    pub fn unlock(&mut self, task: TaskId, id: Id, value: Option<Value>, has_failed: bool) -> Result<(), Fault> {
        if !self.locks.remove(&(task, id)) {
            return Err(Fault::Stale);
        }
        self.update_charge();
        self.store.change(id, |table| {
            let cell = table.body(id)?.cell()?;
            let is_filled = value.is_some();
            cell.holder = None;
            cell.value = value.or(cell.value.take());
            match &cell.purpose {
                Purpose::OnceOrPoison if has_failed && !is_filled => cell.purpose = Purpose::Poisoned,
                Purpose::Key(key) if is_filled => {
                    let key = key.clone();
                    table.registry.insert(key, (id, table.reference(id)));
                }
                Purpose::Mutex => table.reserve_for_longest_waiter(id),
                _ => {}
            }
            Ok(())
        })
    }

    pub fn has_key_lock(&self, task: TaskId, key: &[u8]) -> bool {
        self.key_locks.get(&task).is_some_and(|locks| locks.contains_key(key))
    }

    pub fn keep_key_lock(&mut self, task: TaskId, lock: KeyLock) {
        self.key_locks.entry(task).or_default().insert(lock.key.clone(), lock);
    }

    pub fn drop_key_lock(&mut self, task: TaskId, key: &[u8]) {
        if let Some(locks) = self.key_locks.get_mut(&task) {
            locks.remove(key);
        }
    }

    /// Unlocks what the task has left locked.
    pub fn end_task(&mut self, task: TaskId) {
        self.key_locks.remove(&task);
        while let Some(&(_, id)) = self.locks.range((task, 0)..=(task, Id::MAX)).next() {
            let _ = self.unlock(task, id, None, false);
        }
    }

    pub fn use_slot(&mut self, table: &mut Table, task: TaskId, id: Id, step: SlotStep) -> Result<Usage, Fault> {
        let is_anothers_turn =
            step == SlotStep::AcquireInTurn && table.availability(id, self.caller(task), false) != Availability::Now;
        let waiting = if step == SlotStep::Look { table.wait_queue.counts(id).1 } else { 0 };
        let mut own = self.slots.remove(&id).unwrap_or(0);
        let pool = table.operate(id)?.pool()?;
        let mut is_reused = Ok(false);
        match step {
            SlotStep::Acquire | SlotStep::AcquireInTurn if is_anothers_turn || pool.in_use >= pool.limit => {
                is_reused = Err(Fault::Again);
            }
            SlotStep::Acquire | SlotStep::AcquireInTurn => {
                is_reused = Ok(pool.acquire(self.instance));
                own += 1;
            }
            SlotStep::Release | SlotStep::Discard if own > 0 => {
                pool.in_use -= 1;
                own -= 1;
                if step == SlotStep::Release {
                    *pool.idle.entry(self.instance).or_default() += 1;
                }
            }
            SlotStep::Evict => pool.evict(self.instance, Eviction::Forced),
            SlotStep::Expire => pool.evict(self.instance, Eviction::Idle),
            SlotStep::ShutDown => pool.evict(self.instance, Eviction::Shutdown),
            SlotStep::Release | SlotStep::Discard | SlotStep::Look => {}
        }
        let own_idle = pool.idle.get(&self.instance).copied().unwrap_or(0);
        let idle = pool.all_idle();
        if own + own_idle > 0 {
            self.slots.insert(id, own);
        }
        self.update_charge();
        let usage = Usage { is_reused: is_reused?, own_idle, idle, in_use: pool.in_use, waiting, limit: pool.limit };
        if !matches!(step, SlotStep::Evict | SlotStep::Expire | SlotStep::ShutDown | SlotStep::Look) {
            table.reserve_for_longest_waiter(id);
        }
        Ok(usage)
    }

    /// Releases all locks, slots and references.
    pub fn clear(&mut self) {
        while let Some(&(task, _)) = self.locks.first() {
            self.end_task(task);
        }
        for (id, own) in std::mem::take(&mut self.slots) {
            self.store.change(id, |table| {
                if let Ok(pool) = table.body(id).and_then(|body| body.pool()) {
                    pool.in_use -= own;
                    pool.evicted[Eviction::Shutdown as usize] += pool.idle.remove(&self.instance).unwrap_or(0);
                }
            });
        }
        self.key_locks.clear();
        self.references.clear();
        self.staged = Vec::new();
        self.update_charge();
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        self.clear();
    }
}
