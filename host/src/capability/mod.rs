//! What a guest can do: one module for each interface of `wit/`, holding its policy and its accounting.
//!
//! The guest is hostile. A refusal reaches it as a [`wit::Error`]. A call that breaks the contract is a
//! [`wasmtime::Error`], which traps its instance.

mod cache;
pub mod descriptors;
mod error;
pub mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod grants;
pub mod http;
mod job_output;
mod mail;
pub mod memory;
pub mod meter;
pub mod process;
pub mod profiles;
pub mod programs;
pub mod promises;
pub mod quota;
mod scripts;
pub mod shared;
pub mod sockets;
pub mod sources;
mod system;
pub mod tasks;
pub mod traces;
mod vitals;

pub use grants::{Commons, Grants};

use crate::config::Mode;
use descriptors::Descriptors;
use files::Namespace;
use memory::{Image, Memory};
use meter::Meter;
use process::{Process, Role};
use programs::{Children, Launch};
use shared::Holdings;
use sockets::Resolved;
use sources::Recording;
use std::sync::Arc;
use std::time::Instant;
use tasks::{Allowance, TaskId, Tasks};
use wasmtime::component::{HasSelf, Linker};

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
            "kraal:guest/sockets.query": trappable,
            "kraal:guest/programs.await-end": trappable,
            "kraal:guest/mail.send": trappable,
            "kraal:guest/promises": trappable,
            "kraal:guest/shared.lock": trappable,
            "kraal:guest/shared.unlock": trappable,
            "kraal:guest/shared.use-slot": trappable,
            "kraal:guest/shared.wait": trappable,
        },
    });

    pub use self::kraal::guest::types::Error;
    pub use self::kraal::guest::{
        cache, descriptors, files, http, mail, process, profiles, programs, promises, scripts, shared, sockets, spans,
        tasks,
    };
}

/// All that the host holds for one instance: the data of its `Store`.
pub struct State {
    pub grants: Arc<Grants>,
    pub process: Process,
    pub tasks: Tasks,
    pub memory: Memory,
    pub meter: Arc<Meter>,
    /// Only in an instance that is to become an image.
    pub recording: Option<Recording>,
    pub files: Arc<Namespace>,
    pub descriptors: Descriptors,
    pub holdings: Holdings,
    resolved: Resolved,
    launcher: Box<dyn Launch>,
    /// A server's writes are logged as they come, since each may be another request's.
    job_output: Option<job_output::JobOutput>,
    children: Children,
    scripts_seen: u64,
    started: Instant,
}

impl State {
    pub fn new(
        grants: Arc<Grants>,
        files: Arc<Namespace>,
        mut role: Role,
        image: &Arc<Image>,
        launcher: Box<dyn Launch>,
    ) -> Self {
        let meter = Arc::<Meter>::default();
        let scripts_seen = grants.announcements();
        let mut state = Self {
            recording: None,
            descriptors: match &mut role {
                Role::Server { .. } | Role::AsyncWorker { .. } => Descriptors::to_log(),
                Role::CommandLine(program) => std::mem::take(&mut program.streams),
            },
            job_output: matches!(role, Role::CommandLine(_)).then(|| job_output::JobOutput::new(grants.log.clone())),
            children: Children::default(),
            scripts_seen,
            launcher,
            process: Process { role, exit_reason: None },
            tasks: Tasks::new(meter.clone()),
            memory: Memory::new(&grants, meter.clone(), image.clone()),
            holdings: Holdings::new(grants.space.clone(), grants.memory.clone()),
            resolved: Resolved::default(),
            started: Instant::now(),
            grants,
            meter,
            files,
        };
        image.descriptors.iter().for_each(|kept| state.restore_descriptors(kept));
        state
    }

    /// How the instance treats its tasks. An async worker is a worker, whatever serves its tenant's requests.
    pub fn mode(&self) -> Mode {
        if let Role::AsyncWorker { .. } = self.process.role { Mode::Worker } else { self.grants.config.site.mode }
    }

    /// For a program or an async task that the current task starts.
    fn allowance_to_pass_on(&self) -> Allowance {
        match &self.process.role {
            Role::CommandLine(program) => program.allowance,
            _ => self.tasks.allowance_of_call().unwrap_or_else(|| Allowance::of_request(&self.grants.config.limits)),
        }
    }

    /// From now on, the instance shows in its tenant's metrics. One that makes an image does not.
    pub fn enrol(&mut self, index: u32) {
        let Grants { roster, account, .. } = &*self.grants;
        self.tasks.vitals = Some(roster.enrol(index, self.mode() == Mode::Worker, account.clone()));
    }

    /// Call it when the task's export has returned.
    pub fn end_task(&mut self, id: TaskId) -> wasmtime::Result<()> {
        self.holdings.end_task(id);
        self.tasks.vitals.iter().for_each(|vitals| vitals.end(id, self.process.exit_reason.is_none()));
        self.tasks.end(id)
    }

    /// Makes this a new copy of its image. That is much quicker than another instance.
    pub fn rewind(&mut self) -> wasmtime::Result<()> {
        self.memory.rewind()?;
        self.holdings.clear();
        (self.children, self.resolved, self.process.exit_reason) = Default::default();
        self.memory.image().clone().descriptors.iter().for_each(|kept| self.restore_descriptors(kept));
        Ok(())
    }
}

type Host = HasSelf<State>;

pub fn add_to_linker(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wit::wasi::clocks::wall_clock::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::wasi::clocks::monotonic_clock::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::wasi::random::random::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::process::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::tasks::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::descriptors::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::files::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::sockets::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::http::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::programs::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::mail::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::cache::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::scripts::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::shared::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::promises::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::spans::add_to_linker::<_, Host>(linker, |state| state)?;
    wit::profiles::add_to_linker::<_, Host>(linker, |state| state)?;
    memory::add_to_linker(linker)
}
