//! What lives as long as the process: the engine, the compiled guest and the images that all tenants share.

use super::state::State;
use super::ticker::Ticker;
use super::{EmbeddedGuest, Image, embedded, features, heap, linker};
use crate::memory::{self, GUEST_STACK, HOST_STACK, MemoryImage, PAGEMAP, Part, StackPool};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Engine, ProfilingStrategy};

/// Linux's default `vm.max_map_count`. A higher one is not used up.
const MAX_MAPPINGS: u32 = 65530;

/// Names a folder with a `guest.wasm` and a `blank-image`, to be run in place of the embedded ones.
const GUEST_VARIABLE: &str = "KRAAL_GUEST";

/// Has Wasmtime write the names of the guest's functions where perf looks for them.
const PERF_VARIABLE: &str = "KRAAL_PERF_MAP";

pub struct Runtime {
    pub(super) guest: InstancePre<State>,
    /// Tells this guest from any other.
    pub build: String,
    /// The memory before any code has run.
    pub blank_image: Arc<Image>,
    /// How much of the blank image's start every image shares.
    constant_bytes: usize,
    pub(super) ticker: Ticker,
    /// How many the process has room for, so that we refuse before the kernel would.
    pub instances: u32,
    pub stacks: u32,
}

impl Runtime {
    /// It starts no thread, and reads all that it will need of the system.
    pub fn new() -> Result<Arc<Self>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let (mut config, is_profiled) = (features::config(), variable(PERF_VARIABLE).is_some());
        config.max_wasm_stack(GUEST_STACK).async_stack_size(GUEST_STACK + HOST_STACK);
        config.with_host_stack(Arc::new(StackPool::default()));
        config.with_custom_code_memory(Some(Arc::new(embedded::InPlace))).parallel_compilation(false);
        // It is the one way to the memory of a component that has trapped.
        config.coredump_on_trap(true);
        config.profiler(if is_profiled { ProfilingStrategy::PerfMap } else { ProfilingStrategy::None });
        let engine = Engine::new(&config)?;
        let (code, blank_image, constant_bytes, build) = match variable(GUEST_VARIABLE) {
            Some(folder) => other_guest(&engine, folder.as_ref()).context(format!("cannot use {GUEST_VARIABLE}"))?,
            None => (
                if is_profiled { embedded::copy_of_code(&engine) } else { embedded::code(&engine) }?,
                embedded::blank_image().map_err(anyhow::Error::from).context("cannot read this program's own file")?,
                EmbeddedGuest::get().constant_bytes,
                EmbeddedGuest::get().build.to_owned(),
            ),
        };
        let mut linker = Linker::new(&engine);
        linker::add_to_linker(&mut linker)?;

        prepare_process();
        let mappings = fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
        let mappings = mappings.unwrap_or(MAX_MAPPINGS).min(MAX_MAPPINGS);
        Ok(Arc::new(Self {
            guest: linker.instantiate_pre(&code)?,
            build,
            blank_image: Image::new(blank_image).into(),
            constant_bytes,
            ticker: Ticker::new(engine),
            // A stack takes two mappings, and an instance up to thirteen. That leaves a tenth for everything else.
            instances: mappings / 32,
            stacks: mappings / 4,
        }))
    }

    /// From now on, a guest that runs is stopped each millisecond.
    pub fn start_ticking(&self) -> std::io::Result<()> {
        self.ticker.start()
    }

    /// The parts of `memory` that an image of it has to keep.
    pub fn extents_of(&self, memory: &[u8]) -> Vec<Range<usize>> {
        memory::extents(memory, self.constant_bytes)
    }

    /// An image whose `extents` lie one after another at the start of `file`.
    pub fn image_in(&self, file: File, size: usize, extents: &[Range<usize>]) -> Result<Image> {
        let constant = self.blank_image.memory.start(self.constant_bytes);
        let parts = constant.into_iter().chain(Part::all_in(file, extents)?).collect();
        Ok(Image::new(MemoryImage::new(size, parts)))
    }
}

fn other_guest(engine: &Engine, folder: &Path) -> Result<(Component, MemoryImage, usize, String)> {
    let (code, file) = (fs::read(folder.join("guest.wasm"))?, File::open(folder.join("blank-image"))?);
    let whole = 0..usize::try_from(file.metadata()?.len())?;
    let image = MemoryImage::new(whole.end, Part::all_in(file, &[whole])?);
    Ok((Component::new(engine, &code)?, image, 0, crc32fast::hash(&code).to_string()))
}

/// Each step is worth having, and none is worth refusing to start for.
fn prepare_process() {
    // A huge page would make 2 MiB of a stack resident at its first touch.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    heap::limit_free_ends();
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    // Whatever the server creates is private. What must not be is given its mode by `filesystem/modes.rs`.
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    LazyLock::force(&PAGEMAP);
}
