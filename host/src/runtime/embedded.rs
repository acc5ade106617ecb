//! The compiled guest, which runs from where it lies in this program's file.
//!
//! Copying it out would take most of the time that `kraal run` needs to start, and would be 100 MB that no two processes
//! share.

#![allow(unsafe_code, reason = "machine code is trusted, and has to be made executable")]

use rustix::mm::{MprotectFlags, mprotect};
use std::ptr::NonNull;
use wasmtime::component::Component;
use wasmtime::{CustomCodeMemory, Engine, Module, Result};

/// The largest page size in use.
#[repr(C, align(65536))]
struct PageAligned<T: ?Sized>(T);

static GUEST: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/guest.cwasm")));
static BLANK_IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/blank-image.cwasm")));

/// The blank image's data, and its address in an instance's memory.
pub fn blank_data() -> (usize, &'static [u8]) {
    let (address, range): (_, std::ops::Range<usize>) = include!(concat!(env!("OUT_DIR"), "/placement.rs"));
    (address, &BLANK_IMAGE.0[range])
}

/// The engine must have [`InPlace`] as its code memory.
pub fn load(engine: &Engine) -> Result<(Component, Module)> {
    // SAFETY: the build script compiled both with this version of Wasmtime, and nothing changes or frees a static.
    unsafe {
        Ok((
            Component::deserialize_raw(engine, NonNull::from(&GUEST.0))?,
            Module::deserialize_raw(engine, NonNull::from(&BLANK_IMAGE.0))?,
        ))
    }
}

pub struct InPlace;

fn protect(start: *const u8, length: usize, flags: MprotectFlags) -> Result<()> {
    // SAFETY: Wasmtime passes whole pages of code that it owns or of `GUEST`, and they stay readable.
    Ok(unsafe { mprotect(start.cast_mut().cast(), length, MprotectFlags::READ | flags) }?)
}

impl CustomCodeMemory for InPlace {
    fn required_alignment(&self) -> usize {
        rustix::param::page_size()
    }

    fn publish_executable(&self, start: *const u8, length: usize) -> Result<()> {
        protect(start, length, MprotectFlags::EXEC)
    }

    fn unpublish_executable(&self, start: *const u8, length: usize) -> Result<()> {
        protect(start, length, MprotectFlags::empty())
    }
}
