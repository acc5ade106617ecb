//! Rewrites the guest so that the host can interrupt it, whatever is in its memory.
//!
//! Wasmtime's epochs would put a check at the start of every function, which costs a tenth of PHP's time. The guest's
//! code is ours and only its memory can be hostile, so checks are needed only where work can be unbounded: at the head
//! of each loop, before each indirect call and bulk copy, and at the start of the functions that `call_graph` chooses.
//! Returning from a deep recursion passes no check, but it is bounded by the size of the stack.
//!
//! A check reads a flag in a second memory, which no store of the guest's can reach. If the host has set it, the check
//! calls a function that asks for that memory to grow. The request goes to the host's resource limiter, which may wait or trap and always
//! refuses. An import would not do, since a component may call none while it allocates for an import's result.
//! `host/src/runtime/preemption.rs` is the other half.

mod call_graph;

use anyhow::{Result, bail, ensure};
use call_graph::CallGraph;
use std::collections::BTreeSet;
use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{
    BlockType, BranchHint, BranchHints, CodeSection, Function, FunctionSection, InstructionSink, MemArg, MemorySection,
    MemoryType, Module, RawSection, TypeSection,
};
use wasmparser::{FunctionBody, Operator, Parser, Payload};

const FLAG_MEMORY: u32 = 1;

/// A function that is exported under such a name limits its own work, as `guest-shims/base/bounded.h` describes.
const BOUNDED_PREFIX: &str = "bounded-";

pub fn add_checks(module: &[u8]) -> Result<Vec<u8>> {
    let program = Program::read(module)?;
    let checked_on_entry = program.call_graph()?.functions_to_check();
    let mut code = CodeSection::new();
    let mut hints = BranchHints::new();
    for (function, body) in (program.imported_functions..).zip(&program.bodies) {
        let rewritten = program.rewrite(module, function, body, checked_on_entry.contains(&function))?;
        code.raw(&rewritten.bytes);
        if !rewritten.hints.is_empty() {
            hints.function_hints(function, rewritten.hints);
        }
    }
    let mut call_host = Function::new([]);
    call_host.instructions().i32_const(1).memory_grow(FLAG_MEMORY).drop().end();
    code.function(&call_host);

    let mut output = Module::new();
    for payload in Parser::new(0).parse_all(module) {
        match payload? {
            Payload::TypeSection(section) => {
                let mut types = TypeSection::new();
                RoundtripReencoder.parse_type_section(&mut types, section)?;
                types.ty().function([], []);
                output.section(&types);
            }
            Payload::FunctionSection(section) => {
                let mut functions = FunctionSection::new();
                RoundtripReencoder.parse_function_section(&mut functions, section)?;
                output.section(functions.function(program.types));
            }
            Payload::MemorySection(section) => {
                ensure!(section.count() == FLAG_MEMORY, "the guest must have one memory");
                let mut memories = MemorySection::new();
                RoundtripReencoder.parse_memory_section(&mut memories, section)?;
                memories.memory(MemoryType {
                    minimum: 1,
                    maximum: Some(1),
                    memory64: false,
                    shared: false,
                    page_size_log2: None,
                });
                output.section(&memories);
            }
            Payload::CodeSectionStart { .. } => _ = output.section(&hints).section(&code),
            other => {
                if let Some((id, range)) = other.as_section() {
                    output.section(&RawSection { id, data: &module[range] });
                }
            }
        }
    }
    Ok(output.finish())
}

/// Whether the memory's contents decide how long the operator takes: which function it calls, or how much it writes.
fn is_unbounded(operator: &Operator) -> bool {
    matches!(operator, Operator::CallIndirect { .. } | Operator::MemoryCopy { .. } | Operator::MemoryFill { .. })
}

#[derive(Default)]
struct Program<'a> {
    types: u32,
    imported_functions: u32,
    defined_functions: u32,
    bounded: BTreeSet<u32>,
    bodies: Vec<FunctionBody<'a>>,
}

#[derive(Default)]
struct Rewritten {
    bytes: Vec<u8>,
    hints: Vec<BranchHint>,
}

impl<'a> Program<'a> {
    fn read(module: &'a [u8]) -> Result<Self> {
        let mut program = Self::default();
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::TypeSection(section) => program.types = section.count(),
                // The guest imports nothing but functions.
                Payload::ImportSection(section) => program.imported_functions = section.count(),
                Payload::FunctionSection(section) => program.defined_functions = section.count(),
                Payload::ExportSection(section) => {
                    let bounded =
                        section.into_iter().flatten().filter(|export| export.name.starts_with(BOUNDED_PREFIX));
                    program.bounded = bounded.map(|export| export.index).collect();
                }
                Payload::CodeSectionEntry(body) => program.bodies.push(body),
                _ => {}
            }
        }
        Ok(program)
    }

    fn call_graph(&self) -> Result<CallGraph> {
        let mut graph = CallGraph::default();
        for (function, body) in (self.imported_functions..).zip(&self.bodies) {
            graph.add_function(function, body.as_bytes().len() as u64);
            for operator in body.get_operators_reader()? {
                match operator? {
                    other
                        if self.bounded.contains(&function)
                            && (is_unbounded(&other) || matches!(other, Operator::Call { .. })) =>
                    {
                        bail!("function {function} is marked as bounded, but has {other:?}")
                    }
                    Operator::Call { function_index } => graph.add_call(function, function_index),
                    other @ (Operator::ReturnCall { .. }
                    | Operator::ReturnCallIndirect { .. }
                    | Operator::CallRef { .. }
                    | Operator::ReturnCallRef { .. }) => bail!("the call graph does not account for {other:?}"),
                    _ => {}
                }
            }
        }
        Ok(graph)
    }

    fn rewrite(&self, module: &[u8], function: u32, body: &FunctionBody, checks_entry: bool) -> Result<Rewritten> {
        if self.bounded.contains(&function) {
            return Ok(Rewritten { bytes: body.as_bytes().to_vec(), hints: Vec::new() });
        }
        let mut operators = body.get_operators_reader()?;
        let locals = &module[body.range().start..operators.original_position()];
        let mut rewritten = Rewritten { bytes: locals.to_vec(), hints: Vec::new() };
        if checks_entry {
            self.write_check(&mut rewritten)?;
        }
        while !operators.eof() {
            let (operator, start) = operators.read_with_offset()?;
            if is_unbounded(&operator) {
                self.write_check(&mut rewritten)?;
            }
            rewritten.bytes.extend(&module[start..operators.original_position()]);
            if matches!(operator, Operator::Loop { .. }) {
                self.write_check(&mut rewritten)?;
            }
        }
        Ok(rewritten)
    }

    /// Cranelift cannot hoist the load out of a loop, since the branch's call leads back to it.
    fn write_check(&self, output: &mut Rewritten) -> Result<()> {
        let flag = MemArg { offset: 0, align: 2, memory_index: FLAG_MEMORY };
        InstructionSink::new(&mut output.bytes).i32_const(0).i32_load(flag);
        output.hints.push(BranchHint { branch_func_offset: output.bytes.len().try_into()?, branch_hint_value: 0 });
        // This is the function that `add_checks` appends. In line, its constants would each take a register.
        let call_host = self.imported_functions + self.defined_functions;
        InstructionSink::new(&mut output.bytes).if_(BlockType::Empty).call(call_host).end();
        Ok(())
    }
}
