//! What a guest can do: one module for each interface of `wit/`, holding its policy and its accounting.
//!
//! The guest is hostile. A refusal reaches it as a [`wit::Error`]. A call that breaks the contract is a
//! [`wasmtime::Error`], which traps its instance.

mod descriptors;
mod error;
pub mod files;
pub mod http;
pub mod memory;
pub mod process;
pub mod quota;
pub mod sockets;
pub mod tasks;

use crate::config::{self, Limits};
use crate::telemetry::TenantLog;
use anyhow::Result;
use descriptors::Descriptors;
use files::Namespace;
use memory::Memory;
use process::{Process, Role};
use quota::Quota;
use sockets::{Network, Resolved};
use std::sync::Arc;
use tasks::Tasks;
use tokio::sync::Semaphore;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::clocks::{WasiClocks, WasiClocksCtx, WasiClocksCtxView};
use wasmtime_wasi::p2::bindings::{clocks, random};
use wasmtime_wasi::random::{WasiRandom, WasiRandomCtx};

pub mod wit {
    wasmtime::component::bindgen!({
        path: "../wit",
        world: "guest",
        imports: {
            "kraal:guest/tasks.claim-stack": store,
            "kraal:guest/tasks.release-stack": store,
            "kraal:guest/tasks": trappable,
            "kraal:guest/http": trappable,
            "kraal:guest/process.exit": trappable,
            "kraal:guest/descriptors.poll": trappable,
            "kraal:guest/files.sync": trappable,
            "kraal:guest/sockets.look-up": trappable,
        },
    });

    pub use self::kraal::guest::types::Error;
    pub use self::kraal::guest::{descriptors, files, http, process, sockets, tasks};
}

/// How many threads of the blocking pool one tenant may keep waiting on the disk.
const SYNCS_AT_ONCE: usize = 4;

/// All that one tenant is granted. Its instances share it.
pub struct Grants {
    pub config: config::Tenant,
    pub log: Arc<TenantLog>,
    pub files: Namespace,
    network: Arc<Network>,
    memory: Arc<Quota>,
    /// The part of `memory` that responses may take, so that slow clients leave room for instances.
    held_output: Arc<Quota>,
    fibers: Arc<Quota>,
    connections: Arc<Quota>,
    open_files: Arc<Quota>,
    syncs: Arc<Semaphore>,
    /// The process's native stacks, which all tenants draw on.
    pub stacks: Arc<Quota>,
}

impl Grants {
    pub fn open(config: config::Tenant, network: Arc<Network>, stacks: Arc<Quota>) -> Result<Self> {
        let Limits { memory, fibers, connections, open_files, log_rate, .. } = config.limits;
        Ok(Self {
            log: Arc::new(TenantLog::new(&config.name, log_rate)),
            files: Namespace::open(&config.files)?,
            config,
            network,
            memory: Quota::new("limits.memory", memory),
            held_output: Quota::new("limits.memory", memory / 4),
            fibers: Quota::new("limits.fibers", fibers),
            connections: Quota::new("limits.connections", connections),
            open_files: Quota::new("limits.open_files", open_files),
            syncs: Arc::new(Semaphore::new(SYNCS_AT_ONCE)),
            stacks,
        })
    }
}

/// All that the host holds for one instance: the data of its `Store`.
pub struct State {
    pub grants: Arc<Grants>,
    pub process: Process,
    pub tasks: Tasks,
    pub memory: Memory,
    descriptors: Descriptors,
    resolved: Resolved,
    clocks: WasiClocksCtx,
    random: WasiRandomCtx,
    /// Always empty: the guest imports none of the clocks' functions that make resources.
    resources: ResourceTable,
}

impl State {
    pub fn new(grants: Arc<Grants>, role: Role) -> Result<Self> {
        Ok(Self {
            descriptors: Descriptors::standard(&role)?,
            process: Process::new(role),
            tasks: Tasks::default(),
            memory: Memory::new(&grants),
            resolved: Resolved::default(),
            clocks: WasiClocksCtx::default(),
            random: WasiRandomCtx::default(),
            resources: ResourceTable::new(),
            grants,
        })
    }

    fn clocks(&mut self) -> WasiClocksCtxView<'_> {
        WasiClocksCtxView { ctx: &mut self.clocks, table: &mut self.resources }
    }
}

type Host = HasSelf<State>;

pub fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    clocks::wall_clock::add_to_linker::<_, WasiClocks>(linker, State::clocks)?;
    clocks::monotonic_clock::add_to_linker::<_, WasiClocks>(linker, State::clocks)?;
    random::random::add_to_linker::<_, WasiRandom>(linker, |state| &mut state.random)?;
    wit::process::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::tasks::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::descriptors::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::files::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::sockets::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::http::add_to_linker::<_, Host>(linker, |state| state)?;
    memory::add_to_linker(linker)
}
