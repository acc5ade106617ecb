//! Native stacks for Wasmtime, a few of which are kept for the next request or Fiber. To map one costs more than either.

#![allow(unsafe_code, reason = "Wasmtime must trust that a stack has a guard page")]

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};
use parking_lot::Mutex;
use rustix::mm::{MprotectFlags, mprotect};
use std::ops::Range;
use std::sync::Arc;
use wasmtime::{Result, StackCreator, StackMemory};

const MAX_SPARE: usize = 256;

/// A whole page of the largest size in use.
const GUARD_BYTES: usize = 64 << 10;

/// How much of its top stays resident, which saves the next fiber its page faults.
const KEPT_RESIDENT_BYTES: usize = 16 << 10;

/// All that it holds are zeroed, and of one size.
#[derive(Clone, Default)]
pub struct StackPool(Arc<Mutex<Vec<MmapMut>>>);

struct Stack {
    /// It starts with the guard.
    mapping: Option<MmapMut>,
    whole: Range<usize>,
    pool: StackPool,
}

fn map(size: usize) -> Result<MmapMut> {
    let mut mapping = MmapOptions::new().len(GUARD_BYTES + size).stack().no_reserve_swap().map_anon()?;
    // SAFETY: the mapping is new, and nothing reads its start from here on.
    unsafe { mprotect(mapping.as_mut_ptr().cast(), GUARD_BYTES, MprotectFlags::empty()) }?;
    Ok(mapping)
}

// SAFETY: each stack is a mapping that only Wasmtime uses until it is dropped. It is zeroed, and has a guard below it.
unsafe impl StackCreator for StackPool {
    fn new_stack(&self, size: usize, _zeroed: bool) -> Result<Box<dyn StackMemory>> {
        let spare = self.0.lock().pop();
        let mut mapping = spare.map_or_else(|| map(size), Ok)?;
        let start = mapping.as_mut_ptr().expose_provenance();
        Ok(Box::new(Stack { whole: start..start + mapping.len(), mapping: Some(mapping), pool: self.clone() }))
    }
}

// SAFETY: as above, and the ranges are those of the mapping.
unsafe impl StackMemory for Stack {
    fn top(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.whole.end)
    }

    fn range(&self) -> Range<usize> {
        self.whole.start + GUARD_BYTES..self.whole.end
    }

    fn guard_range(&self) -> Range<*mut u8> {
        self.top().with_addr(self.whole.start)..self.top().with_addr(self.range().start)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let Some(mut mapping) = self.mapping.take().filter(|_| self.pool.0.lock().len() < MAX_SPARE) else { return };
        let kept = mapping.len() - KEPT_RESIDENT_BYTES.next_multiple_of(rustix::param::page_size());
        // SAFETY: Wasmtime is done with the stack, and nothing borrows it.
        if unsafe { mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, 0, kept) }.is_ok() {
            mapping[kept..].fill(0);
            self.pool.0.lock().push(mapping);
        }
    }
}
