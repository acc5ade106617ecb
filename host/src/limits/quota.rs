//! Quotas: limits on how much of a resource is held at one time.
//!
//! A [`Permit`] returns its amount when it is dropped, and so also when an instance traps. Quotas form a tree: what is
//! taken from one is charged to its parent too.

use super::caches::{Cache, Caches, Depth};
use crate::config::Limit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use tokio::sync::Notify;

/// A tenant may hold this many times what is still free of a shared quota. So the largest user is refused first while
/// small ones still find room, and a tenant that is alone gets four fifths.
const HELD_PER_FREE: u64 = 4;

/// How much of a limit is in use at one moment, for metrics and the status page.
pub struct QuotaUsage {
    /// The setting that raises the limit.
    pub setting: Limit,
    pub used: u64,
    pub limit: Option<u64>,
}

/// Where [`Quota::take_for`] reports a refusal. A tenant's log implements it.
pub trait RefusalLog {
    /// `setting` is the limit to raise, and `what` names the thing that was refused.
    fn refused(&self, setting: Limit, what: &str);
}

impl<T: RefusalLog> RefusalLog for Arc<T> {
    fn refused(&self, setting: Limit, what: &str) {
        T::refused(self, setting, what);
    }
}

pub struct Quota {
    /// The setting to raise.
    setting: Limit,
    limit: u64,
    /// Shared with the same quota of the tenant's earlier generations. See [`Quota::continuing`].
    used: Arc<AtomicU64>,
    parent: Parent,
    /// Notified when this quota is running out, so that idle instances can be retired.
    pressure: Option<Arc<Notify>>,
    /// Whether this quota's own limit has refused something since the last call of [`Quota::is_tight`].
    has_refused: AtomicBool,
    /// For a quota that all tenants share: the caches that give way to other uses of it.
    caches: Option<Box<Caches>>,
}

/// The quota that is charged together with this one.
enum Parent {
    None,
    /// A wider quota of the same tenant.
    Tenant(Arc<Quota>),
    /// A quota that all tenants share, of which each may hold only a fair part.
    Shared(Arc<Quota>),
}

impl Quota {
    /// Creates a quota. One without a limit only counts.
    pub fn new(setting: Limit, limit: Option<impl Into<u64>>) -> Self {
        let limit = limit.map_or(u64::MAX, Into::into);
        Self {
            setting,
            limit,
            used: Arc::default(),
            parent: Parent::None,
            pressure: None,
            has_refused: AtomicBool::new(false),
            caches: None,
        }
    }

    /// One tenant's part of `common`, with no limit of its own.
    pub fn tenants_part(common: &Arc<Self>) -> Arc<Self> {
        Self::continued_part(common, None)
    }

    /// Like [`Quota::tenants_part`], but counted together with `previous`.
    pub fn continued_part(common: &Arc<Self>, previous: Option<&Arc<Self>>) -> Arc<Self> {
        Self::new(common.setting, None::<u64>).within_shared(common).continuing(previous).into()
    }

    /// Creates a child of `own` that may take 1/`parts` of its limit, and at most `most`.
    pub fn fraction(own: &Arc<Self>, parts: u64, most: u64) -> Arc<Self> {
        Self::new(own.setting, Some(most.min(own.limit / parts))).within(own).into()
    }

    /// Makes this quota a child of one that all tenants share.
    pub(super) fn within_shared(self, common: &Arc<Self>) -> Self {
        Self { parent: Parent::Shared(common.clone()), ..self }
    }

    /// Makes this quota a child of another of the same tenant.
    pub fn within(self, own: &Arc<Self>) -> Self {
        Self { parent: Parent::Tenant(own.clone()), ..self }
    }

    /// Makes this quota and `previous` share one count, which each checks against its own limit. That keeps a reload
    /// from doubling a tenant's limits. Their parents must share a count too.
    pub fn continuing(self, previous: Option<&Arc<Self>>) -> Self {
        match previous {
            Some(previous) => Self { used: previous.used.clone(), ..self },
            None => self,
        }
    }

