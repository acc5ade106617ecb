//! The kinds of shared object, and what is in each.

use super::Id;
use super::reference::Reference;
use super::wait_queue::Caller;
use crate::limits::quota::Permit;
use crate::wit::shared::Fault;
use prometheus::{Histogram, HistogramOpts};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A serialised PHP value, and references to the shared objects that it names.
pub struct Value {
    pub data: Vec<u8>,
    pub objects: Vec<Arc<Reference>>,
    pub charge: Permit,
}

/// The host's overhead for a value, including its entry in a channel or a dictionary.
pub const BYTES_FOR_A_VALUE: usize = 256;

/// The variants are in the order of their tags in a serialised value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Counter,
    Atomic,
    Flag,
    Once,
    Mutex,
    Channel,
    Map,
    Pool,
}

impl Kind {
    pub const ALL: [Self; 8] =
        [Self::Counter, Self::Atomic, Self::Flag, Self::Once, Self::Mutex, Self::Channel, Self::Map, Self::Pool];

    pub fn name(self) -> &'static str {
        ["Counter", "Atomic", "Flag", "Once", "Mutex", "Channel", "Map", "Pool"][self as usize]
    }

    /// The number by which OxPHP's introspection names the type.
    pub fn tag(self) -> u8 {
        [10, 13, 11, 12, 30, 31, 20, 50][self as usize]
    }
}

pub enum Body {
    Number(i64),
    Cell(Cell),
    Channel(Channel),
    Dictionary(Dictionary),
    Pool(Box<Pool>),
}

/// When a waiter should try again.
#[derive(PartialEq)]
pub enum Availability {
    Now,
    From(Instant),
    NotYet,
}

macro_rules! kinds {
    ($($method:ident: $variant:ident($inner:ty),)+) => {$(
        pub fn $method(&mut self) -> Result<&mut $inner, Fault> {
            if let Self::$variant(inner) = self { Ok(inner) } else { Err(Fault::Stale) }
        }
    )+};
}

impl Body {
    kinds! {
        number: Number(i64),
        cell: Cell(Cell),
        channel: Channel(Channel),
        dictionary: Dictionary(Dictionary),
        pool: Pool(Pool),
    }

    pub fn is_available(&self, to_send: bool) -> bool {
        match self {
            Self::Cell(cell) => cell.holder.is_none(),
            Self::Channel(channel) if to_send => channel.is_closed || channel.has_room(),
            Self::Channel(channel) => channel.is_closed || !channel.queue.is_empty(),
            Self::Pool(pool) => pool.in_use < pool.limit,
            Self::Number(_) | Self::Dictionary(_) => true,
        }
    }

    /// The objects that this one keeps alive. A channel's items do not count, since they only pass through it.
    pub fn children(&self) -> impl Iterator<Item = Id> {
        let (value, links) = match self {
            Self::Cell(cell) => (cell.value.as_ref(), None),
            Self::Pool(pool) => (Some(&pool.recipe), None),
            Self::Dictionary(dictionary) => (None, Some(dictionary.links.keys().copied())),
            Self::Number(_) | Self::Channel(_) => (None, None),
        };
        value.into_iter().flat_map(Value::children).chain(links.into_iter().flatten())
    }

    /// Like `children`, but with each one's key in a dictionary. It takes time in proportion to the dictionary's size.
    pub fn links(&self) -> impl Iterator<Item = (Option<&[u8]>, Id)> {
        let entries = if let Self::Dictionary(dictionary) = self { Some(&dictionary.entries) } else { None };
        let keyed =
            entries.into_iter().flatten().flat_map(|(key, (_, value))| value.children().map(|id| (Some(&key[..]), id)));
        keyed.chain(self.children().filter(move |_| entries.is_none()).map(|id| (None, id)))
    }

    /// The bytes that the object's values are charged for.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Number(_) => 0,
            Self::Cell(cell) => cell.value.as_ref().map_or(0, |value| value.charge.amount()),
            Self::Channel(channel) => channel.bytes + channel.count() * BYTES_FOR_A_VALUE as u64,
            Self::Dictionary(dictionary) => dictionary.bytes,
            Self::Pool(pool) => pool.recipe.charge.amount(),
        }
    }
}

impl Value {
    pub fn children(&self) -> impl Iterator<Item = Id> {
        self.objects.iter().map(|object| object.id)
    }
}

/// A value behind a lock.
pub struct Cell {
    pub purpose: Purpose,
    pub value: Option<Value>,
    pub holder: Option<Caller>,
}

#[derive(PartialEq)]
pub enum Purpose {
    Mutex,
    Once,
    OnceOrPoison,
    Poisoned,
    /// The `Once` that holds the registry's value for this key.
    Key(Vec<u8>),
}

pub struct Channel {
    queue: VecDeque<Value>,
    pub limit: u64,
    bytes: u64,
    max_bytes: u64,
    pub is_closed: bool,
    pub sent: u64,
    /// How many items were refused because the channel was closed.
    pub dropped: u64,
}

impl Channel {
    pub fn new(limit: u64, max_bytes: u64) -> Self {
        Self { queue: VecDeque::new(), limit, bytes: 0, max_bytes, is_closed: false, sent: 0, dropped: 0 }
    }

