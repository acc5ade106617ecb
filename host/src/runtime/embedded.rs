//! The compiled guest and its blank image, which are mapped straight from this program's file.
//!
//! Copying them out would take most of `kraal run`'s start-up time, and cost 100 MB that no two processes share.

#![allow(unsafe_code, reason = "machine code is trusted, and has to be made executable")]

use crate::memory::{MemoryImage, Part};
use bytes::Bytes;
use rustix::mm::{MprotectFlags, mprotect};
use std::fs::{self, File};
use std::io::Read;
use std::ptr::NonNull;
use std::sync::OnceLock;
use wasmtime::component::Component;
use wasmtime::error::Context;
use wasmtime::{CustomCodeMemory, Engine, Result};

/// The guest that the `kraal` program has embedded. The program passes it in, so that this crate builds without PHP.
pub struct EmbeddedGuest {
    /// The component as machine code, for each level of the processor's instructions, the fastest first. Each starts at
    /// a page boundary, and so does `blank_image`.
    pub code: Vec<&'static [u8]>,
    pub blank_image: &'static [u8],
    /// The length of the prefix of the blank image that is the same in every image.
    pub constant_bytes: usize,
    /// A hash of the guest. An image made by another build would load without an error and then misbehave.
    pub build: &'static str,
    /// The component and then the command line's module, compressed with the blank image as the dictionary.
    pub modules: &'static [u8],
    pub component_bytes: usize,
    /// What `kraal --version` prints.
    pub versions: &'static str,
}

static GUEST: OnceLock<EmbeddedGuest> = OnceLock::new();

impl EmbeddedGuest {
    /// Makes this the guest of the process.
    ///
    /// # Safety
    ///
    /// `code` is run as it is. This version of Wasmtime must have compiled it.
    pub unsafe fn install(self) {
        GUEST.get_or_init(|| self);
    }

    pub(crate) fn get() -> &'static Self {
        GUEST.get().expect("the program installs its guest first")
    }
}

/// Loads the guest's code without copying it. The engine must have [`InPlace`] as its code memory.
pub fn code(engine: &Engine) -> Result<Component> {
    // SAFETY: `install` was promised that this version of Wasmtime compiled it, and nothing changes or frees a static.
    fastest(|code| unsafe { Component::deserialize_raw(engine, NonNull::from(code)) })
}

/// Loads a copy of the guest's code, since perf uses a symbol map only for code that is not backed by a file.
pub fn copy_of_code(engine: &Engine) -> Result<Component> {
    // SAFETY: `install` was promised that this version of Wasmtime compiled it.
    fastest(|code| unsafe { Component::deserialize(engine, code) })
}

/// Wasmtime refuses code that uses an instruction which this processor lacks.
fn fastest(load: impl Fn(&'static [u8]) -> Result<Component>) -> Result<Component> {
    let (baseline, faster) = EmbeddedGuest::get().code.split_last().context("the program has no guest")?;
    faster.iter().find_map(|code| load(code).ok()).map_or_else(|| load(baseline), Ok)
}

pub fn blank_image() -> Result<MemoryImage> {
    let bytes = EmbeddedGuest::get().blank_image;
    let maps = fs::read_to_string("/proc/self/maps")?;
    let file = File::open("/proc/self/exe")?;
    let offset = maps.lines().find_map(|line| offset_in(line, bytes.as_ptr().addr() as u64));
    let offset = offset.context("/proc/self/maps does not show this program")?;
    let part = Part { address: 0, file: file.into(), offset, bytes: Bytes::from_static(bytes) };
    Ok(MemoryImage::new(bytes.len(), vec![part]))
}

/// The files that `kraal export` writes, with their names. The first two are what `KRAAL_GUEST` takes.
pub fn exported_files() -> std::io::Result<[(&'static str, Vec<u8>); 3]> {
    let guest = EmbeddedGuest::get();
    let mut component = Vec::new();
    zstd::Decoder::with_ref_prefix(guest.modules, guest.blank_image)?.read_to_end(&mut component)?;
    let command = component.split_off(guest.component_bytes);
    Ok([("guest.wasm", component), ("blank-image", guest.blank_image.to_vec()), ("php-cli.wasm", command)])
}

/// The offset of `address` in its file, if this line of `/proc/self/maps` covers the address.
fn offset_in(line: &str, address: u64) -> Option<u64> {
    let mut fields = line.split([' ', '-']).map(|field| u64::from_str_radix(field, 16).ok());
    let (start, end) = (fields.next()??, fields.next()??);
    let offset = u64::from_str_radix(line.split(' ').nth(2)?, 16).ok()?;
    (start..end).contains(&address).then(|| offset + address - start)
}

/// Lets Wasmtime make the embedded code executable where it is mapped.
pub struct InPlace;

fn protect(start: *const u8, length: usize, flags: MprotectFlags) -> Result<()> {
    // SAFETY: Wasmtime passes whole pages of code that it owns or of the embedded guest, and they stay readable.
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
