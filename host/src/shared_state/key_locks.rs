//! Advisory locks on arbitrary keys, such as those that `apcu_entry()` takes.

use crate::limits::quota::Permit;
use parking_lot::Mutex;
use std::collections::HashSet;
use std::sync::Arc;

/// The keys that are locked.
#[derive(Clone, Default)]
pub struct KeyLocks(Arc<Mutex<HashSet<Vec<u8>>>>);

/// Unlocks its key when it is dropped.
pub struct KeyLock {
    all: KeyLocks,
    pub key: Vec<u8>,
    _charge: Permit,
}

impl KeyLocks {
    pub fn try_lock(&self, key: Vec<u8>, charge: Permit) -> Option<KeyLock> {
        let is_free = self.0.lock().insert(key.clone());
        is_free.then(|| KeyLock { all: self.clone(), key, _charge: charge })
    }
}

impl Drop for KeyLock {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.key);
    }
}
