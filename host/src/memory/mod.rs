//! An instance's memory: mapping its image, resetting it between requests, and charging it to the tenant.
//!
//! The limit is on pages touched, not reserved, because most of the stacks and of opcache's arena is never touched.
//! Growth is refused only if the new pages could not all be used. Each page fault is charged as one page, an estimate
//! that is cheap and never too low. When the estimate has grown enough, the kernel is asked for the exact figure.
//!
//! On a kernel that does not report pages, such as gVisor, an instance is charged for all that its memory has grown by.

#![allow(unsafe_code, reason = "a component does not export its memory or its stacks, so they are reached by address")]

mod image;
mod linear;
mod reservation;
mod residency;
mod stack_pool;
mod stacks;

pub use image::{MemoryImage, Part, WASM_PAGE, extents};
pub use reservation::{FLAG_MEMORY_BYTES, PreemptionFlag, Reserver};
pub use residency::{HUGE_PAGES_ARE_OFF, PAGEMAP, PAGEMAP_SCAN};
pub use stack_pool::StackPool;
pub use stacks::{GUEST_STACK, HOST_STACK};

use crate::config::{self, Limit, Mode};
use crate::limits::meter::Meter;
use crate::limits::quota::{Permit, Quota};
use crate::telemetry::TenantLog;
use linear::LinearMemory;
use rustix::param::page_size;
use stacks::Stacks;
use std::ops::Range;
use std::sync::Arc;
use wasmtime::component::WasmList;
use wasmtime::error::Context;
use wasmtime::{AsContext, ResourceLimiter, Store, StoreContextMut, ensure};

/// An instance's estimated charge may exceed its last measurement by 1/N of its tenant's limit.
const ESTIMATE_RATIO: u64 = 64;

/// Where memory is charged by its size, this stands for an instance's stacks and for what it writes to its image.
const FIXED_OVERHEAD_BYTES: u64 = 2 << 20;

const ADDRESS_SPACE: usize = 1 << 32;

/// A core touches about 16 MiB of new pages in a time slice.
const NEAR_LIMIT_BYTES: u64 = 48 << 20;

/// One instance's linear memory and stacks, and the charge for them.
pub struct Memory {
    /// None until the image has been mapped.
    linear: Option<LinearMemory>,
    image: Arc<MemoryImage>,
    /// How much of the image all tenants share, and so is charged to none.
    common_size: usize,
    /// The byte that PHP polls to learn that it has been interrupted.
    interrupt_flag: Range<usize>,
    /// The size of the memory. It includes the small heap for exceptions, whose growth the limiter cannot tell apart.
    reserved: usize,
    pub stacks: Stacks,
    charge: Permit,
    /// The resident bytes at the last measurement.
    measured: u64,
    /// How far the charge may rise above `measured` before the next measurement. `None` for a tenant with no limit.
    max_estimate: Option<u64>,
    meter: Arc<Meter>,
    faults_charged: u64,
    /// Whether the charge may be far too high by the time that the instance is idle.
    may_shrink: bool,
    /// The setting whose limit the instance has met.
    exhausted: Option<Limit>,
    /// Where memory is charged by its size, which never shrinks: the charge above which an idle instance that has freed
    /// memory is replaced. A worker is not, since it would lose its state.
    max_idle_size: Option<u64>,
    log: Arc<TenantLog>,
}

fn addresses(list: &WasmList<u8>, store: impl AsContext) -> Range<usize> {
    let range = list.as_le_slice(store.as_context()).as_ptr_range();
    range.start.expose_provenance()..range.end.expose_provenance()
}

/// Finds the linear memory from the two lists that the guest's export `layout` returns, and maps the image over it.
pub fn locate<T: AsMut<Memory>>(
    store: &mut Store<T>,
    whole: &WasmList<u8>,
    flag: &WasmList<u8>,
) -> wasmtime::Result<()> {
    let whole = addresses(whole, &*store);
    let flag = addresses(flag, &*store);
    let memory = store.data_mut().as_mut();
    ensure!(flag.len() == 1 && whole.len() == memory.image.size, "the guest's layout is not valid");
    // SAFETY: Wasmtime has checked that the list is in the memory, which so far may not outgrow the image. Only a list
    // that starts at the first byte can be as long as that.
    let linear = memory.linear.insert(unsafe { LinearMemory::map(whole.start, memory.image.clone()) }?);
    memory.interrupt_flag = linear.locate(flag);
    memory.charge_for_size();
    Ok(())
}

/// Returns the memory's current length, for [`Memory::bytes`], from the result of a later call of `layout`.
pub fn locate_again<T: AsMut<Memory>>(store: &mut Store<T>, whole: &WasmList<u8>) -> wasmtime::Result<usize> {
    let whole = addresses(whole, &*store);
    Ok(store.data_mut().as_mut().linear()?.locate(whole).end)
}

