//! Caches whose memory is taken back before anything else is refused.

use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// How much of a cache may be taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// All but a small reserve. A tenant that is short of memory because it is busy has the most need of its cache.
    Surplus,
    All,
}

pub trait Cache: Send + Sync {
    /// Frees a little, or returns false if there is nothing to free.
    ///
    /// Whoever needs memory calls this, with any lock held. So the cache must not take from a quota under its own lock.
    fn shrink(&self, depth: Depth) -> bool;
}

/// All tenants' caches, each with a number that identifies its tenant.
#[derive(Default)]
pub(super) struct Caches(Mutex<Vec<(usize, Weak<dyn Cache>)>>);

impl Caches {
    pub fn add(&self, owner: usize, cache: Weak<dyn Cache>) {
        let all = &mut *self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|(_, cache)| cache.strong_count() > 0);
        }
        all.push((owner, cache));
    }

    /// Shrinks the caches of one owner, or of all in turn, until they are empty or memory is no longer short.
    pub fn shrink_while(&self, owner: Option<usize>, depth: Depth, is_short: impl Fn() -> bool) {
        if !is_short() {
            return;
        }
        let chosen =
            |(own, cache): &(usize, Weak<_>)| owner.is_none_or(|owner| owner == *own).then(|| cache.upgrade())?;
        let mut caches: Vec<Arc<dyn Cache>> = self.0.lock().iter().filter_map(chosen).collect();
        while !caches.is_empty() {
            caches.retain(|cache| is_short() && cache.shrink(depth));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Limit;
    use crate::limits::quota::{Permit, Quota};

    impl Cache for Mutex<Vec<Permit>> {
        fn shrink(&self, _: Depth) -> bool {
            self.lock().pop().is_some()
        }
    }

    #[test]
    fn a_tenants_own_cache_gives_way_first_and_anothers_only_for_the_servers_limit() {
        let server = Arc::new(Quota::new(Limit::ServerMemory, Some(1000u64)).with_caches());
        let tenant = |limit: u64| {
            let quota = Arc::new(Quota::new(Limit::Memory, Some(limit)).within_shared(&server));
            let cache = Arc::new(Mutex::new(Vec::from_iter((0..10).flat_map(|_| quota.take(10)))));
            quota.add_cache(Arc::<Mutex<_>>::downgrade(&cache));
            (quota, cache)
        };
        let [(small, smalls), (large, larges)] = [200, 1000].map(tenant);
        let lengths = || [smalls.lock().len(), larges.lock().len()];

        assert!(small.take(130).is_ok());
        assert_eq!(lengths(), [7, 10]);
        assert_eq!(small.take(201).err(), Some(Limit::Memory));
        assert_eq!(lengths(), [7, 10], "nothing is given up for what can never fit");
        assert!(large.take(700).is_ok());
        assert_eq!(lengths(), [7, 4]);
        assert!(large.take(790).is_ok());
        assert_eq!(lengths(), [1, 0]);
    }
}
