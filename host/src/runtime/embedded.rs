//! The compiled guest and its blank image, which are used from where they lie in this program's file.
//!
//! Copying them out would take most of the time that `kraal run` needs to start, and would be 100 MB that no two processes
//! share.

#![allow(unsafe_code, reason = "machine code is trusted, and has to be made executable")]

use crate::capability::memory::{Image, Part};
use bytes::Bytes;
use rustix::mm::{MprotectFlags, mprotect};
use std::fs::{self, File};
use std::io::Read;
use std::ptr::NonNull;
use wasmtime::component::Component;
use wasmtime::error::Context;
use wasmtime::{CustomCodeMemory, Engine, Result};

/// The largest page size in use.
#[repr(C, align(65536))]
struct PageAligned<T: ?Sized>(T);

static GUEST: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/guest.cwasm")));
static BLANK_IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/blank-image")));

/// How much of the blank image's start is the same in every image.
pub const CONSTANT_BYTES: usize = include!(concat!(env!("OUT_DIR"), "/constant-bytes"));

/// A hash of the guest. An image of another would run without complaint, and wrongly.
pub const BUILD: &str = env!("GUEST_BUILD");

/// The engine must have [`InPlace`] as its code memory.
pub fn code(engine: &Engine) -> Result<Component> {
    // SAFETY: the build script compiled it with this version of Wasmtime, and nothing changes or frees a static.
    unsafe { Component::deserialize_raw(engine, NonNull::from(&GUEST.0)) }
}

/// perf looks for names in a map only if the code is in no file.
pub fn copy_of_code(engine: &Engine) -> Result<Component> {
    // SAFETY: the build script compiled it with this version of Wasmtime.
    unsafe { Component::deserialize(engine, &GUEST.0) }
}

pub fn blank_image() -> Result<Image> {
    let (maps, file) = (fs::read_to_string("/proc/self/maps")?, File::open("/proc/self/exe")?);
    let offset = maps.lines().find_map(|line| offset_in(line, BLANK_IMAGE.0.as_ptr().addr() as u64));
    let offset = offset.context("/proc/self/maps does not show this program")?;
    let part = Part { address: 0, file: file.into(), offset, bytes: Bytes::from_static(&BLANK_IMAGE.0) };
    Ok(Image::new(BLANK_IMAGE.0.len(), vec![part]))
}

/// Each with its name. The first two are what `KRAAL_GUEST` takes.
pub fn exported_files() -> std::io::Result<[(&'static str, Vec<u8>); 3]> {
    let (packed, mut component) = (include_bytes!(concat!(env!("OUT_DIR"), "/modules.zst")), Vec::new());
    zstd::Decoder::with_ref_prefix(&packed[..], &BLANK_IMAGE.0)?.read_to_end(&mut component)?;
    let command = component.split_off(env!("COMPONENT_BYTES").parse().map_err(std::io::Error::other)?);
    Ok([("guest.wasm", component), ("blank-image", BLANK_IMAGE.0.to_vec()), ("php-cli.wasm", command)])
}

/// Where an address is in its file, if this line of `maps` has it.
fn offset_in(line: &str, address: u64) -> Option<u64> {
    let mut fields = line.split([' ', '-']).map(|field| u64::from_str_radix(field, 16).ok());
    let (start, end) = (fields.next()??, fields.next()??);
    let offset = u64::from_str_radix(line.split(' ').nth(2)?, 16).ok()?;
    (start..end).contains(&address).then(|| offset + address - start)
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
