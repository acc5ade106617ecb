//! Reserves the address space of each linear memory. Wasmtime would do the same by itself, but it tells the host nothing
//! of a component's memories, and the host needs to reach the preemption flag.
//!
//! Wasmtime cannot map a module's own data into such a memory. The guest has none, since the host maps an image.

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use std::cell::OnceCell;
use std::ptr::{null_mut, with_exposed_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use wasmtime::error::Context;
use wasmtime::{LinearMemory, MemoryCreator, MemoryType, ensure};

/// The largest size of the memory that holds the flag, by which it is told from the others. It is one page.
pub const FLAG_MEMORY_BYTES: usize = super::WASM_PAGE;

tokio::task_local! {
    /// Wasmtime does not say which store a memory is for, so the flag is handed to the task that is instantiating.
    static NEW_FLAG: OnceCell<PreemptionFlag>;
}

/// The word that the guest's code tests in its loops. It is alone in a memory to which that code never stores.
#[derive(Clone)]
pub struct PreemptionFlag(Arc<Mapping>);

impl PreemptionFlag {
    /// Runs `instantiate`, and gives the flag of the instance that it has made.
    pub async fn of<T>(instantiate: impl Future<Output = wasmtime::Result<T>>) -> wasmtime::Result<(T, Self)> {
        let with_flag = async {
            let instance = instantiate.await?;
            let flag = NEW_FLAG.with(|flag| flag.get().cloned());
            Ok((instance, flag.context("the guest was built without checks for preemption")?))
        };
        NEW_FLAG.scope(OnceCell::new(), with_flag).await
    }

    pub fn set(&self, is_raised: bool) {
        // SAFETY: a flag is made only of a mapping whose first page is accessible, and it keeps that mapping alive.
        // The guest only reads the word, and Wasmtime does not touch it.
        let word = unsafe { AtomicU32::from_ptr(with_exposed_provenance_mut(self.0.base())) };
        word.store(is_raised.into(), Relaxed);
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Inaccessible addresses: a guard, room for the memory, and another guard.
struct Mapping {
    start: usize,
    guard: usize,
    capacity: usize,
}

impl Mapping {
    fn new(capacity: usize, guard: usize) -> wasmtime::Result<Self> {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { mmap_anonymous(null_mut(), capacity + 2 * guard, ProtFlags::empty(), flags) }?;
        Ok(Self { start: start.expose_provenance(), guard, capacity })
    }

    fn base(&self) -> usize {
        self.start + self.guard
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` has mapped. Its memory and its flag are both gone.
        let _ = unsafe { munmap(with_exposed_provenance_mut(self.start), self.capacity + 2 * self.guard) };
    }
}

struct Reserved {
    mapping: Arc<Mapping>,
    size: usize,
}

// SAFETY: the first `size` bytes are accessible and start as zeroes, the rest and the guards fault, and nothing moves.
unsafe impl LinearMemory for Reserved {
    fn byte_size(&self) -> usize {
        self.size
    }

    fn byte_capacity(&self) -> usize {
        self.mapping.capacity
    }

    fn grow_to(&mut self, size: usize) -> wasmtime::Result<()> {
        ensure!((self.size..=self.mapping.capacity).contains(&size), "the memory cannot have {size} bytes");
        let end = with_exposed_provenance_mut(self.mapping.base() + self.size);
        // SAFETY: the range is within the mapping's capacity, as was just checked.
        unsafe { mprotect(end, size - self.size, MprotectFlags::READ | MprotectFlags::WRITE) }?;
        self.size = size;
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        with_exposed_provenance_mut(self.mapping.base())
    }
}

pub struct Reserver;

fn reserve(minimum: usize, maximum: Option<usize>, capacity: usize, guard: usize) -> wasmtime::Result<Reserved> {
    let mut memory = Reserved { mapping: Arc::new(Mapping::new(capacity, guard)?), size: 0 };
    // QEMU refuses an `mprotect` of no bytes.
    if minimum > 0 {
        memory.grow_to(minimum)?;
    }
    if minimum == FLAG_MEMORY_BYTES && maximum == Some(FLAG_MEMORY_BYTES) {
        NEW_FLAG.try_with(|flag| _ = flag.set(PreemptionFlag(memory.mapping.clone())))?;
    }
    Ok(memory)
}

// SAFETY: each memory has the capacity and the guard that Wasmtime asks for, on which its compiled code relies.
unsafe impl MemoryCreator for Reserver {
    fn new_memory(
        &self,
        _: MemoryType,
        minimum: usize,
        maximum: Option<usize>,
        capacity: Option<usize>,
        guard: usize,
    ) -> Result<Box<dyn LinearMemory>, String> {
        let memory = reserve(minimum, maximum, capacity.unwrap_or(0).max(minimum), guard);
        Ok(Box::new(memory.map_err(|error| format!("{error:#}"))?))
    }
}
