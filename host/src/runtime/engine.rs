//! What lives as long as the process: the engine, the compiled guest, and the threads that PHP runs on.

use super::ticker::Ticker;
use super::{embedded, features};
use crate::capability::quota::Quota;
use crate::capability::{self, State};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::Arc;
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Config, Enabled, Engine, PoolingAllocationConfig};

/// Eight times the guest's shadow stack, so that PHP's own check of that one comes first.
const NATIVE_STACK: usize = 16 << 20;

/// What the host's own frames may take, below the guest's.
const HOST_STACK: usize = 1 << 20;

/// Linux's default `vm.max_map_count`. A higher one is not used up, since each mapping costs time at start-up.
const MAX_MAPPINGS: u32 = 65530;

/// How much of a slot stays resident for its next instance or fiber, which saves page faults.
const KEPT_STACK_BYTES: usize = 16 << 10;

pub struct Runtime {
    pub(super) guest: InstancePre<State>,
    pub(super) ticker: Ticker,
    pub(super) instances: Arc<Quota>,
    pub stacks: Arc<Quota>,
}

impl Runtime {
    /// For a server: instances and stacks come from pools, sized so that we refuse before the kernel would.
    pub fn pooled() -> Result<Self> {
        let mappings =
            std::fs::read_to_string("/proc/sys/vm/max_map_count").ok().and_then(|text| text.trim().parse().ok());
        let mappings = mappings.unwrap_or(MAX_MAPPINGS).min(MAX_MAPPINGS);
        // A stack takes two mappings, used or not, and a live instance ten. That leaves a fifth for everything else.
        let (stacks, instances) = (mappings / 4, mappings / 32);
        let mut pool = PoolingAllocationConfig::new();
        pool.total_stacks(stacks).async_stack_keep_resident(KEPT_STACK_BYTES).pagemap_scan(Enabled::Auto);
        // An instance has a second memory, for exceptions. Its core instances are the image, PHP and glue.
        pool.total_component_instances(instances).total_core_instances(instances * 16).total_gc_heaps(instances);
        pool.total_memories(instances * 2).total_tables(instances * 2).table_elements(1 << 16);
        let mut config = features::config();
        config.allocation_strategy(pool).async_stack_zeroing(true);
        Self::new(config, stacks, instances).context("cannot reserve address space: lift any limit on it (`ulimit -v`)")
    }

    /// For one instance, which starts sooner without pools.
    pub fn single() -> Result<Self> {
        Self::new(features::config(), MAX_MAPPINGS / 4, 1)
    }

    fn new(mut config: Config, stacks: u32, instances: u32) -> Result<Self> {
        prepare_process();
        config.max_wasm_stack(NATIVE_STACK).async_stack_size(NATIVE_STACK + HOST_STACK);
        config.with_custom_code_memory(Some(Arc::new(embedded::InPlace)));
        let engine = Engine::new(&config)?;
        let (code, image) = embedded::load(&engine)?;
        let mut linker = Linker::new(&engine);
        linker.root().module("image", &image)?;
        capability::add_to_linker(&mut linker)?;
        Ok(Self {
            guest: linker.instantiate_pre(&code)?,
            ticker: Ticker::start(engine)?,
            instances: Quota::new("vm.max_map_count", instances.into()),
            stacks: Quota::new("vm.max_map_count", stacks.into()),
        })
    }
}

/// Each step is worth having, and none is worth refusing to start for.
fn prepare_process() {
    // A huge page would make 2 MiB of a stack resident at its first touch.
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let descriptors = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors });
    // Each guest has a umask of its own.
    rustix::process::umask(rustix::fs::Mode::empty());
}
