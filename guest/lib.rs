//! The guest that `build.rs` has built, as data in the program's file.
//!
//! It is a crate of its own so that only the `kraal` program waits for PHP's build. The bytes are behind functions that
//! are never inlined, which keeps a second copy of them out of the crate's metadata.

/// Aligned to the largest page size in use, so that the host can map the bytes from the program's file.
#[repr(C, align(65536))]
struct PageAligned<T: ?Sized>(T);

pub const CONSTANT_BYTES: usize = include!(concat!(env!("OUT_DIR"), "/constant-bytes"));
pub const COMPONENT_BYTES: usize = include!(concat!(env!("OUT_DIR"), "/component-bytes"));
pub const BUILD: &str = env!("GUEST_BUILD");
pub const VERSIONS: &str =
    concat!(env!("CARGO_PKG_VERSION"), "\nPHP ", env!("PHP_VERSION"), "\nWasmtime ", env!("WASMTIME_VERSION"));

macro_rules! page_aligned {
    ($file:literal) => {{
        static BYTES: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/", $file)));
        &BYTES.0
    }};
}

/// The machine code for each level of the processor's instructions, the fastest first.
#[inline(never)]
pub fn code() -> Vec<&'static [u8]> {
    vec![
        #[cfg(target_arch = "x86_64")]
        page_aligned!("x86-64-v3.cwasm"),
        page_aligned!("baseline.cwasm"),
    ]
}

#[inline(never)]
pub fn blank_image() -> &'static [u8] {
    page_aligned!("blank-image")
}

#[inline(never)]
pub fn modules() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/modules.zst"))
}
