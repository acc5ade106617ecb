//! The memory that an instance starts with. Instances map it copy-on-write, and so share what they do not change.

use crate::capability::State;
use wasm_encoder::{ConstExpr, DataSection, ExportKind, ExportSection, MemorySection, MemoryType};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::error::Context;
use wasmtime::{Engine, Module, Result};

const WASM_PAGE: usize = 1 << 16;

pub struct Image {
    /// The guest's code, linked with this memory.
    pub(super) guest: InstancePre<State>,
    /// How far its data goes.
    pub(super) data_bytes: usize,
    /// Data that its module lacks, with its address.
    pub(super) late_data: Option<(usize, &'static [u8])>,
}

impl Image {
    /// `module` has no code, and exports a memory that may have data all over.
    pub fn of_module(linker: &Linker<State>, code: &Component, module: &Module) -> Result<Self> {
        let pages = module.get_export("memory").and_then(|export| export.memory().map(|memory| memory.minimum()));
        let data_bytes = usize::try_from(pages.context("an image has no memory")?)? * WASM_PAGE;
        let mut linker = linker.clone();
        linker.root().module("image", module)?;
        Ok(Self { guest: linker.instantiate_pre(code)?, data_bytes, late_data: None })
    }

    /// The same image, for instances that are not pooled. Wasmtime would first copy all its data to a file of its own.
    pub fn mapped_from(&self, linker: &Linker<State>, code: &Component, data: (usize, &'static [u8])) -> Result<Self> {
        let empty = compile(linker.engine(), &[], self.data_bytes / WASM_PAGE)?;
        Ok(Self { late_data: Some(data), ..Self::of_module(linker, code, &empty)? })
    }

    pub fn of_memory(linker: &Linker<State>, code: &Component, memory: &[u8]) -> Result<Self> {
        static ZEROES: [u8; WASM_PAGE] = [0; WASM_PAGE];
        let data_bytes =
            memory.chunks(WASM_PAGE).rposition(|page| page != ZEROES).map_or(0, |last| last + 1) * WASM_PAGE;
        let module = compile(linker.engine(), &memory[..data_bytes], memory.len() / WASM_PAGE)?;
        // Otherwise the first request would pay for this.
        module.initialize_copy_on_write_image()?;
        Ok(Self { data_bytes, ..Self::of_module(linker, code, &module)? })
    }
}

fn compile(engine: &Engine, data: &[u8], pages: usize) -> Result<Module> {
    let memory =
        MemoryType { minimum: pages as u64, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let mut module = wasm_encoder::Module::new();
    module.section(MemorySection::new().memory(memory));
    module.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
    module.section(DataSection::new().active(0, &ConstExpr::i32_const(0), data.iter().copied()));
    Module::from_binary(engine, module.as_slice())
}
