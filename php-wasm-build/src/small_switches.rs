//! Rewrites each small `br_table` as a few comparisons.
//!
//! LLVM makes a table of any `switch` with two cases, and of many a chain of `if`s, and leaves it to the engine to do
//! better. Cranelift does not: it emits an indirect jump, which is slower and harder to predict.

use anyhow::Result;
use wasm_encoder::{CodeSection, Encode, InstructionSink, Module, RawSection, ValType};
use wasmparser::{BinaryReader, BrTable, CodeSectionReader, FunctionBody, Operator, Parser, Payload};

const MAX_COMPARISONS: usize = 4;

pub fn rewrite(module: &[u8]) -> Result<Vec<u8>> {
    let mut parameters_of_types = Vec::new();
    let mut function_types = Vec::new();
    let mut output = Module::new();
    for payload in Parser::new(0).parse_all(module) {
        let payload = payload?;
        match &payload {
            Payload::TypeSection(section) => {
                for function_type in section.clone().into_iter_err_on_gc_types() {
                    parameters_of_types.push(u32::try_from(function_type?.params().len())?);
                }
            }
            Payload::FunctionSection(section) => {
                function_types = section.clone().into_iter().collect::<Result<_, _>>()?
            }
            Payload::CodeSectionStart { range, .. } => {
                let mut code = CodeSection::new();
                let bodies = CodeSectionReader::new(BinaryReader::new(&module[range.clone()], range.start))?;
                for (body, function_type) in bodies.into_iter().zip(&function_types) {
                    code.raw(&rewrite_function(module, &body?, parameters_of_types[*function_type as usize])?);
                }
                output.section(&code);
                continue;
            }
            _ => {}
        }
        if let Some((id, range)) = payload.as_section() {
            output.section(&RawSection { id, data: &module[range] });
        }
    }
    Ok(output.finish())
}

/// The function gets one more local, for the index.
fn rewrite_function(module: &[u8], body: &FunctionBody, parameters: u32) -> Result<Vec<u8>> {
    let groups = body.get_locals_reader()?;
    let mut operators = body.get_operators_reader()?;
    let mut bytes = Vec::new();
    (groups.get_count() + 1).encode(&mut bytes);
    bytes.extend(&module[groups.original_position()..operators.original_position()]);
    1u32.encode(&mut bytes);
    ValType::I32.encode(&mut bytes);
    let mut index = parameters;
    for group in groups {
        index += group?.0;
    }

    while !operators.eof() {
        let (operator, start) = operators.read_with_offset()?;
        if let Operator::BrTable { targets } = operator
            && let runs = runs_of(&targets)?
            && runs.len() <= MAX_COMPARISONS
        {
            let mut sink = InstructionSink::new(&mut bytes);
            sink.local_set(index);
            for Run { first, length, label } in runs {
                sink.local_get(index).i32_const(first);
                match length {
                    1 => sink.i32_eq(),
                    _ => sink.i32_sub().i32_const(length).i32_lt_u(),
                };
                sink.br_if(label);
            }
            sink.br(targets.default());
        } else {
            bytes.extend(&module[start..operators.original_position()]);
        }
    }
    Ok(bytes)
}

/// Consecutive indexes that have the same target.
struct Run {
    first: i32,
    length: i32,
    label: u32,
}

/// Those that lead to the default are left out.
fn runs_of(table: &BrTable) -> Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    for (first, label) in (0..).zip(table.targets()) {
        let label = label?;
        match runs.last_mut() {
            Some(last) if last.label == label => last.length += 1,
            _ => runs.push(Run { first, length: 1, label }),
        }
    }
    runs.retain(|run| run.label != table.default());
    Ok(runs)
}