impl Memory {
    pub fn new(
        config: &config::Tenant,
        quota: &Arc<Quota>,
        log: Arc<TenantLog>,
        meter: Arc<Meter>,
        image: Arc<MemoryImage>,
        common_size: usize,
    ) -> Self {
        let is_replaceable = !*residency::IS_REPORTED && config.site.mode != Mode::Worker;
        Self {
            max_idle_size: config.limits.memory.filter(|_| is_replaceable).map(|limit| limit / 2),
            linear: None,
            reserved: image.size,
            image,
            interrupt_flag: 0..0,
            stacks: Stacks::default(),
            charge: quota.empty_permit(),
            measured: 0,
            max_estimate: config.limits.memory.map(|limit| limit / ESTIMATE_RATIO),
            meter,
            faults_charged: 0,
            may_shrink: false,
            exhausted: None,
            common_size,
            log,
        }
    }

    /// Returns the limit that the instance has run into, if any. Such an instance should be replaced.
    pub fn exhausted(&self) -> Option<Limit> {
        self.exhausted
    }

    /// Adopts the linear memory of `old`, which must be the previous state of the same store.
    pub fn take_over(&mut self, old: Self) {
        self.linear = old.linear.map(LinearMemory::with_new_fault_count);
        self.interrupt_flag = old.interrupt_flag;
        self.reserved = old.reserved;
        self.charge.set(old.meter.faults() * page_size() as u64);
        self.charge_for_size();
    }

    fn linear(&mut self) -> wasmtime::Result<&mut LinearMemory> {
        self.linear.as_mut().context("the guest has no image yet")
    }

    pub fn bytes(&mut self, length: usize) -> &[u8] {
        self.linear.as_mut().map_or(&[], |linear| linear.bytes(0..length))
    }

    /// Makes PHP ask why it was interrupted, at its next jump or call.
    pub fn interrupt(&mut self) {
        if let Some(linear) = &mut self.linear {
            linear.bytes(self.interrupt_flag.clone()).fill(1);
        }
    }

    /// Undoes all that the guest has written since it was started from its image, but for the range `kept`.
    pub fn rewind(&mut self, kept: Range<usize>) -> wasmtime::Result<()> {
        let most = self.reserved.min(ADDRESS_SPACE);
        self.may_shrink |= self.charge.amount() > self.max_estimate.unwrap_or(u64::MAX) * 2;
        let faults = self.meter.exact_faults().filter(|_| *residency::IS_REPORTED && *HUGE_PAGES_ARE_OFF);
        Ok(self.linear()?.rewind(most, kept, faults)?)
    }

    /// Charges for what has been touched. Fails with the setting to raise if that has put the tenant over a limit.
    pub fn check(&mut self) -> Result<(), Limit> {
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

    /// Whether guests could touch all of the tenant's remaining memory within one time slice.
    pub fn is_near_limit(&self) -> bool {
        self.charge.quota().unused() < NEAR_LIMIT_BYTES
    }

    /// Corrects the charge for freed pages. Call it when the instance becomes idle, since nothing measures it after
    /// that.
    pub fn settle(&mut self) {
        if self.may_shrink && self.max_idle_size.is_some_and(|most| self.measured > most) {
            self.exhausted = Some(Limit::Memory);
        }
        if self.may_shrink || self.check().is_err() {
            self.measure();
        }
    }

    fn measure(&mut self) {
        if let Some(most) = self.max_estimate {
            let stacks = if *residency::IS_REPORTED { self.stacks.resident() as u64 } else { 0 };
            self.measured = self.resident_bytes() + stacks;
            self.charge.set(self.measured);
            self.faults_charged = self.meter.faults();
            // Stack pages are freed when their threads end.
            self.may_shrink = stacks > most / 4;
        }
    }

    /// Updates the charge after growth, on a kernel that reports no page faults.
    fn charge_for_size(&mut self) {
        if !*residency::IS_REPORTED {
            self.measure();
        }
    }

    pub fn resident_bytes(&self) -> u64 {
        if !*residency::IS_REPORTED {
            return self.reserved.saturating_sub(self.common_size) as u64 + FIXED_OVERHEAD_BYTES;
        }
        self.linear.as_ref().map_or(0, |linear| linear.resident_bytes(self.reserved.min(ADDRESS_SPACE)) as u64)
    }

    fn has_room(&mut self, more: u64) -> Result<(), Limit> {
        self.charge.quota().has_room(more).inspect_err(|&setting| {
            if self.exhausted.replace(setting).is_none() {
                self.log.limit_reached(setting, "an instance needs more memory than is left");
            }
        })
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        let growth = desired.saturating_sub(current);
        // The image costs nothing until it is written to.
        if self.linear.is_none() {
            return Ok(desired <= self.image.size);
        }
        if self.charge.quota().has_room(growth as u64).is_err() {
            self.measure();
            if self.has_room(growth as u64).is_err() {
                return Ok(false);
            }
        }
        self.reserved = self.reserved.saturating_add(growth);
        self.charge_for_size();
        Ok(true)
    }

    /// The guest's code, which it cannot change, never grows a table.
    fn table_growing(&mut self, _: usize, _: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        Ok(true)
    }
}

/// Zeroes a range of the guest's memory, and returns its pages to the kernel.
pub fn discard<T: AsMut<Memory>>(mut store: StoreContextMut<T>, range: &WasmList<u8>) -> wasmtime::Result<()> {
    let range = addresses(range, &store);
    let memory = store.data_mut().as_mut();
    memory.may_shrink = true;
    let linear = memory.linear()?;
    let range = linear.locate(range);
    Ok(linear.discard(range)?)
}
