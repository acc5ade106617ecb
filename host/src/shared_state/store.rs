//! A tenant's shared objects: their table, their names, and how long each lives.
//!
//! One lock covers them all, which makes the searches for cycles and for deadlocks exact.

use super::object::{Availability, Body, Cell, Kind, Purpose};
use super::reference::{Id, Owner, Reference};
use super::wait_queue::{Caller, WaitQueue};
use crate::config::{self, Limit};
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::TenantLog;
use crate::wit::shared::Fault;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The host's overhead for an empty object.
const BYTES_FOR_AN_OBJECT: usize = 512;

/// A free lock goes to whoever asks first, which saves a thread switch. But once a task has waited for `LONG_WAIT`, the
/// lock is reserved for it. The reservation expires, since that task's instance may be busy.
const LONG_WAIT: Duration = Duration::from_millis(1);
const RESERVATION: Duration = Duration::from_millis(5);

pub struct ObjectStore {
    table: Mutex<Table>,
    /// Objects are freed from this list, since a long chain of them would overflow the stack if each freed the next.
    unreferenced: Mutex<Vec<Id>>,
    pub memory: Arc<Quota>,
    pub log: Arc<TenantLog>,
    objects: Arc<Quota>,
    /// A random number that tells this store from any other, in any process.
    pub identity: u128,
}

impl Owner for ObjectStore {
    fn release(&self, id: Id) {
        self.unreferenced.lock().push(id);
        // If another thread holds the lock, it sweeps before it unlocks.
        if let Some(mut table) = self.table.try_lock() {
            self.sweep(&mut table);
        }
    }
}

#[derive(Default)]
pub struct Table {
    objects: BTreeMap<Id, Object>,
    /// The `Once` of each key. The registry keeps it alive from when it has a value.
    pub registry: BTreeMap<Vec<u8>, (Id, Option<Arc<Reference>>)>,
    pub wait_queue: WaitQueue,
    last_number: u64,
    /// The counts of operations, indexed by [`Kind`].
    pub operations: [u64; Kind::ALL.len()],
}

pub struct Object {
    pub kind: Kind,
    pub body: Body,
    pub created: Instant,
    pub operations: u64,
    reference: Weak<Reference>,
    reserved_for: Option<(Caller, Instant)>,
    _charges: [Permit; 2],
}

impl Object {
    pub fn references(&self) -> usize {
        self.reference.strong_count()
    }

    pub fn bytes(&self) -> u64 {
        BYTES_FOR_AN_OBJECT as u64 + self.body.bytes()
    }
}

impl ObjectStore {
    /// The store may take at most half of the tenant's memory. Otherwise no instance could start to empty it.
    pub fn new(config: &config::Tenant, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        let own = (Limit::SharedMaxBytes, config.shared.shared_max_bytes);
        let half = config.limits.memory.map(|all| (Limit::Memory, all / 2));
        let (setting, bytes) = half.filter(|half| half.1 < own.1).unwrap_or(own);
        let objects = if config.shared.shared_enabled {
            Quota::new(Limit::SharedMaxEntries, Some(config.shared.shared_max_entries))
        } else {
            Quota::new(Limit::SharedEnabled, Some(0u64))
        };
        Arc::new(Self {
            table: Mutex::default(),
            unreferenced: Mutex::default(),
            memory: Quota::new(setting, Some(bytes)).within(memory).into(),
            objects: objects.into(),
            log,
            identity: rand::random(),
        })
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut Table) -> R) -> R {
        let table = &mut *self.table.lock();
        let result = work(table);
        self.sweep(table);
        result
    }

    /// Like `with`, but then wakes the tasks that wait for the object and might now get it.
    pub fn change<R>(&self, id: Id, work: impl FnOnce(&mut Table) -> R) -> R {
        self.with(|table| {
            let result = work(table);
            table.wake(id);
            result
        })
    }

    fn sweep(&self, table: &mut Table) {
        let next = || self.unreferenced.lock().pop();
        while let Some(id) = next() {
            if let Some(Object { body: Body::Cell(Cell { purpose: Purpose::Key(key), .. }), .. }) =
                &table.objects.remove(&id)
                && table.registry.get(key).is_some_and(|(named, _)| *named == id)
            {
                table.registry.remove(key);
            }
            table.wake(id);
        }
    }

    pub fn charge(&self, bytes: usize) -> Result<Permit, Fault> {
        self.memory.take_for(bytes as u64, &self.log, "to keep shared state").ok_or(Fault::NoRoom)
    }

    pub fn add(self: &Arc<Self>, table: &mut Table, kind: Kind, body: Body) -> Result<Arc<Reference>, Fault> {
        let (count, bytes) = match &body {
            Body::Cell(Cell { purpose: Purpose::Key(key), .. }) => (0, 2 * key.len()),
            _ => (1, 0),
        };
        let count = self.objects.take_for(count, &self.log, "a shared object").ok_or(Fault::NoRoom)?;
        let charges = [count, self.charge(BYTES_FOR_AN_OBJECT + bytes)?];
        let reference = Arc::new(Reference { id: table.next_number(), owner: Arc::<Self>::downgrade(self) });
        let created = Instant::now();
        let weak = Arc::downgrade(&reference);
        let object =
            Object { kind, body, created, operations: 0, reference: weak, reserved_for: None, _charges: charges };
        table.objects.insert(reference.id, object);
        Ok(reference)
    }

    /// The entries and the bytes that are in use, each with its limit.
    pub fn usage(&self) -> [(u64, u64); 2] {
        [&self.objects, &self.memory].map(|quota| (quota.used(), quota.limit().unwrap_or(u64::MAX)))
    }

    /// How many objects there are, and their bytes.
    pub fn totals(&self) -> (u64, u64) {
        (self.objects.used(), self.memory.used())
    }
}

