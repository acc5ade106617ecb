//! A tenant's shared objects: their table, their names, and how long each lives.
//!
//! One lock covers them all, which makes the searches for cycles and for deadlocks exact.

use super::line::{Caller, Line};
use super::object::{Body, Cell, Chance, Purpose};
use crate::capability::quota::{Quota, Share};
use crate::capability::wit::shared::Fault;
use crate::config;
use crate::telemetry::{Sheet, TenantLog};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

pub type Id = u64;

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
    pub(super) memory: Arc<Quota>,
    pub(super) log: Arc<TenantLog>,
    objects: Arc<Quota>,
    /// Tells it from any other, in any process.
    pub identity: u128,
}

/// Keeps an object alive.
pub struct Reference {
    pub id: Id,
    space: Weak<Space>,
}

impl Drop for Reference {
    fn drop(&mut self) {
        let Some(space) = self.space.upgrade() else { return };
        space.unreferenced.lock().push(self.id);
        // Whoever has the lock sweeps before they give it up.
        if let Some(mut table) = space.table.try_lock() {
            space.sweep(&mut table);
        }
    }
}

#[derive(Default)]
pub struct Table {
    objects: BTreeMap<Id, Object>,
    /// Each once is kept alive from here when it has a value.
    pub(super) registry: BTreeMap<Vec<u8>, (Id, Option<Arc<Reference>>)>,
    pub(super) line: Line,
    last_number: u64,
}

struct Object {
    body: Body,
    reference: Weak<Reference>,
    kept_for: Option<(Caller, Instant)>,
    _charges: [Share; 2],
}

impl Space {
    /// Half of the tenant's memory is left for instances, or none could start that might empty it.
    pub fn new(config: &config::Tenant, memory: &Arc<Quota>, log: Arc<TenantLog>) -> Arc<Self> {
        let own = ("shared_max_bytes", config.shared.shared_max_bytes);
        let half = config.limits.memory.map(|all| ("limits.memory", all / 2));
        let (setting, bytes) = half.filter(|half| half.1 < own.1).unwrap_or(own);
        let objects = if config.shared.shared_enabled {
            Quota::new("shared_max_entries", Some(config.shared.shared_max_entries))
        } else {
            Quota::new("shared_enabled", Some(0u64))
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

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Table) -> R) -> R {
        let table = &mut *self.table.lock();
        let result = work(table);
        self.sweep(table);
        result
    }

    /// Afterwards, wakes those who wait for the object and might now have it.
    pub(super) fn change<R>(&self, id: Id, work: impl FnOnce(&mut Table) -> R) -> R {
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

    pub(super) fn charge(&self, bytes: usize) -> Result<Share, Fault> {
        self.memory.take_for(bytes as u64, &self.log, "to keep shared state").ok_or(Fault::NoRoom)
    }

    pub(super) fn add(self: &Arc<Self>, table: &mut Table, body: Body) -> Result<Arc<Reference>, Fault> {
        let (count, bytes) = match &body {
            Body::Cell(Cell { purpose: Purpose::Key(key), .. }) => (0, 2 * key.len()),
            _ => (1, 0),
        };
        let count = self.objects.take_for(count, &self.log, "a shared object").ok_or(Fault::NoRoom)?;
        let charges = [count, self.charge(BYTES_FOR_AN_OBJECT + bytes)?];
        let reference = Arc::new(Reference { id: table.next_number(), space: Arc::downgrade(self) });
        let object = Object { body, reference: Arc::downgrade(&reference), kept_for: None, _charges: charges };
        table.objects.insert(reference.id, object);
        Ok(reference)
    }

    pub fn report(&self, sheet: &mut Sheet) {
        if self.table.lock().last_number == 0 {
            return;
        }
        sheet.gauge("oxphp_shared_total_bytes", "The size of its shared objects.", &[], self.memory.used() as f64);
        for (kind, (_, used, limit)) in [("entries", self.objects.reading()), ("bytes", self.memory.reading())] {
            let part = used as f64 / limit.unwrap_or(u64::MAX) as f64;
            sheet.gauge("oxphp_shared_capacity_saturation", "The part of the limit in use.", &[("kind", kind)], part);
        }
    }

    /// How many objects there are, and their bytes.
    pub(super) fn totals(&self) -> (u64, u64) {
        (self.objects.used(), self.memory.used())
    }
}

impl Table {
    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub(super) fn reference(&self, id: Id) -> Option<Arc<Reference>> {
        self.objects.get(&id)?.reference.upgrade()
    }

    pub(super) fn look(&self, id: Id) -> Option<&Body> {
        Some(&self.objects.get(&id)?.body)
    }

    pub(super) fn body(&mut self, id: Id) -> Result<&mut Body, Fault> {
        Ok(&mut self.objects.get_mut(&id).ok_or(Fault::Stale)?.body)
    }

    pub(super) fn chance(&self, id: Id, caller: Caller, to_send: bool) -> Chance {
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
    pub(super) fn keep_for_longest_waiter(&mut self, id: Id) {
        let longest = self.line.heads(id).map(|(_, waiter)| waiter).min_by_key(|waiter| waiter.since);
        let owed = longest.filter(|waiter| waiter.since.elapsed() >= LONG_WAIT);
        if let Some(object) = self.objects.get_mut(&id) {
            object.kept_for = owed.map(|waiter| (waiter.caller, Instant::now() + KEPT_FOR));
        }
    }
}
