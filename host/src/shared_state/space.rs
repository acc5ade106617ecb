//! A tenant's shared objects: their table, their names, and how long each lives.
//!
//! One lock covers them all, which makes the searches for cycles and for deadlocks exact.

use super::line::{Caller, Line};
use super::object::{Body, Cell, Chance, Kind, Purpose};
use super::reference::{Id, Owner, Reference};
use crate::config::{self, Limit};
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::TenantLog;
use crate::wit::shared::Fault;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// What the host holds for an object with nothing in it.
const BYTES_FOR_AN_OBJECT: usize = 512;

/// Whoever asks first gets a free lock, which spares a switch of threads. But one who has waited this long is owed it,
/// and it is kept for them for a while: not for ever, since their instance may be busy.
const LONG_WAIT: Duration = Duration::from_millis(1);
const KEPT_FOR: Duration = Duration::from_millis(5);

pub struct Space {
    table: Mutex<Table>,
    /// Objects are freed from this list, since a long chain of them would overflow the stack if each freed the next.
    unreferenced: Mutex<Vec<Id>>,
    pub memory: Arc<Quota>,
    pub log: Arc<TenantLog>,
    objects: Arc<Quota>,
    /// Tells it from any other, in any process.
    pub identity: u128,
}

impl Owner for Space {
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
    /// Each once is kept alive from here when it has a value.
    pub registry: BTreeMap<Vec<u8>, (Id, Option<Arc<Reference>>)>,
    pub line: Line,
    last_number: u64,
    /// By kind.
    pub operations: [u64; Kind::ALL.len()],
}

pub struct Object {
    pub kind: Kind,
    pub body: Body,
    pub created: Instant,
    pub operations: u64,
    reference: Weak<Reference>,
    kept_for: Option<(Caller, Instant)>,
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

impl Space {
    /// Half of the tenant's memory is left for instances, or none could start that might empty it.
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

    /// Afterwards, wakes those who wait for the object and might now have it.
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
        let (created, weak) = (Instant::now(), Arc::downgrade(&reference));
        let object = Object { kind, body, created, operations: 0, reference: weak, kept_for: None, _charges: charges };
        table.objects.insert(reference.id, object);
        Ok(reference)
    }

    /// What is used of the entries and of the bytes, each with its limit.
    pub fn usage(&self) -> [(u64, u64); 2] {
        [&self.objects, &self.memory].map(|quota| (quota.used(), quota.reading().2.unwrap_or(u64::MAX)))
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

    pub fn look(&self, id: Id) -> Option<&Body> {
        Some(&self.objects.get(&id)?.body)
    }

    pub fn body(&mut self, id: Id) -> Result<&mut Body, Fault> {
        Ok(&mut self.objects.get_mut(&id).ok_or(Fault::Stale)?.body)
    }

    /// The same, counted as an operation.
    pub fn operate(&mut self, id: Id) -> Result<&mut Body, Fault> {
        let object = self.objects.get_mut(&id).ok_or(Fault::Stale)?;
        object.operations += 1;
        self.operations[object.kind as usize] += 1;
        Ok(&mut object.body)
    }

    pub fn object(&self, id: Id) -> Option<&Object> {
        self.objects.get(&id)
    }

    /// Those that PHP has made, the oldest first.
    pub fn listed(&self) -> impl Iterator<Item = (Id, &Object)> {
        let is_key = |object: &Object| matches!(object.body, Body::Cell(Cell { purpose: Purpose::Key(_), .. }));
        self.objects.iter().filter(move |(_, object)| !is_key(object)).map(|(id, object)| (*id, object))
    }

    pub fn has_been_used(&self) -> bool {
        self.last_number > 0
    }

    pub fn chance(&self, id: Id, caller: Caller, to_send: bool) -> Chance {
        let Some(object) = self.objects.get(&id) else { return Chance::Now };
        match object.kept_for {
            _ if !object.body.is_available(to_send) => Chance::NotYet,
            Some((other, until)) if other != caller && Instant::now() < until => Chance::From(until),
            _ => Chance::Now,
        }
    }

    fn wake(&self, id: Id) {
        for (place, waiter) in self.line.heads(id) {
            if self.chance(id, waiter.caller, place.to_send) != Chance::NotYet {
                waiter.bell.notify_one();
            }
        }
    }

    /// Call it when a lock or a slot has been taken or given back.
    pub fn keep_for_longest_waiter(&mut self, id: Id) {
        let longest = self.line.heads(id).map(|(_, waiter)| waiter).min_by_key(|waiter| waiter.since);
        let owed = longest.filter(|waiter| waiter.since.elapsed() >= LONG_WAIT);
        if let Some(object) = self.objects.get_mut(&id) {
            object.kept_for = owed.map(|waiter| (waiter.caller, Instant::now() + KEPT_FOR));
        }
    }
}
