//! Splits the linked guest into its code, as a component, and its initial memory, which the host maps.

use anyhow::{Context, Result, bail};
use std::path::Path;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};
use wasm_encoder::{Module, RawSection};
use wasmparser::{DataKind, Operator, Parser, Payload};

const WASM_PAGE: usize = 1 << 16;

pub struct Split {
    pub component: Vec<u8>,
    /// All of the memory, before any code has run.
    pub blank_image: Vec<u8>,
    /// How many bytes at the start of the memory all images share: the linker's stack, then the read-only data.
    pub constant_bytes: usize,
}

pub fn split(guest: &[u8], wit: &Path) -> Result<Split> {
    let mut code = Module::new();
    let mut blank_image = Vec::new();
    let mut first_data_end = None;
    for payload in Parser::new(0).parse_all(guest) {
        let payload = payload?;
        if let Payload::MemorySection(section) = &payload {
            let memory = section.clone().into_iter().next().context("the guest has no memory")??;
            blank_image = vec![0; usize::try_from(memory.initial)? * WASM_PAGE];
        }
        match payload {
            Payload::DataSection(section) => {
                for segment in section {
                    let segment = segment?;
                    let DataKind::Active { offset_expr, .. } = segment.kind else {
                        bail!("the guest has passive data")
                    };
                    let start = constant(&offset_expr)? as usize;
                    blank_image[start..][..segment.data.len()].copy_from_slice(segment.data);
                    first_data_end.get_or_insert(start + segment.data.len());
                }
            }
            Payload::DataCountSection { .. } => {}
            other => {
                if let Some((id, range)) = other.as_section() {
                    code.section(&RawSection { id, data: &guest[range] });
                }
            }
        }
    }
    let constant_bytes = first_data_end.unwrap_or(0) / WASM_PAGE * WASM_PAGE;
    Ok(Split { component: component_of(code.finish(), wit)?, blank_image, constant_bytes })
}

fn component_of(mut module: Vec<u8>, wit: &Path) -> Result<Vec<u8>> {
    let mut resolve = wit_parser::Resolve::new();
    let (package, _) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some("guest"))?;
    wit_component::embed_component_metadata(&mut module, &resolve, world, wit_component::StringEncoding::UTF8)?;
    wit_component::ComponentEncoder::default()
        .module(&module)
        .context("the guest needs an import that wit/ lacks. If it is WASI's, a libc function wants a shim")?
        .encode()
}

/// Wraps a WASI preview 1 module as a command component, with the standard adapter. Fibers are the component model's
/// threads, which a plain module cannot have.
pub fn command_of(module: &[u8]) -> Result<Vec<u8>> {
    let encoder = wit_component::ComponentEncoder::default().module(module)?;
    encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER)?.encode()
}

/// The value of an expression that is one `i32.const`.
pub fn constant(expression: &wasmparser::ConstExpr) -> Result<u32> {
    match expression.get_operators_reader().read()? {
        Operator::I32Const { value } => Ok(value.cast_unsigned()),
        other => bail!("the linker wrote {other:?} for an address"),
    }
}
