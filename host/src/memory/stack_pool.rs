//! Allocates native stacks for Wasmtime, and keeps some for reuse: mapping a stack costs more than a small request
//! does.

use memmap2::{MmapMut, MmapOptions, UncheckedAdvice};
use parking_lot::Mutex;
use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};
use rustix::param::page_size;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use wasmtime::{Result, StackCreator, StackMemory};

const MAX_SPARE: usize = 256;

/// One page of the largest page size in use.
const GUARD_BYTES: usize = 64 << 10;

/// How much of the top of a spare stack stays resident, which saves the next fiber its page faults.
const KEPT_RESIDENT_BYTES: usize = 16 << 10;

/// What `trim_current_stack` leaves resident below its caller. Wasmtime reuses the stack for the instance's next thread.
const KEPT_BELOW_FRAME: usize = 256 << 10;

/// The spare stacks, which are all zeroed and of one size.
#[derive(Clone, Default)]
pub struct StackPool(Arc<Mutex<Vec<Mapping>>>);

struct Stack {
    /// `None` only while the stack is being dropped.
    mapping: Option<Mapping>,
    /// The addresses of the mapping, including the guard at its start.
    whole: Range<usize>,
    pool: StackPool,
}

/// The start and the end of every stack that is mapped, without its guard.
static MAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

/// A guard and the stack above it. It is listed in `MAPPED` for as long as it lives.
struct Mapping(MmapMut);

impl Mapping {
    fn new(size: usize) -> Result<Self> {
        let mut mapping = MmapOptions::new().len(GUARD_BYTES + size).stack().no_reserve_swap().map_anon()?;
        // SAFETY: the mapping is new, and nothing reads its start from here on.
        unsafe { mprotect(mapping.as_mut_ptr().cast(), GUARD_BYTES, MprotectFlags::empty()) }?;
        let start = mapping.as_mut_ptr().expose_provenance() + GUARD_BYTES;
        MAPPED.lock().insert(start, start + size);
        Ok(Self(mapping))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        MAPPED.lock().remove(&(self.0.as_ptr().addr() + GUARD_BYTES));
    }
}

/// The pages of the pool's stack around `frame` that lie more than `KEPT_BELOW_FRAME` below it. `None` if `frame` is
/// on no such stack, or there are no such pages.
fn pages_far_below(frame: usize) -> Option<Range<usize>> {
    let (&start, &end) = MAPPED.lock().range(..=frame).next_back()?;
    let far_below = frame.checked_sub(KEPT_BELOW_FRAME)? / page_size() * page_size();
    (frame < end && start < far_below).then_some(start..far_below)
}

/// Returns to the kernel the unused depths of the stack that the caller runs on. It does nothing on a stack that is not
/// from a [`StackPool`].
pub(super) fn trim_current_stack() {
    let marker = 0u8;
    let Some(pages) = pages_far_below(std::hint::black_box(&raw const marker).addr()) else { return };
    // SAFETY: the pages belong to the stack that holds `marker`, which stays mapped while this runs on it. Stacks grow
    // down, and the pages are far below this frame and that of `madvise`, so no frame is in them.
    let _ = unsafe { madvise(std::ptr::with_exposed_provenance_mut(pages.start), pages.len(), Advice::LinuxDontNeed) };
}

// SAFETY: each stack is a mapping that only Wasmtime uses until it is dropped. It is zeroed, and has a guard below it.
unsafe impl StackCreator for StackPool {
    fn new_stack(&self, size: usize, _zeroed: bool) -> Result<Box<dyn StackMemory>> {
        let spare = self.0.lock().pop();
        let mut mapping = spare.map_or_else(|| Mapping::new(size), Ok)?;
        let start = mapping.0.as_mut_ptr().expose_provenance();
        Ok(Box::new(Stack { whole: start..start + mapping.0.len(), mapping: Some(mapping), pool: self.clone() }))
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
        let kept = mapping.0.len() - KEPT_RESIDENT_BYTES.next_multiple_of(page_size());
        // SAFETY: Wasmtime is done with the stack, and nothing borrows it.
        if unsafe { mapping.0.unchecked_advise_range(UncheckedAdvice::DontNeed, 0, kept) }.is_ok() {
            mapping.0[kept..].fill(0);
            self.pool.0.lock().push(mapping);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_of_a_mapped_stack_and_far_below_the_frame_are_trimmed() -> Result<()> {
        let pool = StackPool::default();
        let stack = pool.new_stack(4 * KEPT_BELOW_FRAME, true)?;
        let Range { start, end } = stack.range();
        assert_eq!(pages_far_below(start + 3 * KEPT_BELOW_FRAME + 1), Some(start..start + 2 * KEPT_BELOW_FRAME));
        assert_eq!(pages_far_below(start + KEPT_BELOW_FRAME), None);
        assert_eq!(pages_far_below(end), None);
        assert_eq!(pages_far_below((&raw const pool).addr()), None);
        drop((stack, pool));
        assert_eq!(pages_far_below(end - 1), None);
        Ok(())
    }
}
