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

#[inline(never)]
pub fn code() -> &'static [u8] {
    static CODE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/guest.cwasm")));
    &CODE.0
}

#[inline(never)]
pub fn blank_image() -> &'static [u8] {
    static IMAGE: &PageAligned<[u8]> = &PageAligned(*include_bytes!(concat!(env!("OUT_DIR"), "/blank-image")));
    &IMAGE.0
}

#[inline(never)]
pub fn modules() -> &'static [u8] {
    include_bytes!(concat!(env!("OUT_DIR"), "/modules.zst"))
}
