//! An instance's linear memory: what it costs its tenant, and the two ways in which the host writes to it.
//!
//! The limit is on pages touched, not reserved: stacks and opcache's arena are mostly never touched. So growth is
//! refused only if it could not be used in full, and residency is sampled while the guest runs.

#![allow(unsafe_code, reason = "a component does not export its memory, so it is reached by address")]

use super::quota::Share;
use super::{Grants, State};
use crate::config::UNLIMITED;
use crate::telemetry::TenantLog;
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};
use wasmtime::component::{Linker, WasmList};
use wasmtime::{AsContext, ResourceLimiter, Store, StoreContextMut, ensure};

/// A guest can touch about 2 MiB a millisecond, so these say how far it can overshoot its limit.
const SHORTEST_SAMPLE_INTERVAL: Duration = Duration::from_millis(5);
const LONGEST_SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

/// Sampling a large memory is put off so that it takes about one part in this many of the guest's time.
const SAMPLE_COST_RATIO: u32 = 30;

const ADDRESS_SPACE: usize = 1 << 32;

pub struct Memory {
    layout: Option<Layout>,
    /// How much the image fills. A discarded page there would revert to the image, not to zero.
    image_size: Option<usize>,
    /// This counts the small heap for exceptions too, which the limiter cannot tell apart.
    reserved: usize,
    resident: Share,
    /// `None` for a tenant with no limit.
    next_sample: Option<Instant>,
    shrunk_since_sample: bool,
    exhausted: bool,
    log: Arc<TenantLog>,
}

/// Addresses in the memory of the store that holds this. That memory never moves or shrinks.
struct Layout {
    base: usize,
    interrupt_flag: usize,
}

fn addresses(list: &WasmList<u8>, store: impl AsContext<Data = State>) -> Range<usize> {
    let range = list.as_le_slice(store.as_context()).as_ptr_range();
    range.start.expose_provenance()..range.end.expose_provenance()
}

/// Takes the result of the export `layout`.
pub fn locate(store: &mut Store<State>, first_byte: &WasmList<u8>, flag: &WasmList<u8>) -> wasmtime::Result<()> {
    let (first_byte, flag) = (addresses(first_byte, &*store), addresses(flag, &*store));
    ensure!(flag.len() == 1 && first_byte.start % page_size() == 0, "the guest's layout is not valid");
    store.data_mut().memory.layout = Some(Layout { base: first_byte.start, interrupt_flag: flag.start });
    Ok(())
}

impl Memory {
    pub(super) fn new(grants: &Grants) -> Self {
        Self {
            layout: None,
            image_size: None,
            reserved: 0,
            resident: grants.memory.empty_share(),
            next_sample: (grants.config.limits.memory != UNLIMITED).then(Instant::now),
            shrunk_since_sample: false,
            exhausted: false,
            log: grants.log.clone(),
        }
    }

    /// Whether the instance has met its tenant's limit, and is best replaced.
    pub fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    /// Makes PHP ask why it was interrupted, at its next jump or call.
    pub fn interrupt(&mut self) {
        if let Some(layout) = &self.layout {
            // SAFETY: Wasmtime checked that the byte is in this store's memory. `&mut self` is part of that store, so
            // the guest is paused and nothing borrows the memory.
            unsafe { with_exposed_provenance_mut::<u8>(layout.interrupt_flag).write_volatile(1) };
        }
    }

    /// Samples residency if that is due. False if this instance's growth has put its tenant over the limit.
    pub fn is_within_limit(&mut self, now: Instant) -> bool {
        if self.next_sample.is_none_or(|due| now < due) {
            return true;
        }
        let before = self.resident.amount();
        self.sample();
        let is_over = self.resident.amount() > before && !self.resident.could_grow(0);
        if is_over {
            self.report_exhaustion();
        }
        !is_over
    }

    /// Stops charging for pages that were given back. An idle instance is not sampled otherwise.
    pub fn settle(&mut self) {
        if self.shrunk_since_sample {
            self.sample();
        }
    }

    fn sample(&mut self) {
        if self.next_sample.is_some() {
            let start = Instant::now();
            self.resident.set(self.resident_bytes());
            self.shrunk_since_sample = false;
            let interval = start.elapsed() * SAMPLE_COST_RATIO;
            self.next_sample = Some(start + interval.clamp(SHORTEST_SAMPLE_INTERVAL, LONGEST_SAMPLE_INTERVAL));
        }
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        let Some(layout) = &self.layout else { return 0 };
        let length = self.reserved.min(ADDRESS_SPACE);
        let mut pages = vec![0; length.div_ceil(page_size())];
        // SAFETY: `mincore` only writes a byte to `pages` for each page of the range, and `pages` has that many.
        let failed =
            unsafe { libc::mincore(with_exposed_provenance_mut(layout.base), length, pages.as_mut_ptr()) } != 0;
        (if failed { length } else { pages.iter().filter(|page| *page & 1 == 1).count() * page_size() }) as u64
    }

    fn report_exhaustion(&mut self) {
        if !std::mem::replace(&mut self.exhausted, true) {
            self.log.limit_reached("limits.memory", "an instance needs more memory than its tenant has left");
        }
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.image_size.get_or_insert(desired);
        let growth = desired.saturating_sub(current);
        if !self.resident.could_grow(growth as u64) {
            self.sample();
            if !self.resident.could_grow(growth as u64) {
                self.report_exhaustion();
                return Ok(false);
            }
        }
        self.reserved = self.reserved.saturating_add(growth);
        Ok(true)
    }

    /// The guest's code, which it cannot change, never grows a table.
    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}

/// Linked by hand, since generated bindings would copy the range.
pub(super) fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    linker.instance("kraal:guest/pages")?.func_wrap("discard", discard)
}

fn discard(mut store: StoreContextMut<State>, (range,): (WasmList<u8>,)) -> wasmtime::Result<()> {
    let range = addresses(&range, &store);
    let memory = &mut store.data_mut().memory;
    memory.shrunk_since_sample = true;
    let image_end = memory.layout.as_ref().map_or(usize::MAX, |layout| layout.base + memory.image_size.unwrap_or(0));
    let start = range.start.max(image_end).min(range.end).next_multiple_of(page_size()).min(range.end);
    let whole_pages = start..(range.end - range.end % page_size()).max(start);

    // SAFETY: Wasmtime checked that `range` is in this store's memory, and all three parts are in `range`. The guest
    // is paused in this call, and nothing borrows the memory.
    unsafe {
        for edge in [range.start..whole_pages.start, whole_pages.end..range.end] {
            with_exposed_provenance_mut::<u8>(edge.start).write_bytes(0, edge.len());
        }
        if !whole_pages.is_empty() {
            madvise(with_exposed_provenance_mut(whole_pages.start), whole_pages.len(), Advice::LinuxDontNeed)?;
        }
    }
    Ok(())
}
