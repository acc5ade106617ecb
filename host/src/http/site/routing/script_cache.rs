//! Lets overlapping requests for the same script share one look-up on disk.

use crate::config::is_php;
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a look-up is shared. A request could wait longer than this for an instance, so the answer is no older than
/// it might be anyway.
const MAX_AGE: Duration = Duration::from_millis(5);

/// A script that was found in the document root.
pub struct SharedLookup {
    name: PathBuf,
    pub resolved: PathBuf,
    found_at: Instant,
    /// How many changes the tenant had made to its files. A further change must show at once.
    changes: u64,
}

/// The latest look-up. It is held weakly, so it is shared only while a request that uses it is in flight.
#[derive(Default)]
pub struct ScriptCache(Mutex<Weak<SharedLookup>>);

impl ScriptCache {
    /// The clock is read only if all else matches.
    pub fn get(&self, name: &Path, changes: u64, now: impl FnOnce() -> Instant) -> Option<Arc<SharedLookup>> {
        // Only scripts are inserted, so other names need not contend for the lock.
        if !is_php(name) {
            return None;
        }
        let latest = self.0.lock().upgrade()?;
        let is_current =
            latest.name.as_os_str() == name && latest.changes == changes && now() - latest.found_at < MAX_AGE;
        is_current.then_some(latest)
    }

    pub fn insert(&self, name: &Path, resolved: PathBuf, changes: u64, now: Instant) -> Arc<SharedLookup> {
        let lookup = Arc::new(SharedLookup { name: name.to_owned(), resolved, found_at: now, changes });
        *self.0.lock() = Arc::downgrade(&lookup);
        lookup
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_is_shared_for_five_milliseconds_while_it_is_in_use_and_nothing_has_changed() {
        let cache = ScriptCache::default();
        let start = Instant::now();
        let is_shared = |name: &str, changes, microseconds| {
            cache.get(name.as_ref(), changes, || start + Duration::from_micros(microseconds)).is_some()
        };
        let in_flight = cache.insert("a.php".as_ref(), "/app/a.php".into(), 7, start);
        assert!(is_shared("a.php", 7, 4999));
        assert!(!is_shared("a.php", 7, 5000), "too old");
        assert!(!is_shared("a.php", 8, 0), "the tenant has changed a file");
        assert!(!is_shared("b.php", 7, 0), "another script");
        drop(in_flight);
        assert!(!is_shared("a.php", 7, 0), "no request holds it");
    }

    #[test]
    fn a_name_that_is_no_script_does_not_wait_for_the_lock() {
        let cache = ScriptCache::default();
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            let _held = cache.0.lock();
            scope.spawn(|| sender.send(cache.get("a.css".as_ref(), 0, Instant::now).is_none()));
            assert_eq!(receiver.recv_timeout(Duration::from_secs(10)), Ok(true));
        });
    }
}
