//! The scripts that a tenant's instances have told each other are changed.

use super::State;
use super::wit::scripts;
use std::collections::VecDeque;

/// An instance that has missed more is told that all have changed.
const MAX_KEPT: usize = 256;
const MAX_PATH_BYTES: usize = 1024;

#[derive(Default)]
pub struct Journal {
    latest: VecDeque<Vec<u8>>,
    /// How many there have ever been.
    pub count: u64,
}

impl scripts::Host for State {
    fn announce(&mut self, path: Vec<u8>) {
        let journal = &mut *self.grants.scripts.lock();
        if journal.latest.len() == MAX_KEPT {
            journal.latest.pop_back();
        }
        journal.latest.push_front(if path.len() <= MAX_PATH_BYTES { path } else { Vec::new() });
        journal.count += 1;
    }

    fn changes(&mut self) -> Vec<Vec<u8>> {
        let journal = self.grants.scripts.lock();
        match usize::try_from(journal.count - std::mem::replace(&mut self.scripts_seen, journal.count)) {
            Ok(missed @ ..=MAX_KEPT) => journal.latest.iter().take(missed).cloned().collect(),
            _ => vec![Vec::new()],
        }
    }
}
