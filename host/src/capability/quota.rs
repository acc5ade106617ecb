//! Limits on what is held at one time. A share goes back when it is dropped, so also when an instance traps.

use crate::telemetry::TenantLog;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

pub struct Quota {
    /// The setting to raise.
    setting: &'static str,
    limit: u64,
    used: AtomicU64,
}

impl Quota {
    pub fn new(setting: &'static str, limit: u64) -> Arc<Self> {
        Arc::new(Self { setting, limit, used: AtomicU64::new(0) })
    }

    pub fn take(self: &Arc<Self>, amount: u64) -> Option<Share> {
        let mut share = self.empty_share();
        share.grow(amount).then_some(share)
    }

    /// Takes one, or logs that `what` was refused.
    pub fn take_one(self: &Arc<Self>, log: &TenantLog, what: &str) -> Option<Share> {
        let share = self.take(1);
        if share.is_none() {
            log.limit_reached(self.setting, format_args!("refused {what}: all {} are in use", self.limit));
        }
        share
    }

    pub fn empty_share(self: &Arc<Self>) -> Share {
        Share { quota: self.clone(), amount: 0 }
    }
}

pub struct Share {
    quota: Arc<Quota>,
    amount: u64,
}

impl Share {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// Adds `amount` if the quota has room for it.
    pub fn grow(&mut self, amount: u64) -> bool {
        let within_limit = |used: u64| used.checked_add(amount).filter(|used| *used <= self.quota.limit);
        let grown = self.quota.used.fetch_update(Relaxed, Relaxed, within_limit).is_ok();
        if grown {
            self.amount += amount;
        }
        grown
    }

    pub fn could_grow(&self, amount: u64) -> bool {
        self.quota.used.load(Relaxed).saturating_add(amount) <= self.quota.limit
    }

    /// Records what is held, room or not.
    pub fn set(&mut self, amount: u64) {
        self.quota.used.fetch_add(amount.wrapping_sub(self.amount), Relaxed);
        self.amount = amount;
    }
}

impl Drop for Share {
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
            let quota = Quota::new("limit", 100);
            let mut shares: Vec<Share> = Vec::new();
            for (amount, release) in steps {
                let held: u64 = shares.iter().map(Share::amount).sum();
                let share = quota.take(amount);
                prop_assert_eq!(share.is_some(), held + amount <= 100);
                shares.extend(share);
                if release && !shares.is_empty() {
                    shares.remove(0);
                }
            }
            Ok(())
        });
    }
}
