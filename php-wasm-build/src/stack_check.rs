//! Makes an overrun of a shadow stack trap.
//!
//! C's stack lives in linear memory, where no guard page can end it. PHP checks most of its recursion but not all (it
//! frees nested values unchecked), and an overrun would silently write on the heap. So each place that lowers the stack
//! pointer gets a comparison with the variable `stack_floor`.

use anyhow::{Context, Result};
use wasm_encoder::{BlockType, CodeSection, InstructionSink, MemArg, Module, RawSection};
use wasmparser::{BinaryReader, CodeSectionReader, FunctionBody, Operator, Parser, Payload};

/// wasm-ld always makes it the first global.
const STACK_POINTER: u32 = 0;

pub fn add(linked: &[u8]) -> Result<Vec<u8>> {
    let mut check = Vec::new();
    let floor = MemArg { offset: floor_address(linked)?.into(), align: 2, memory_index: 0 };
    let mut sink = InstructionSink::new(&mut check);
    sink.global_get(STACK_POINTER).i32_const(0).i32_load(floor).i32_lt_u().if_(BlockType::Empty).unreachable().end();

    let mut module = Module::new();
    for payload in Parser::new(0).parse_all(linked) {
        let payload = payload?;
        if let Payload::CodeSectionStart { range, .. } = payload {
            let mut code = CodeSection::new();
            for body in CodeSectionReader::new(BinaryReader::new(&linked[range.clone()], range.start))? {
                code.raw(&with_checks(linked, &body?, &check)?);
            }
            module.section(&code);
        } else if let Some((id, range)) = payload.as_section() {
            module.section(&RawSection { id, data: &linked[range] });
        }
    }
    Ok(module.finish())
}

fn with_checks(linked: &[u8], body: &FunctionBody, check: &[u8]) -> Result<Vec<u8>> {
    let mut rewritten = Vec::new();
    let mut copied_to = body.range().start;
    let mut operators = body.get_operators_reader()?;
    let mut follows_addition = false;
    while !operators.eof() {
        let operator = operators.read()?;
        // An addition is an epilogue, which only raises the pointer.
        if matches!(operator, Operator::GlobalSet { global_index: STACK_POINTER }) && !follows_addition {
            rewritten.extend(&linked[copied_to..operators.original_position()]);
            rewritten.extend(check);
            copied_to = operators.original_position();
        }
        follows_addition = matches!(operator, Operator::I32Add);
    }
    rewritten.extend(&linked[copied_to..body.range().end]);
    Ok(rewritten)
}

/// The linker exports a variable as a global that holds its address.
fn floor_address(linked: &[u8]) -> Result<u32> {
    let mut globals = Vec::new();
    let mut exported = None;
    for payload in Parser::new(0).parse_all(linked) {
        match payload? {
            Payload::GlobalSection(section) => globals = section.into_iter().collect::<Result<_, _>>()?,
            Payload::ExportSection(section) => {
                exported = section.into_iter().flatten().find(|export| export.name == "stack_floor");
            }
            _ => {}
        }
    }
    let global = exported.and_then(|export| globals.get(export.index as usize)).context("no `stack_floor` exported")?;
    crate::component::constant(&global.init_expr)
}
