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

/// Linux's default `vm.max_map_count`. The server plans for no more mappings than this, even if the system allows more.
const MAX_MAPPINGS: u32 = 65530;

/// Names a folder with a `guest.wasm` and a `blank-image`, to be run in place of the embedded ones.
const GUEST_VARIABLE: &str = "KRAAL_GUEST";

/// Makes Wasmtime write the names of the guest's functions to the map that perf reads.
const PERF_VARIABLE: &str = "KRAAL_PERF_MAP";

pub struct Runtime {
    pub(super) guest: InstancePre<State>,
    /// Identifies the guest's build. An image is valid only for the build that made it.
    pub build: String,
    /// The memory before any code has run.
    pub blank_image: Arc<Image>,
    /// The length of the prefix of the blank image that every image shares.
    constant_bytes: usize,
    pub(super) ticker: Ticker,
    /// How many instances and native stacks the process has mappings for, so that we refuse one before the kernel does.
    pub instances: u32,
    pub stacks: u32,
}

impl Runtime {
    /// Starts no thread, and reads all that it will need from the system, so the process can be hardened afterwards.
    pub fn new() -> Result<Arc<Self>> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let is_profiled = variable(PERF_VARIABLE).is_some();
        let mut config = features::config();
        config.max_wasm_stack(GUEST_STACK).async_stack_size(GUEST_STACK + HOST_STACK);
        config.with_host_stack(Arc::new(StackPool::default())).with_host_memory(Arc::new(memory::Reserver));
        config.with_custom_code_memory(Some(Arc::new(embedded::InPlace))).parallel_compilation(false);
        // A core dump is the only way to read the memory of a component that has trapped.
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
            ticker: Ticker::default(),
            // A stack takes two mappings, and an instance up to fifteen. That leaves 2,000 for everything else.
            instances: mappings / 32,
            stacks: mappings / 4,
        }))
    }

    /// Starts the thread that interrupts running guests at each tick.
    pub fn start_ticking(&self) -> std::io::Result<()> {
        self.ticker.start()
    }

    /// The ranges of `memory` that an image of it has to store.
    pub fn extents_of(&self, memory: &[u8]) -> Vec<Range<usize>> {
        memory::extents(memory, self.constant_bytes)
    }

    /// Maps an image whose `extents` are stored one after another at the start of `file`.
    pub fn image_in(&self, file: File, size: usize, extents: &[Range<usize>]) -> Result<Image> {
        let constant = self.blank_image.memory.start(self.constant_bytes);
        let parts = constant.into_iter().chain(Part::all_in(file, extents)?).collect();
        Ok(Image::new(MemoryImage::new(size, parts)))
    }
}

fn other_guest(engine: &Engine, folder: &Path) -> Result<(Component, MemoryImage, usize, String)> {
    let code = fs::read(folder.join("guest.wasm"))?;
    let file = File::open(folder.join("blank-image"))?;
    let whole = 0..usize::try_from(file.metadata()?.len())?;
    let image = MemoryImage::new(whole.end, Part::all_in(file, &[whole])?);
    Ok((Component::new(engine, &code)?, image, 0, crc32fast::hash(&code).to_string()))
}

/// Tunes the process for many instances. No step is essential, so failures are ignored.
fn prepare_process() {
    LazyLock::force(&memory::HUGE_PAGES_ARE_OFF);
    heap::limit_free_space();
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    // Files that the server creates are private by default. `filesystem::modes` opens up those that must not be.
    rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    LazyLock::force(&PAGEMAP);
}