    /// Makes this quota notify `pressure` when it is running out.
    pub(super) fn notifying(self, pressure: &Arc<Notify>) -> Self {
        Self { pressure: Some(pressure.clone()), ..self }
    }

    /// Lets the tenants that share this quota have caches in it.
    pub(super) fn with_caches(self) -> Self {
        Self { caches: Some(Box::default()), ..self }
    }

    /// For a tenant's part of a quota with caches: that quota, its caches, and the number by which they know the tenant.
    /// The number is the same for all of the tenant's generations.
    fn common_caches(&self) -> Option<(&Self, &Caches, usize)> {
        let Parent::Shared(common) = &self.parent else { return None };
        Some((common, common.caches.as_deref()?, Arc::as_ptr(&self.used).addr()))
    }

    /// Has a cache of this tenant's shrink before the tenant, or any other, is refused.
    pub fn add_cache(&self, cache: Weak<dyn Cache>) {
        if let Some((_, caches, owner)) = self.common_caches() {
            caches.add(owner, cache);
        }
    }

    /// Shrinks the caches in this quota while it is running out.
    pub fn shrink_caches(&self) {
        if let Some(all) = &self.caches {
            all.shrink_while(None, Depth::Surplus, || self.is_mostly_used());
            all.shrink_while(None, Depth::All, || self.is_nearly_full());
        } else if let Some((_, caches, owner)) = self.common_caches() {
            caches.shrink_while(Some(owner), Depth::Surplus, || self.is_mostly_used());
        }
    }

    /// Shrinks the tenant's own caches until `more` fits, and then the others' if it is the server that has no room.
    fn reclaim(&self, more: u64) {
        let Some((common, caches, owner)) = self.common_caches().filter(|_| more <= self.limit) else { return };
        let is_over_limit = || self.used().saturating_add(more) > self.limit;
        caches.shrink_while(Some(owner), Depth::All, || is_over_limit() || !self.is_fair_part_of(common, more));
        caches.shrink_while(None, Depth::All, || !is_over_limit() && !self.is_fair_part_of(common, more));
    }

