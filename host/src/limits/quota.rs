//! Limits on what is held at one time. A share goes back when it is dropped, so also when an instance traps.

use crate::config::Limit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use tokio::sync::Notify;

/// Of what all tenants share, one may hold this many times what is still free. So the largest is refused first, while
/// the small still find room, and one alone gets four fifths.
const HELD_FOR_EACH_FREE: u64 = 4;

/// A setting, what is used, and the limit.
pub type Reading = (Limit, u64, Option<u64>);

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
    /// Shared with the quotas that this one continues.
    used: Arc<AtomicU64>,
    whole: Whole,
    /// Told when this one is tight.
    pressure: Option<Arc<Notify>>,
    /// Whether its own limit has refused something since anyone asked whether it is tight.
    has_refused: AtomicBool,
}

/// What else is charged with a quota.
enum Whole {
    None,
    /// Another of the same tenant's.
    Own(Arc<Quota>),
    /// One that all tenants share.
    Common(Arc<Quota>),
}

impl Quota {
    /// With no limit, it only counts.
    pub fn new(setting: Limit, limit: Option<impl Into<u64>>) -> Self {
        let limit = limit.map_or(u64::MAX, Into::into);
        Self {
            setting,
            limit,
            used: Arc::default(),
            whole: Whole::None,
            pressure: None,
            has_refused: AtomicBool::new(false),
        }
    }

    /// One tenant's part of `common`, with no limit of its own.
    pub fn tenants_part(common: &Arc<Self>) -> Arc<Self> {
        Self::continued_part(common, None)
    }

    /// The same, counted together with `previous`.
    pub fn continued_part(common: &Arc<Self>, previous: Option<&Arc<Self>>) -> Arc<Self> {
        Self::new(common.setting, None::<u64>).drawing_on(common).continuing(previous).into()
    }

    /// For something that may take one in so many `parts` of `own`, and at most `most`.
    pub fn fraction(own: &Arc<Self>, parts: u64, most: u64) -> Arc<Self> {
        Self::new(own.setting, Some(most.min(own.limit / parts))).within(own).into()
    }

    pub fn drawing_on(self, common: &Arc<Self>) -> Self {
        Self { whole: Whole::Common(common.clone()), ..self }
    }

    pub fn within(self, own: &Arc<Self>) -> Self {
        Self { whole: Whole::Own(own.clone()), ..self }
    }

    /// Makes this and `previous` count together, each against its own limit. Both must be part of the same whole.
    pub fn continuing(self, previous: Option<&Arc<Self>>) -> Self {
        match previous {
            Some(previous) => Self { used: previous.used.clone(), ..self },
            None => self,
        }
    }

    pub fn alerting(self, pressure: &Arc<Notify>) -> Self {
        Self { pressure: Some(pressure.clone()), ..self }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn reading(&self) -> Reading {
        (self.setting, self.used(), (self.limit < u64::MAX).then_some(self.limit))
    }

    /// Whether what is idle should make room.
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
        match &self.whole {
            Whole::None => false,
            Whole::Own(whole) => whole.is_server_tight(),
            Whole::Common(whole) => whole.is_mostly_used(),
        }
    }

    /// The error is the setting to raise.
    pub fn take(self: &Arc<Self>, amount: u64) -> Result<Permit, Limit> {
        let mut share = self.empty_permit();
        share.grow(amount).map(|()| share)
    }

    /// Takes `amount`, or logs that `what` was refused.
    pub fn take_for(self: &Arc<Self>, amount: u64, log: &impl RefusalLog, what: &str) -> Option<Permit> {
        self.take(amount).map_err(|setting| log.refused(setting, what)).ok()
    }

    pub fn empty_permit(self: &Arc<Self>) -> Permit {
        Permit { quota: self.clone(), amount: 0 }
    }

    /// The error is the setting that leaves no room for `more`.
    pub fn has_room(&self, more: u64) -> Result<(), Limit> {
        let held = self.used.load(Relaxed).saturating_add(more);
        match &self.whole {
            _ if held > self.limit => {
                self.has_refused.store(true, Relaxed);
                self.pressure.iter().for_each(|pressure| pressure.notify_one());
                Err(self.setting)
            }
            Whole::None => Ok(()),
            Whole::Own(whole) => whole.has_room(more),
            Whole::Common(whole) => {
                let free = whole.limit.saturating_sub(whole.used.load(Relaxed).saturating_add(more));
                if held <= free.saturating_mul(HELD_FOR_EACH_FREE) { Ok(()) } else { Err(whole.setting) }
            }
        }
    }

    fn change(&self, from: u64, to: u64) {
        self.used.fetch_add(to.wrapping_sub(from), Relaxed);
        if let Some(pressure) = self.pressure.as_ref().filter(|_| to > from && self.is_mostly_used()) {
            pressure.notify_one();
        }
        if let Whole::Own(whole) | Whole::Common(whole) = &self.whole {
            whole.change(from, to);
        }
    }
}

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
        // Another thread may have seen the same room.
        self.quota.has_room(0).inspect_err(|_| self.set(self.amount - more))
    }

    /// Records what is held, room or not.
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
    fn shares_are_granted_exactly_while_they_fit() {
        property::check(prop::collection::vec((0..60u64, any::<bool>()), 0..50), |steps| {
            let quota = Arc::new(Quota::new(Limit::Memory, Some(100u64)));
            let mut shares: Vec<Permit> = Vec::new();
            for (amount, release) in steps {
                let held: u64 = shares.iter().map(Permit::amount).sum();
                let share = quota.take(amount);
                prop_assert_eq!(share.is_ok(), held + amount <= 100);
                shares.extend(share);
                if release && !shares.is_empty() {
                    shares.remove(0);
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
            let shares: Vec<_> = steps.iter().flat_map(|(tenant, amount)| tenants[*tenant].take(*amount)).collect();
            prop_assert!(common.is_tight() && tenants[3].take(50).is_ok());
            drop(shares);
            prop_assert!(tenants[0].take(8000).is_ok() && tenants[0].take(8001).err() == Some(Limit::Memory));
            Ok(())
        });
    }
}
