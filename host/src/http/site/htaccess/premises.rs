//! What the authorization of a request has rested on, so that its result can be used for another request for that URL.

use super::memo::Observed;
use super::variable::Fact;
use crate::http::request::context::RequestContext;
use crate::http::site::disk::Epoch;

/// The state of the disk that a request was resolved in, and the facts about it that `.htaccess` files have read.
#[derive(Default)]
pub struct Grounds {
    /// `None` if the result must not be used again.
    pub epoch: Option<Epoch>,
    facts: Vec<Fact>,
}

impl Grounds {
    pub fn new(epoch: Epoch, observed: Observed) -> Self {
        observed.into_facts().map(|facts| Self { epoch: Some(epoch), facts }).unwrap_or_default()
    }
}

/// The same, with the value that each fact had.
pub struct Premises {
    pub epoch: Epoch,
    facts: Vec<(Fact, Option<Vec<u8>>)>,
}

impl Premises {
    /// Also `None` if the rules have read the time, which may have moved on while the request waited.
    pub fn of(grounds: &Grounds, request: &RequestContext) -> Option<Self> {
        let epoch = grounds.epoch.filter(|_| !grounds.facts.iter().any(|fact| matches!(fact, Fact::Time(_))))?;
        let facts = grounds.facts.iter().map(|fact| (fact.clone(), fact.of(request).map(Vec::from))).collect();
        Some(Self { epoch, facts })
    }

    /// Whether the request agrees in all the facts. The caller checks the epoch.
    pub fn hold_for(&self, request: &RequestContext) -> bool {
        self.facts.iter().all(|(fact, value)| fact.of(request).as_deref() == value.as_deref())
    }

    /// Roughly the memory that it uses.
    pub fn bytes(&self) -> usize {
        self.facts.iter().map(|(_, value)| 128 + value.as_ref().map_or(0, Vec::len)).sum()
    }
}
