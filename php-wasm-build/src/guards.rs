//! Rewrites the linked guest to add two safeguards that WebAssembly lacks.
//!
//! C's stack lives in linear memory, where no guard page can end it. PHP checks most of its recursion but not all, and
//! an overrun would silently write on the heap. So each place that lowers the stack pointer gets a comparison with the
//! variable `stack_floor`, and traps below it.
//!
//! A bulk copy or fill cannot be interrupted. So each becomes a call into `guest-shims/libc/bulk.c`, which works in
//! chunks.

use anyhow::{Context, Result};
use std::collections::HashMap;
use wasm_encoder::{BlockType, CodeSection, InstructionSink, MemArg, Module, RawSection};
use wasmparser::{BinaryReader, CodeSectionReader, FunctionBody, Operator, Parser, Payload};

/// The index of the stack pointer, which wasm-ld always makes the first global.
const STACK_POINTER: u32 = 0;

pub fn add(linked: &[u8]) -> Result<Vec<u8>> {
    let guards = Guards::find(linked)?;
    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(linked) {
        let payload = payload?;
        if let Payload::CodeSectionStart { range, .. } = payload {
            let mut code = CodeSection::new();
            let bodies = CodeSectionReader::new(BinaryReader::new(&linked[range.clone()], range.start))?;
            for (function, body) in (guards.imported_functions..).zip(bodies) {
                code.raw(&guards.rewrite(linked, function, &body?)?);
            }
            module.section(&code);
        } else if let Some((id, range)) = payload.as_section() {
            module.section(&RawSection { id, data: &linked[range] });
        }
    }
    Ok(module.finish())
}

struct Guards {
    imported_functions: u32,
    stack_floor: MemArg,
    bulk_copy: u32,
    bulk_fill: u32,
    /// The functions that `bulk_copy` and `bulk_fill` call for large sizes. Only these keep the bulk instructions.
    bulk_helpers: [u32; 2],
}

impl Guards {
    fn find(linked: &[u8]) -> Result<Self> {
        let mut imported_functions = 0;
        let mut globals = Vec::new();
        let mut exports = HashMap::new();
        for payload in Parser::new(0).parse_all(linked) {
            match payload? {
                // The guest imports nothing but functions.
                Payload::ImportSection(section) => imported_functions = section.count(),
                Payload::GlobalSection(section) => globals = section.into_iter().collect::<Result<_, _>>()?,
                Payload::ExportSection(section) => {
                    exports = section.into_iter().flatten().map(|export| (export.name, export.index)).collect();
                }
                _ => {}
            }
        }
        let index = |name| exports.get(name).copied().with_context(|| format!("the guest does not export `{name}`"));
        // The linker exports a variable as a global that holds its address.
        let floor = globals.get(index("stack_floor")? as usize).context("`stack_floor` is no variable")?;
        Ok(Self {
            imported_functions,
            stack_floor: MemArg {
                offset: crate::component::constant(&floor.init_expr)?.into(),
                align: 2,
                memory_index: 0,
            },
            bulk_copy: index("bulk_copy")?,
            bulk_fill: index("bulk_fill")?,
            bulk_helpers: [index("bulk_copy_large")?, index("bulk_fill_large")?],
        })
    }

    fn rewrite(&self, linked: &[u8], function: u32, body: &FunctionBody) -> Result<Vec<u8>> {
        let is_bulk_helper = self.bulk_helpers.contains(&function);
        let mut operators = body.get_operators_reader()?;
        let mut rewritten = linked[body.range().start..operators.original_position()].to_vec();
        let mut follows_addition = false;
        while !operators.eof() {
            let (operator, start) = operators.read_with_offset()?;
            let mut sink = InstructionSink::new(&mut rewritten);
            match operator {
                Operator::MemoryCopy { .. } if !is_bulk_helper => _ = sink.call(self.bulk_copy),
                Operator::MemoryFill { .. } if !is_bulk_helper => _ = sink.call(self.bulk_fill),
                // A store that follows an addition is an epilogue. It only raises the pointer, so it needs no check.
                Operator::GlobalSet { global_index: STACK_POINTER } if !follows_addition => {
                    sink.global_set(STACK_POINTER).global_get(STACK_POINTER).i32_const(0).i32_load(self.stack_floor);
                    sink.i32_lt_u().if_(BlockType::Empty).unreachable().end();
                }
                _ => rewritten.extend(&linked[start..operators.original_position()]),
            }
            follows_addition = matches!(operator, Operator::I32Add);
        }
        Ok(rewritten)
    }
}