    pub fn count(&self) -> u64 {
        self.queue.len() as u64
    }

    pub fn first(&self) -> Option<&Value> {
        self.queue.front()
    }

    fn has_room(&self) -> bool {
        self.count() < self.limit && self.bytes < self.max_bytes
    }

    pub fn send(&mut self, value: Value) -> Result<(), Fault> {
        if self.is_closed || !self.has_room() {
            self.dropped += u64::from(self.is_closed);
            return Err(self.refusal());
        }
        self.sent += 1;
        self.bytes += value.data.len() as u64;
        self.queue.push_back(value);
        Ok(())
    }

    pub fn receive(&mut self) -> Result<Value, Fault> {
        let value = self.queue.pop_front().ok_or(self.refusal())?;
        self.bytes -= value.data.len() as u64;
        // Spare capacity is not charged to the tenant, so it must not stay large.
        if self.queue.len() < self.queue.capacity() / 3 {
            self.queue.shrink_to(self.queue.len() * 2);
        }
        Ok(value)
    }

    fn refusal(&self) -> Fault {
        if self.is_closed { Fault::Closed } else { Fault::Again }
    }
}

pub struct Dictionary {
    /// Each value with its version.
    entries: BTreeMap<Vec<u8>, (u64, Value)>,
    /// How many times the values name each shared object.
    links: BTreeMap<Id, usize>,
    bytes: u64,
    pub limit: u64,
}

impl Dictionary {
    pub fn new(limit: u64) -> Self {
        Self { entries: BTreeMap::new(), links: BTreeMap::new(), bytes: 0, limit }
    }

    pub fn bound(&self) -> Option<u64> {
        (self.limit < u64::MAX).then_some(self.limit)
    }

    pub fn saturation(&self) -> f64 {
        self.bound().map_or(0.0, |max| self.entries.len() as f64 / max.max(1) as f64)
    }

    pub fn entries(&self) -> &BTreeMap<Vec<u8>, (u64, Value)> {
        &self.entries
    }

    /// Sets or removes an entry, and returns the old one.
    pub fn put(&mut self, key: Vec<u8>, new: Option<(u64, Value)>) -> Result<Option<(u64, Value)>, Fault> {
        if new.is_some() && self.entries.len() as u64 >= self.limit && !self.entries.contains_key(&key) {
            return Err(Fault::NoRoom);
        }
        for id in new.iter().flat_map(|(_, value)| value.children()) {
            *self.links.entry(id).or_default() += 1;
        }
        let bytes = |entry: &Option<(u64, Value)>| entry.as_ref().map_or(0, |(_, value)| value.charge.amount());
        self.bytes += bytes(&new);
        let old = match new {
            Some(entry) => self.entries.insert(key, entry),
            None => self.entries.remove(&key),
        };
        self.bytes -= bytes(&old);
        for id in old.iter().flat_map(|(_, value)| value.children()) {
            if let Some(count @ 2..) = self.links.remove(&id) {
                self.links.insert(id, count - 1);
            }
        }
        Ok(old)
    }
}

pub struct Pool {
    pub recipe: Value,
    pub limit: u64,
    pub in_use: u64,
    /// How many idle resources each instance has. A resource lives in its instance's memory.
    pub idle: BTreeMap<u64, u64>,
    pub acquired: u64,
    /// The counts of evictions, indexed by [`Eviction`].
    pub evicted: [u64; 3],
    pub waits: Option<Histogram>,
}

pub enum Eviction {
    Idle,
    Forced,
    Shutdown,
}

impl Pool {
    pub fn new(limit: u64, recipe: Value) -> Self {
        Self { recipe, limit, in_use: 0, idle: BTreeMap::new(), acquired: 0, evicted: [0; 3], waits: None }
    }

    pub fn all_idle(&self) -> u64 {
        self.idle.values().sum()
    }

    /// Takes a slot, and returns true if it reuses an idle resource of the instance. If the pool would exceed its
    /// limit, the instance with the most idle resources loses one.
    pub fn acquire(&mut self, instance: u64) -> bool {
        self.in_use += 1;
        self.acquired += 1;
        let is_reused = self.take_idle(instance);
        if self.in_use + self.all_idle() > self.limit
            && let Some((&other, _)) = self.idle.iter().max_by_key(|(_, count)| **count)
        {
            self.evict(other, Eviction::Forced);
        }
        is_reused
    }

    pub fn evict(&mut self, instance: u64, why: Eviction) {
        self.evicted[why as usize] += u64::from(self.take_idle(instance));
    }

    /// Returns false if the instance has no idle slot.
    fn take_idle(&mut self, instance: u64) -> bool {
        let count = self.idle.remove(&instance);
        self.idle.extend(count.filter(|count| *count > 1).map(|count| (instance, count - 1)));
        count.is_some()
    }

    pub fn note_wait(&mut self, time: Duration) {
        let options = || HistogramOpts::new("oxphp_shared_pool_wait_seconds", "Waits for a resource.");
        let new = || Histogram::with_opts(options().buckets(vec![0.001, 0.01, 0.1, 1.0, 10.0])).ok();
        self.waits = self.waits.take().or_else(new);
        if let Some(waits) = &self.waits {
            waits.observe(time.as_secs_f64());
        }
    }
}
