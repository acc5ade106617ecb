//! Splits the linked guest into code, a component that is compiled once, and memory, a module with only data.

use anyhow::{Context, Result, bail};
use std::path::Path;
use wasm_encoder::reencode::{self, Reencode, ReencodeComponent, RoundtripReencoder, component_utils};
use wasm_encoder::{
    Component, ComponentImportSection, ComponentSectionId, ComponentTypeRef, ConstExpr, CoreTypeSection, DataSection,
    ExportKind, ExportSection, ImportSection, InstanceSection, MemorySection, MemoryType, Module, ModuleArg,
    ModuleSection, ModuleType, RawSection,
};
use wasmparser::{DataKind, Instance, Operator, Parser, Payload};

type Error = reencode::Error<anyhow::Error>;

fn memory_type(pages: u64) -> MemoryType {
    MemoryType { minimum: pages, maximum: None, memory64: false, shared: false, page_size_log2: None }
}

/// Returns a component that imports a core module as `image`, and the image of the memory before any code has run.
///
/// wit-component refuses a main module that imports its memory, so it gets an ordinary one and we edit its output.
pub fn split(mut guest: Vec<u8>, wit: &Path) -> Result<(Vec<u8>, Vec<u8>)> {
    let mut resolve = wit_parser::Resolve::new();
    let (package, _) = resolve.push_dir(wit)?;
    let world = resolve.select_world(&[package], Some("guest"))?;
    wit_component::embed_component_metadata(&mut guest, &resolve, world, wit_component::StringEncoding::UTF8)?;
    let ordinary = wit_component::ComponentEncoder::default()
        .module(&guest)
        .context("the guest needs an import that wit/ lacks. If it is WASI's, a libc function wants a shim")?
        .encode()?;

    // The image becomes core type 0, core module 0 and core instance 0. `Splitter` moves the others up by one.
    let mut component = Component::new();
    let mut types = CoreTypeSection::new();
    types.ty().module(ModuleType::new().export("memory", memory_type(0).into()));
    component.section(&types);
    component.section(ComponentImportSection::new().import("image", ComponentTypeRef::Module(0)));
    component.section(InstanceSection::new().instantiate::<_, &str>(0, []));
    let mut splitter = Splitter { image: None };
    splitter.parse_component(&mut component, Parser::new(0), &ordinary).map_err(anyhow::Error::msg)?;
    Ok((component.finish(), splitter.image.context("the component has no module")?.finish()))
}

/// The value of an expression that is one `i32.const`.
pub fn constant(expression: &wasmparser::ConstExpr) -> Result<u32> {
    match expression.get_operators_reader().read()? {
        Operator::I32Const { value } => Ok(value.cast_unsigned()),
        other => bail!("the linker wrote {other:?} for an address"),
    }
}

/// Returns a module's code, importing its memory, and that memory with its data. Data left with the code would
/// overwrite the image at each instantiation.
fn separate(bytes: &[u8]) -> Result<(Module, Module)> {
    let (mut code, mut image) = (Module::new(), Module::new());
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::ImportSection(section) => {
                let mut imports = ImportSection::new();
                RoundtripReencoder.parse_import_section(&mut imports, section)?;
                code.section(imports.import("env", "memory", memory_type(0)));
            }
            Payload::MemorySection(section) => {
                let memory = section.into_iter().next().context("the guest has no memory")??;
                image.section(MemorySection::new().memory(memory_type(memory.initial)));
                image.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
            }
            Payload::DataSection(section) => {
                let mut data = DataSection::new();
                for segment in section {
                    let segment = segment?;
                    let DataKind::Active { offset_expr, .. } = segment.kind else {
                        bail!("the guest has passive data")
                    };
                    let offset = ConstExpr::i32_const(constant(&offset_expr)?.cast_signed());
                    data.active(0, &offset, segment.data.iter().copied());
                }
                image.section(&data);
            }
            Payload::DataCountSection { .. } => {}
            other => {
                if let Some((id, range)) = other.as_section() {
                    code.section(&RawSection { id, data: &bytes[range] });
                }
            }
        }
    }
    Ok((code, image))
}

/// Where the compiled form of an image has the memory's pages, as they are.
pub struct Placement {
    pub offset: usize,
    pub address: usize,
    pub length: usize,
}

pub fn locate_data(image: &[u8], compiled: &[u8]) -> Result<Placement> {
    const PAGE: usize = 4096;
    let mut segments = Vec::new();
    for payload in Parser::new(0).parse_all(image) {
        let Payload::DataSection(section) = payload? else { continue };
        for segment in section {
            let segment = segment?;
            let DataKind::Active { offset_expr, .. } = segment.kind else { bail!("the image has passive data") };
            segments.push((constant(&offset_expr)? as usize, segment.data));
        }
    }
    let address = segments.iter().map(|(start, _)| start / PAGE * PAGE).min().unwrap_or(0);
    let end = segments.iter().map(|(start, data)| (start + data.len()).next_multiple_of(PAGE)).max().unwrap_or(0);
    let has_all =
        |offset: &usize| segments.iter().all(|(start, data)| compiled[offset + start - address..].starts_with(data));
    let offset = (0..=compiled.len().saturating_sub(end - address)).step_by(PAGE).find(has_all);
    Ok(Placement {
        offset: offset.context("Wasmtime has not laid out the image in whole pages")?,
        address,
        length: end - address,
    })
}

struct Splitter {
    image: Option<Module>,
}

impl Reencode for Splitter {
    type Error = anyhow::Error;

    fn type_index(&mut self, index: u32) -> Result<u32, Error> {
        Ok(index + 1)
    }
}

impl ReencodeComponent for Splitter {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    /// The guest is the first module; wit-component's glue follows it.
    fn parse_component_submodule(&mut self, out: &mut Component, _: Parser, bytes: &[u8]) -> Result<(), Error> {
        if self.image.is_none() {
            let (code, image) = separate(bytes).map_err(Error::UserError)?;
            out.section(&ModuleSection(&code));
            self.image = Some(image);
        } else {
            out.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: bytes });
        }
        Ok(())
    }

    fn parse_instance(&mut self, out: &mut InstanceSection, instance: Instance<'_>) -> Result<(), Error> {
        let Instance::Instantiate { module_index: 0, args } = instance else {
            return component_utils::parse_instance(self, out, instance);
        };
        let args = args.iter().map(|arg| (arg.name, ModuleArg::Instance(arg.index + 1)));
        out.instantiate(1, args.chain([("env", ModuleArg::Instance(0))]).collect::<Vec<_>>());
        Ok(())
    }
}