    fn is_fair_part_of(&self, common: &Self, more: u64) -> bool {
        let free = common.limit.saturating_sub(common.used().saturating_add(more));
        self.used().saturating_add(more) <= free.saturating_mul(HELD_PER_FREE)
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> Option<u64> {
        (self.limit < u64::MAX).then_some(self.limit)
    }

    pub fn usage(&self) -> QuotaUsage {
        QuotaUsage { setting: self.setting, used: self.used(), limit: self.limit() }
    }

    /// Whether idle instances should be retired to make room. It clears the record of a refusal.
    pub fn is_tight(&self) -> bool {
        self.has_refused.swap(false, Relaxed) || self.is_mostly_used()
    }

    pub fn is_mostly_used(&self) -> bool {
        self.used() > self.limit / 4 * 3
    }

    pub fn is_nearly_full(&self) -> bool {
        self.used() > self.limit / 8 * 7
    }

    /// Whether the quota that this one shares with other tenants is mostly used.
    pub fn is_server_tight(&self) -> bool {
        self.shared().is_some_and(Self::is_mostly_used)
    }

    /// Whether the quota that this one shares with other tenants is nearly full, and has less than `amount` left.
    pub fn is_server_short_of(&self, amount: u64) -> bool {
        self.shared().is_some_and(|shared| shared.is_nearly_full() && shared.unused() < amount)
    }

    fn shared(&self) -> Option<&Self> {
        match &self.parent {
            Parent::None => None,
            Parent::Tenant(parent) => parent.shared(),
            Parent::Shared(parent) => Some(parent),
        }
    }

    /// Takes `amount`, or fails with the setting to raise.
    pub fn take(self: &Arc<Self>, amount: u64) -> Result<Permit, Limit> {
        let mut permit = self.empty_permit();
        permit.grow(amount).map(|()| permit)
    }

    /// Takes `amount`, or logs that `what` was refused.
    pub fn take_for(self: &Arc<Self>, amount: u64, log: &impl RefusalLog, what: &str) -> Option<Permit> {
        self.take(amount).map_err(|setting| log.refused(setting, what)).ok()
    }

    pub fn empty_permit(self: &Arc<Self>) -> Permit {
        Permit { quota: self.clone(), amount: 0 }
    }

    /// How much is left of this quota's own limit, whatever its parent has.
    pub fn unused(&self) -> u64 {
        self.limit.saturating_sub(self.used.load(Relaxed))
    }

    /// Checks that `more` would fit, without taking it. Caches make way for it. The error is the setting to raise.
    pub fn has_room(&self, more: u64) -> Result<(), Limit> {
        self.reclaim(more);
        let held = self.used.load(Relaxed).saturating_add(more);
        match &self.parent {
            _ if held > self.limit => {
                self.has_refused.store(true, Relaxed);
                if let Some(pressure) = &self.pressure {
                    pressure.notify_one();
                }
                Err(self.setting)
            }
            Parent::None => Ok(()),
            Parent::Tenant(parent) => parent.has_room(more),
            Parent::Shared(parent) => self.is_fair_part_of(parent, more).then_some(()).ok_or(parent.setting),
        }
    }

    fn change(&self, from: u64, to: u64) {
        self.used.fetch_add(to.wrapping_sub(from), Relaxed);
        if let Some(pressure) = self.pressure.as_ref().filter(|_| to > from && self.is_mostly_used()) {
            pressure.notify_one();
        }
        if let Parent::Tenant(parent) | Parent::Shared(parent) = &self.parent {
            parent.change(from, to);
        }
    }
}

/// An amount taken from a quota, which is returned on drop.
pub struct Permit {
    quota: Arc<Quota>,
    amount: u64,
}

impl Permit {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    /// Adds `more` if there is room for it. The error is the setting to raise.
    pub fn grow(&mut self, more: u64) -> Result<(), Limit> {
        self.quota.has_room(more)?;
        self.set(self.amount + more);
        // Check again, since another thread may have taken the same room.
        self.quota.has_room(0).inspect_err(|_| self.set(self.amount - more))
    }

    /// Sets the amount without checking the limit, to record something that is already in use.
    pub fn set(&mut self, amount: u64) {
        self.quota.change(std::mem::replace(&mut self.amount, amount), amount);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn permits_are_granted_exactly_while_they_fit() {
        property::check(prop::collection::vec((0..60u64, any::<bool>()), 0..50), |steps| {
            let quota = Arc::new(Quota::new(Limit::Memory, Some(100u64)));
            let mut permits: Vec<Permit> = Vec::new();
            for (amount, release) in steps {
                let held: u64 = permits.iter().map(Permit::amount).sum();
                let permit = quota.take(amount);
                prop_assert_eq!(permit.is_ok(), held + amount <= 100);
                permits.extend(permit);
                if release && !permits.is_empty() {
                    permits.remove(0);
                }
            }
            Ok(())
        });
    }

    #[test]
    fn greedy_tenants_leave_room_for_a_small_one() {
        property::check(prop::collection::vec((0..3usize, 1..400u64), 200), |steps| {
            let common = Arc::new(Quota::new(Limit::Memory, Some(10_000u64)));
            let tenants = [(); 4].map(|()| Quota::tenants_part(&common));
            let permits: Vec<_> = steps.iter().flat_map(|(tenant, amount)| tenants[*tenant].take(*amount)).collect();
            prop_assert!(common.is_tight() && tenants[3].take(50).is_ok());
            drop(permits);
            prop_assert!(tenants[0].take(8000).is_ok() && tenants[0].take(8001).err() == Some(Limit::Memory));
            Ok(())
        });
    }
}
