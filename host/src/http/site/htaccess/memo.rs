//! Remembers that `.htaccess` files have let a static file pass, so that most requests for it run no rule at all.
//!
//! A pass is a function of the path, of the disk, and of the facts about the request that it has read. So its result
//! holds for any request that agrees in those facts, until the disk's epoch ends.

use super::effects::Effects;
use super::variable::Fact;
use crate::http::request::context::RequestContext;
use crate::http::site::disk::Epoch;
use crate::limits::quota::{Permit, Quota};
use hyper::header::HeaderName;
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// A result that depends on more facts than this would seldom be of use again.
const MAX_FACTS: usize = 12;

/// The memory that an entry uses beside its name, its facts and its effects.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// The facts that the passes for one request have read.
#[derive(Default)]
pub struct Observed {
    facts: RefCell<Vec<Fact>>,
    is_incomplete: Cell<bool>,
    /// The headers that expressions have read, for the response's `Vary`.
    varied: RefCell<Vec<HeaderName>>,
}

impl Observed {
    pub(super) fn note(&self, fact: &Fact) {
        let facts = &mut *self.facts.borrow_mut();
        match facts.contains(fact) {
            true => {}
            false if facts.len() < MAX_FACTS => facts.push(fact.clone()),
            false => self.give_up(),
        }
    }

    pub(super) fn vary(&self, name: &HeaderName) {
        let varied = &mut *self.varied.borrow_mut();
        if varied.len() < MAX_FACTS && !varied.contains(name) {
            varied.push(name.clone());
        }
    }

    pub(super) fn take_varied(&self) -> Vec<HeaderName> {
        self.varied.take()
    }

    /// `None` if the result must not be remembered.
    pub(super) fn into_facts(self) -> Option<Vec<Fact>> {
        (!self.is_incomplete.get()).then(|| self.facts.into_inner())
    }

    /// Marks the result as one that must not be remembered.
    pub(super) fn give_up(&self) {
        self.is_incomplete.set(true);
    }
}

pub struct Memos {
    /// Spares a site with no `.htaccess` file the lock.
    is_used: AtomicBool,
    of_epoch: Mutex<Option<(Epoch, ByName)>>,
    quota: Arc<Quota>,
}

type ByName = HashMap<Box<[u8]>, Memo>;

struct Memo {
    facts: Vec<(Fact, Option<Vec<u8>>)>,
    effects: Option<Arc<Effects>>,
    _charge: Permit,
}

impl Memos {
    pub(super) fn new(quota: Arc<Quota>) -> Self {
        Self { is_used: AtomicBool::new(false), of_epoch: Mutex::new(None), quota }
    }

    /// The effects on the file with this name, if it is known to pass for such a request.
    pub fn recall(&self, name: &[u8], epoch: Epoch, request: &RequestContext) -> Option<Option<Arc<Effects>>> {
        if !self.is_used.load(Relaxed) {
            return None;
        }
        let of_epoch = self.of_epoch.lock();
        let memo = of_epoch.as_ref().filter(|(own, _)| *own == epoch)?.1.get(name)?;
        memo.facts
            .iter()
            .all(|(fact, value)| fact.of(request).as_deref() == value.as_deref())
            .then(|| memo.effects.clone())
    }

    /// The first result of an epoch stays, so that two kinds of client do not take turns in replacing it.
    pub fn keep(
        &self,
        name: &[u8],
        epoch: Epoch,
        request: &RequestContext,
        observed: &Observed,
        effects: Option<&Arc<Effects>>,
    ) {
        if observed.is_incomplete.get() {
            return;
        }
        let of_epoch = &mut *self.of_epoch.lock();
        of_epoch.take_if(|(own, _)| *own != epoch);
        let (_, memos) = of_epoch.get_or_insert_with(|| (epoch, HashMap::new()));
        if memos.contains_key(name) {
            return;
        }
        let facts: Vec<_> =
            observed.facts.take().into_iter().map(|fact| (fact.of(request).map(Vec::from), fact)).collect();
        let fact_bytes: usize = facts.iter().map(|(value, _)| 128 + value.as_ref().map_or(0, Vec::len)).sum();
        let bytes = ENTRY_OVERHEAD_BYTES + name.len() + fact_bytes + effects.map_or(0, |effects| effects.bytes());
        if let Ok(charge) = self.quota.take(bytes as u64) {
            let facts = facts.into_iter().map(|(value, fact)| (fact, value)).collect();
            memos.insert(name.into(), Memo { facts, effects: effects.cloned(), _charge: charge });
            self.is_used.store(true, Relaxed);
        }
    }

    pub(super) fn clear(&self) {
        self.is_used.store(false, Relaxed);
        *self.of_epoch.lock() = None;
    }
}
