//! The native stacks that an instance's threads run on.
//!
//! Wasmtime does not say which stack it has given to whom. But it calls a hook as a thread enters the guest
//! and as it leaves, on that thread's stack, and so the address of a local variable tells.

use super::residency::{self, Backing};
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::ptr::with_exposed_provenance_mut;

/// What the guest's frames may take. It is eight times its shadow stack, so that PHP's own check of that comes first.
pub const GUEST_STACK: usize = 16 << 20;

/// What the host's own frames may take, above and below the guest's.
pub const HOST_STACK: usize = 1 << 20;

/// What a stack may keep resident when its thread has ended. Wasmtime holds on to the last for the instance's next.
const KEPT_BYTES: usize = 256 << 10;

/// For each thread, where it entered the guest, and how many calls into the guest it is in.
#[derive(Default)]
pub struct Stacks(BTreeMap<usize, u32>);

#[inline(always)]
fn here() -> usize {
    let marker = 0u8;
    std::hint::black_box(&raw const marker).expose_provenance()
}

impl Stacks {
    fn current(&mut self, here: usize) -> Option<(&usize, &mut u32)> {
        self.0.range_mut(here - page_size()..here + GUEST_STACK + HOST_STACK / 2).next()
    }

    pub fn enter(&mut self) {
        let here = here();
        match self.current(here) {
            Some((_, calls)) => *calls += 1,
            None => drop(self.0.insert(here, 1)),
        }
    }

    pub fn leave(&mut self) {
        let here = here();
        let Some((&top, calls)) = self.current(here) else { return };
        *calls -= 1;
        if *calls == 0 {
            self.0.remove(&top);
            let start = (here - GUEST_STACK).next_multiple_of(page_size());
            // SAFETY: the guest is only ever called on one of Wasmtime's stacks, which has `GUEST_STACK` bytes below
            // the place where a thread enters it. The range is in those, and far below the frames that are in use.
            let _ =
                unsafe { madvise(with_exposed_provenance_mut(start), GUEST_STACK - KEPT_BYTES, Advice::LinuxDontNeed) };
        }
    }

    pub fn resident(&self) -> usize {
        self.0.keys().map(|top| residency::private(top - GUEST_STACK..*top, Backing::Anonymous)).sum()
    }
}
