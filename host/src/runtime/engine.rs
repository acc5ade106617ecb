//! What lives as long as the process: the engine, the compiled guest and its images.

use super::image::Image;
use super::ticker::Ticker;
use super::{Instance, embedded, features};
use crate::capability::memory::{GUEST_STACK, HOST_STACK, PAGEMAP};
use crate::capability::{self, Commons, State};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};
use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Module, PoolingAllocationConfig};

/// Linux's default `vm.max_map_count`. A higher one is not used up, since each mapping costs time at start-up.
const MAX_MAPPINGS: u32 = 65530;

/// How much of a stack stays resident for its next fiber, which saves page faults.
const KEPT_STACK_BYTES: usize = 16 << 10;

/// Names a folder with a `guest.wasm` and a `blank-image.wasm`, to be run in place of the embedded ones.
const GUEST_VARIABLE: &str = "KRAAL_GUEST";

pub struct Runtime {
    linker: Linker<State>,
    code: Component,
    /// The memory before any code has run.
    pub blank_image: Image,
    /// The memory after PHP's modules have started.
    pub base_image: OnceLock<Image>,
    pub(super) ticker: Ticker,
    /// How many the process has room for.
    pub instances: u32,
    pub stacks: u32,
}

/// Making one starts no thread, and reads all that it will need of the system.
impl Runtime {
    /// For a server: instances and stacks come from pools, sized so that we refuse before the kernel would.
    pub fn pooled() -> Result<Arc<Self>> {
        let mappings =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
        let mappings = mappings.unwrap_or(MAX_MAPPINGS).min(MAX_MAPPINGS);
        // A stack takes two mappings, used or not, and a live instance ten. That leaves a fifth for everything else.
        let (stacks, instances) = (mappings / 4, mappings / 32);
        let mut pool = PoolingAllocationConfig::new();
        pool.total_stacks(stacks).async_stack_keep_resident(KEPT_STACK_BYTES);
        // An instance has a second memory, for exceptions. Its core instances are the image, PHP and glue.
        pool.total_component_instances(instances).total_core_instances(instances * 16).total_gc_heaps(instances);
        pool.total_memories(instances * 2).total_tables(instances * 2).table_elements(1 << 16);
        let mut config = features::config();
        config.allocation_strategy(pool).async_stack_zeroing(true);
        Self::new(config, true, stacks, instances)
    }

    /// For one instance, which starts sooner without pools.
    pub fn single() -> Result<Arc<Self>> {
        Self::new(features::config(), false, MAX_MAPPINGS / 4, MAX_MAPPINGS / 32)
    }

    fn new(mut config: Config, is_pooled: bool, stacks: u32, instances: u32) -> Result<Arc<Self>> {
        prepare_process();
        config.max_wasm_stack(GUEST_STACK).async_stack_size(GUEST_STACK + HOST_STACK);
        config.with_custom_code_memory(Some(Arc::new(embedded::InPlace)));
        let engine = Engine::new(&config).map_err(anyhow::Error::from);
        let engine = engine.context("cannot reserve address space: lift any limit on it (`ulimit -v`)")?;
        let other_guest = std::env::var_os(GUEST_VARIABLE).filter(|folder| !folder.is_empty());
        let (code, blank) = match &other_guest {
            Some(folder) => compile(&engine, folder.as_ref()).context(format!("cannot use {GUEST_VARIABLE}"))?,
            None => embedded::load(&engine)?,
        };
        let mut linker = Linker::new(&engine);
        capability::add_to_linker(&mut linker)?;
        let mut blank_image = Image::of_module(&linker, &code, &blank)?;
        if !is_pooled && other_guest.is_none() {
            blank_image = blank_image.mapped_from(&linker, &code, embedded::blank_data())?;
        }
        let (base_image, ticker) = (OnceLock::new(), Ticker::new(engine));
        Ok(Arc::new(Self { linker, code, blank_image, base_image, ticker, instances, stacks }))
    }

    /// From now on, a guest that runs is stopped each millisecond.
    pub fn start_ticking(&self) -> std::io::Result<()> {
        self.ticker.start()
    }

    /// Starts PHP's modules once, for no tenant, so that the instances of all need not.
    pub async fn make_base_image(self: &Arc<Self>, commons: &Commons) -> Result<()> {
        let make = |memory: &[u8]| Image::of_memory(&self.linker, &self.code, memory);
        let image = Instance::prepare(self.clone(), commons, make).await.context("cannot make the base image")?;
        self.base_image.get_or_init(|| image);
        Ok(())
    }
}

fn compile(engine: &Engine, folder: &Path) -> Result<(Component, Module)> {
    let code = Component::from_file(engine, folder.join("guest.wasm"))?;
    Ok((code, Module::from_file(engine, folder.join("blank-image.wasm"))?))
}

/// Each step is worth having, and none is worth refusing to start for.
fn prepare_process() {
    // A huge page would make 2 MiB of a stack resident at its first touch.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    // Each guest has a umask of its own.
    rustix::process::umask(rustix::fs::Mode::empty());
    LazyLock::force(&PAGEMAP);
}