impl Table {
    pub fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn reference(&self, id: Id) -> Option<Arc<Reference>> {
        self.objects.get(&id)?.reference.upgrade()
    }

    pub fn get(&self, id: Id) -> Option<&Body> {
        Some(&self.objects.get(&id)?.body)
    }

    pub fn body(&mut self, id: Id) -> Result<&mut Body, Fault> {
        Ok(&mut self.objects.get_mut(&id).ok_or(Fault::Stale)?.body)
    }

    /// Like `body`, but counts an operation on the object.
    pub fn operate(&mut self, id: Id) -> Result<&mut Body, Fault> {
        let object = self.objects.get_mut(&id).ok_or(Fault::Stale)?;
        object.operations += 1;
        self.operations[object.kind as usize] += 1;
        Ok(&mut object.body)
    }

    pub fn object(&self, id: Id) -> Option<&Object> {
        self.objects.get(&id)
    }

    /// The objects that PHP has created, oldest first. The registry's own are left out.
    pub fn listed(&self) -> impl Iterator<Item = (Id, &Object)> {
        let is_key = |object: &Object| matches!(object.body, Body::Cell(Cell { purpose: Purpose::Key(_), .. }));
        self.objects.iter().filter(move |(_, object)| !is_key(object)).map(|(id, object)| (*id, object))
    }

    pub fn has_been_used(&self) -> bool {
        self.last_number > 0
    }

    pub fn availability(&self, id: Id, caller: Caller, to_send: bool) -> Availability {
        let Some(object) = self.objects.get(&id) else { return Availability::Now };
        match object.reserved_for {
            _ if !object.body.is_available(to_send) => Availability::NotYet,
            Some((other, until)) if other != caller && Instant::now() < until => Availability::From(until),
            _ => Availability::Now,
        }
    }

    fn wake(&self, id: Id) {
        for (position, waiter) in self.wait_queue.heads(id) {
            if self.availability(id, waiter.caller, position.to_send) != Availability::NotYet {
                waiter.notify.notify_one();
            }
        }
    }

    /// Reserves the object for its longest waiter, if that has waited long. Call it whenever a lock or a slot changes
    /// hands.
    pub fn reserve_for_longest_waiter(&mut self, id: Id) {
        let longest = self.wait_queue.heads(id).map(|(_, waiter)| waiter).min_by_key(|waiter| waiter.since);
        let starved = longest.filter(|waiter| waiter.since.elapsed() >= LONG_WAIT);
        if let Some(object) = self.objects.get_mut(&id) {
            object.reserved_for = starved.map(|waiter| (waiter.caller, Instant::now() + RESERVATION));
        }
    }
}
