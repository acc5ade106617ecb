//! Lets the guest return pages of its memory to the kernel.

use crate::memory::{self, Memory};
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, WasmList};

/// Linked by hand, since generated bindings would copy the range.
pub fn add_to_linker<T: AsMut<Memory> + 'static>(linker: &mut Linker<T>) -> wasmtime::Result<()> {
    let discard = |store: StoreContextMut<T>, (range,): (WasmList<u8>,)| memory::discard(store, &range);
    linker.instance("kraal:guest/pages")?.func_wrap("discard", discard)
}
