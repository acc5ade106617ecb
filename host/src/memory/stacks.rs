//! The native stacks that an instance's threads run on.
//!
//! Wasmtime does not say which stack it has given to which thread. But it calls a hook on that stack whenever a thread
//! enters or leaves the guest, so the address of a local variable in the hook identifies the stack.

use super::residency::{self, Backing};
use super::stack_pool::trim_current_stack;
use crate::limits::meter::Meter;
use rustix::param::page_size;
use std::collections::BTreeMap;

/// What the guest's frames may take. It is eight times its largest shadow stack, so that PHP's own check of that comes
/// first.
pub const GUEST_STACK: usize = 64 << 20;

/// A stack is measured this much at a time, from its top.
const MEASURED_AT_ONCE: usize = 1 << 20;

/// What the host's own frames may take, above and below the guest's.
pub const HOST_STACK: usize = 1 << 20;

#[derive(Default)]
pub struct Stacks {
    /// The guest's threads, by the stack address at which each entered the guest.
    threads: BTreeMap<usize, Thread>,
    /// The instance's page faults, as of when a thread last ended.
    faults: u64,
}

struct Thread {
    /// How many nested calls into the guest the thread is in.
    calls: u32,
    /// A lower bound on the instance's page faults when the thread began.
    faults_before: u64,
}

#[inline(always)]
fn here() -> usize {
    let marker = 0u8;
    std::hint::black_box(&raw const marker).expose_provenance()
}

impl Stacks {
    fn current(&mut self, here: usize) -> Option<(&usize, &mut Thread)> {
        self.threads.range_mut(here - page_size()..here + GUEST_STACK + HOST_STACK / 2).next()
    }

    pub fn enter(&mut self) {
        let here = here();
        match self.current(here) {
            Some((_, thread)) => thread.calls += 1,
            None => {
                self.threads.insert(here, Thread { calls: 1, faults_before: self.faults });
            }
        }
    }

    pub fn leave(&mut self, meter: &Meter) {
        let here = here();
        let Some((&top, thread)) = self.current(here) else { return };
        thread.calls -= 1;
        if thread.calls > 0 {
            return;
        }
        let faults_before = thread.faults_before;
        self.threads.remove(&top);
        self.faults = meter.faults();
        // A stack grows only by page faults, and most requests to a warm instance cause none.
        if self.faults != faults_before || !*residency::IS_REPORTED {
            trim_current_stack();
        }
    }

    pub fn resident(&self) -> usize {
        self.threads.keys().copied().map(resident_below).sum()
    }
}

/// A stack has no gaps, so a part that is mostly untouched is the last that is in use.
fn resident_below(top: usize) -> usize {
    let mut total = 0;
    for end in (top - GUEST_STACK + 1..=top).rev().step_by(MEASURED_AT_ONCE) {
        let part = residency::private(end - MEASURED_AT_ONCE..end, Backing::Anonymous);
        total += part;
        if part < MEASURED_AT_ONCE / 2 {
            break;
        }
    }
    total
}
