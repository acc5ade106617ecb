//! One process's signals: which are caught, ignored, blocked and pending, and what follows from that.

use crate::wit::signals::{Action, Notice};
use std::collections::BTreeMap;
use tokio::time::Instant;

pub const SIGKILL: u8 = 9;
pub const SIGALRM: u8 = 14;
pub const SIGTERM: u8 = 15;
pub const SIGCHLD: u8 = 17;
pub const SIGSTOP: u8 = 19;
pub const LAST_SIGNAL: u8 = 64;

/// The signals that by default do not end a process. SIGCHLD, SIGCONT, SIGURG and SIGWINCH do nothing on Linux either.
/// The other four would suspend it, and with it the enforcement of its time limit.
const HARMLESS: u64 = 0b111_1111 << (SIGCHLD - 1) | 1 << 27;

/// The set that has only this signal. It is empty if there is no such signal.
fn only(signal: u8) -> u64 {
    signal.checked_sub(1).and_then(|bit| 1u64.checked_shl(bit.into())).unwrap_or(0)
}

#[derive(Default)]
pub struct State {
    caught: u64,
    ignored: u64,
    blocked: u64,
    /// A signal that arrives again before it is taken counts once.
    pending: BTreeMap<u8, Notice>,
    /// The SIGTERM that asks a daemon to stop. Unlike a pending one it never ends the process, which has a grace period
    /// and may yet install its handler.
    pub owes_stop: bool,
    pub is_told_to_stop: bool,
    pub alarm: Option<Instant>,
    pub killed_by: Option<u8>,
    pub group: u32,
}

impl State {
    pub fn ignored(&self) -> u64 {
        self.ignored
    }

    /// Has a program that is yet to start ignore a set of signals.
    pub fn ignore(&mut self, set: u64) {
        self.ignored = set & !only(SIGKILL);
    }

    pub fn set_action(&mut self, signal: u8, action: Action) {
        let set = only(signal) & !only(SIGKILL);
        self.caught = if action == Action::Catch { self.caught | set } else { self.caught & !set };
        self.ignored = if action == Action::Ignore { self.ignored | set } else { self.ignored & !set };
        if action == Action::Ignore {
            self.pending.remove(&signal);
        }
        self.apply_defaults();
    }

    pub fn set_mask(&mut self, blocked: u64) {
        self.blocked = blocked & !only(SIGKILL);
        self.apply_defaults();
    }

    pub fn receive(&mut self, notice: Notice) {
        if only(notice.signal) != 0 {
            self.pending.entry(notice.signal).or_insert(notice);
            self.apply_defaults();
        }
    }

    fn apply_defaults(&mut self) {
        let held = self.caught | self.blocked;
        for (signal, _) in self.pending.extract_if(.., |signal, _| only(*signal) & held == 0) {
            if only(signal) & (self.ignored | HARMLESS) == 0 {
                self.killed_by.get_or_insert(signal);
            }
        }
    }

    /// The signals whose handlers may run now.
    pub fn deliverable(&self) -> u64 {
        self.caught & !self.blocked
    }

    pub fn first_among(&self, set: u64) -> Option<u8> {
        let available = self.pending.keys().copied().chain(self.owes_stop.then_some(SIGTERM));
        available.filter(|signal| only(*signal) & set != 0).min()
    }

    pub fn take(&mut self, set: u64) -> Option<Notice> {
        let signal = self.first_among(set)?;
        self.owes_stop &= signal != SIGTERM;
        Some(self.pending.remove(&signal).unwrap_or(Notice { signal, sender: 0, status: None }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::property;
    use proptest::prelude::*;

    #[test]
    fn nothing_that_a_guest_does_averts_sigkill_or_makes_a_stop_request_fatal() {
        let action = prop::sample::select(vec![Action::Default, Action::Ignore, Action::Catch]);
        property::check(prop::collection::vec((0..70u8, action, any::<u64>()), 0..50), |moves| {
            let mut state = State { owes_stop: true, ..State::default() };
            for (signal, action, mask) in moves {
                state.set_action(signal, action);
                state.set_mask(mask);
            }
            prop_assert_eq!(state.killed_by, None);
            state.receive(Notice { signal: SIGKILL, sender: 0, status: None });
            prop_assert_eq!(state.killed_by, Some(SIGKILL));
            Ok(())
        });
    }
}
