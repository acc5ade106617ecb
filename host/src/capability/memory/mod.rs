//! An instance's memory: what it costs its tenant, and the ways in which the host reaches into it.
//!
//! The limit is on pages touched, not reserved: stacks and opcache's arena are mostly never touched. So growth is
//! refused only if it could not be used in full. Each page fault is charged as a page, which is cheap to know and never
//! too little, and now and then the kernel is asked for the truth.

#![allow(unsafe_code, reason = "a component does not export its memory or its stacks, so they are reached by address")]

mod residency;
mod stacks;

pub use residency::PAGEMAP;
pub use stacks::{GUEST_STACK, HOST_STACK};

use super::meter::Meter;
use super::quota::Share;
use super::{Grants, State};
use crate::telemetry::TenantLog;
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous, mprotect};
use rustix::param::page_size;
use stacks::Stacks;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use wasmtime::component::{Linker, WasmList};
use wasmtime::error::Context;
use wasmtime::{AsContext, ResourceLimiter, Store, StoreContextMut, ensure};

/// An instance's charge may run ahead of the truth by one part in this many of its tenant's limit.
const ESTIMATE_RATIO: u64 = 64;

const ADDRESS_SPACE: usize = 1 << 32;

pub struct Memory {
    layout: Option<Layout>,
    /// How far the image's data goes. A page there is shared until it is written to, and reverts if it is discarded.
    image_bytes: usize,
    initial_bytes: Option<usize>,
    /// This counts the small heap for exceptions too, which the limiter cannot tell apart.
    reserved: usize,
    pub stacks: Stacks,
    charge: Share,
    /// What the kernel said last, and how far above that the charge may go. None for a tenant with no limit.
    measured: u64,
    max_estimate: Option<u64>,
    meter: Arc<Meter>,
    faults_charged: u64,
    /// Whether the charge may be far too high by the time that the instance is idle.
    may_shrink: bool,
    /// The setting whose limit the instance has met.
    exhausted: Option<&'static str>,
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
pub fn locate(store: &mut Store<State>, whole: &WasmList<u8>, flag: &WasmList<u8>) -> wasmtime::Result<()> {
    let (whole, flag) = (addresses(whole, &*store), addresses(flag, &*store));
    let memory = &mut store.data_mut().memory;
    // Only a list that starts at the first byte can be as long as the memory.
    ensure!(flag.len() == 1 && Some(whole.len()) == memory.initial_bytes, "the guest's layout is not valid");
    memory.layout = Some(Layout { base: whole.start, interrupt_flag: flag.start });
    Ok(())
}

impl Memory {
    pub(super) fn new(grants: &Grants, meter: Arc<Meter>, image_bytes: usize) -> Self {
        Self {
            layout: None,
            image_bytes,
            initial_bytes: None,
            reserved: 0,
            stacks: Stacks::default(),
            charge: grants.memory.empty_share(),
            measured: 0,
            max_estimate: grants.config.limits.memory.map(|limit| limit / ESTIMATE_RATIO),
            meter,
            faults_charged: 0,
            may_shrink: false,
            exhausted: None,
            log: grants.log.clone(),
        }
    }

    /// The setting whose limit the instance has met, if it has and so is best replaced.
    pub fn exhausted(&self) -> Option<&'static str> {
        self.exhausted
    }

    /// Maps a part of this program's file here, copy-on-write. Never for pooled memory, where it would outlast its tenant.
    pub fn map(&mut self, address: usize, data: &'static [u8]) -> wasmtime::Result<()> {
        let base = self.layout.as_ref().filter(|_| Some(address + data.len()) <= self.initial_bytes);
        let place = with_exposed_provenance_mut::<u8>(base.context("the data does not fit")?.base + address);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        // SAFETY: `place` is inside this store's memory, which nothing borrows while the guest is paused. `data` stays
        // mapped where it is, and a write to the new mapping of it is private.
        unsafe {
            if libc::mremap(data.as_ptr().cast_mut().cast(), data.len(), data.len(), flags, place) == libc::MAP_FAILED {
                // Before Linux 5.13, or with larger pages. The attempt may have unmapped the place.
                let fixed = MapFlags::PRIVATE | MapFlags::FIXED;
                let (start, length) =
                    (place.map_addr(|at| at / page_size() * page_size()), data.len() + place.addr() % page_size());
                mmap_anonymous(start.cast(), length, ProtFlags::READ | ProtFlags::WRITE, fixed)?;
                place.copy_from_nonoverlapping(data.as_ptr(), data.len());
                return Ok(());
            }
            Ok(mprotect(place.cast(), data.len(), MprotectFlags::READ | MprotectFlags::WRITE)?)
        }
    }

    /// Makes PHP ask why it was interrupted, at its next jump or call.
    pub fn interrupt(&mut self) {
        if let Some(layout) = &self.layout {
            // SAFETY: Wasmtime checked that the byte is in this store's memory. `&mut self` is part of that store, so
            // the guest is paused and nothing borrows the memory.
            unsafe { with_exposed_provenance_mut::<u8>(layout.interrupt_flag).write_volatile(1) };
        }
    }

    /// Charges for what has been touched. Fails with the setting to raise if that has put the tenant over a limit.
    pub fn check(&mut self) -> Result<(), &'static str> {
        let Some(max_estimate) = self.max_estimate else { return Ok(()) };
        let faults = self.meter.faults();
        let touched = faults.saturating_sub(std::mem::replace(&mut self.faults_charged, faults)) * page_size() as u64;
        self.charge.set(self.charge.amount() + touched);
        let before = self.measured;
        if touched > 0 && (self.charge.amount() - before > max_estimate || self.charge.quota().has_room(0).is_err()) {
            self.measure();
        }
        if self.measured > before { self.has_room(0) } else { Ok(()) }
    }

    /// Stops charging for pages that were given back. An idle instance is not looked at otherwise.
    pub fn settle(&mut self) {
        if self.may_shrink || self.check().is_err() {
            self.measure();
        }
    }

    fn measure(&mut self) {
        if let Some(most) = self.max_estimate {
            let stacks = self.stacks.resident() as u64;
            self.measured = self.resident_bytes() + stacks;
            self.charge.set(self.measured);
            // What is on stacks goes with their threads.
            (self.faults_charged, self.may_shrink) = (self.meter.faults(), stacks > most / 4);
        }
    }

    pub(super) fn resident_bytes(&self) -> u64 {
        let Some(Layout { base, .. }) = self.layout else { return 0 };
        let (image_end, end) = (base + self.image_bytes, base + self.reserved.clamp(self.image_bytes, ADDRESS_SPACE));
        (residency::private(base..image_end) + residency::resident(image_end..end)) as u64
    }

    fn has_room(&mut self, more: u64) -> Result<(), &'static str> {
        self.charge.quota().has_room(more).inspect_err(|setting| {
            if self.exhausted.replace(setting).is_none() {
                self.log.limit_reached(setting, "an instance needs more memory than is left");
            }
        })
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let growth = desired.saturating_sub(current);
        // The first memory is the image's, which costs nothing until it is written to.
        if self.initial_bytes.is_none() {
            self.initial_bytes = Some(desired);
        } else if self.charge.quota().has_room(growth as u64).is_err() {
            self.measure();
            if self.has_room(growth as u64).is_err() {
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
    memory.may_shrink = true;
    let image_end = memory.layout.as_ref().map_or(usize::MAX, |layout| layout.base + memory.image_bytes);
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
